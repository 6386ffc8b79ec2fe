"""Every command and public function, on small and large inputs: python benchmarks/everything.py DATA [--parts ...]

The commands that need large weights or many clips have their own scripts: met3r.py, generation.py and compare.py.
"""

from costs import command, seconds  # isort: skip

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, get_args
from unittest.mock import patch

import numpy as np
import torch
import tyro
from wall import camera, scene

import covis
from covis.formats.images import read_image, write_image
from covis.formats.listing import list_images
from covis.geometry.epipolar import PlaneParallax
from covis.geometry.frame import to_bytes
from covis.matching.texture import Texture
from covis.quality.ssim import photometric_loss
from covis.splatting.model import GaussianModel
from covis.splatting.raster import cpu
from covis.splatting.raster.layout import P_X, Q_Y, REACH
from covis.stereo.sweep import SweepSettings, sweep

Part = Literal["ratios", "cold", "commands", "functions", "kernels"]
Rows = Iterator[tuple[str, ...]]
COUNTS = 10_000, 100_000, 1_000_000, 2_000_000


def photo_pair(data: Path, folder: Path, width: int, height: int) -> Path:
    for path in list_images(data / "scenes" / "fox" / "images")[:2]:
        write_image(folder / path.name, to_bytes(read_image(path).resized(width, height).image))
    return folder


def row(name: str, *words: object, **environment: str) -> tuple[str, ...]:
    cost = command(*words, **environment)
    return name, f"{cost.wall:.2f} s", f"{cost.gib:.2f} GiB"


def ratios(data: Path, work: Path, before: Path | None = None, only: tuple[str, ...] = ()) -> Rows:
    """Whole commands as people run them, in turn with another version's. `demo` starts with no kernels compiled.

    With P seconds of work on two threads and S on one, a command takes S + P/2 seconds, and S + P of the processors.
    """
    jobs = {
        "demo": ("demo",),
        "clip": ("score", data / "generated/wan/baseline/basketball.mp4"),
        "fern": ("splat", data / "scenes/fern", "--views", 3),
        "phone": ("splat", data / "scenes/phone"),
        "colosseum": ("splat", data / "videos/unposed/colosseum.mp4"),
        "plush": ("splat", data / "captures/plush"),
        "bonsai": ("splat", data / "scenes/bonsai", "--views", 24),
        "worlds": ("compare", data / "generated/worlds"),
    }
    versions = {"now": {}} | ({"before": {"PYTHONPATH": str(before)}} if before else {})
    yield "Command", "Seconds", "GiB", "On one thread, if there are two", "Seconds before", "Ratio"
    for name, words in jobs.items():
        if name in (only or jobs) or name == "demo":
            costs = []
            for version, paths in versions.items():
                folders = {"NUMBA_CACHE_DIR": str(work / version / "kernels")}
                cache = ("--cache", work / version / "cache") if name == "worlds" else ()
                out = () if name == "clip" else ("--out", work / version / name)
                costs.append(command(*words, *cache, *out, **paths, **folders))
                if name == "demo":  # Camera recovery has kernels too.
                    command(*jobs["phone"], "--steps", 0, "--out", work / version / "warm", **paths, **folders)
            now, then = costs[0], costs[-1]
            alone = f"{2 - now.cpu / now.wall:.0%}"
            yield name, f"{now.wall:.1f}", f"{now.gib:.2f}", alone, f"{then.wall:.1f}", f"{then.wall / now.wall:.1f}"


def cold(data: Path, work: Path) -> Rows:
    """With an empty kernel cache, and then again."""
    pair = photo_pair(data, work / "pair", 256, 256)
    jobs = {"score": ("score", pair), "splat": ("splat", pair, "--out", work / "cold", "--steps", 4, "--overwrite")}
    for name, words in jobs.items():
        for start in ("cold", "warm"):
            yield row(f"{name}, {start}", *words, NUMBA_CACHE_DIR=str(work / f"kernels-{name}"))


def commands(data: Path, work: Path) -> Rows:
    yield row("--help", "--help")
    for size in ((256, 256), (2160, 3840)):
        yield row("score, a pair of {}×{}".format(*size), "score", photo_pair(data, work / str(size[0]), *size))
    for views in (2, 24):
        words = "splat", data / "scenes" / "horns", "--views", views, "--steps", 100, "--out", work / f"splat{views}"
        yield row(f"splat, {views} views, 100 steps", *words)
    for side in (800, 1600):
        yield row(
            f"splat, 3 phone photos, --size {side}",
            "splat",
            data / "scenes/phone",
            "--size",
            side,
            "--out",
            work / f"phone{side}",
        )
    for count in (10_000, 200_000, 2_000_000):
        covis.write_ply(file := work / f"{count}.ply", scene(count))
        yield row(f"export to SPZ, {count:,} Gaussians", "export", file, "--out", file.with_suffix(".spz"))
        words = "render", file, "--out", file.with_suffix(".mp4"), "--frames", 10, "--size", 504
        yield row(f"render 10 frames, {count:,} Gaussians", *words)
    for frames, size in ((100, 504), (10, 1594)):
        words = "render", work / "200000.ply", "--out", work / f"{size}.mp4", "--frames", frames, "--size", size
        yield row(f"render {frames} frames {size} px wide, 200,000 Gaussians", *words)
    yield row("demo", "demo", "--out", work / "demo")


def open_viewer(file: Path) -> None:
    with covis.view(file, port=0):
        pass


def functions(data: Path, work: Path) -> Rows:
    def timed(name: str, call: partial) -> tuple[str, ...]:
        return name, f"{1000 * seconds(call):.1f} ms"

    for count in COUNTS:
        gaussians = scene(count)
        for size in ((504, 378), (1594, 1195), (3840, 2160))[: 3 if count == 100_000 else 1]:
            yield timed(
                "render, {:,} Gaussians, {}×{}".format(count, *size), partial(covis.render, gaussians, camera(*size))
            )
        for ending in (".ply", ".spz") if count in (COUNTS[0], COUNTS[-1]) else ():
            yield timed(f"write_splat {ending}, {count:,}", partial(covis.write_splat, work / f"a{ending}", gaussians))
            yield timed(f"read_splat {ending}, {count:,}", partial(covis.read_splat, work / f"a{ending}"))
        if count in (COUNTS[0], COUNTS[-1]):
            yield timed(f"view, until it serves, {count:,}", partial(open_viewer, work / "a.spz"))
    module = covis.Consistency()
    for size in ((256, 256), (2160, 3840)):
        images = torch.stack([read_image(p).image for p in list_images(photo_pair(data, work / "pair", *size))])
        yield timed("as_frame, {}×{}".format(*size), partial(covis.as_frame, "frame", images[0]))
        yield timed("score, a pair of {}×{}".format(*size), partial(covis.score, images))
        learnt = images[None].clone().requires_grad_()
        yield timed(
            "Consistency and its gradient, {}×{}".format(*size), partial(lambda x: module(x).loss.backward(), learnt)
        )


def kernel_calls(gaussians: covis.Gaussians, lens: covis.Camera) -> dict[str, partial]:
    """The calls that one render and its gradient make, to be repeated."""
    calls: dict[str, partial] = {}

    def record(name: str, kernel: Callable, *values: object) -> object:
        calls[name] = partial(kernel, *values)
        return calls[name]()

    names = "project", "bin_gaussians", "blend", "blend_backward", "add_slots", "project_backward"
    with patch.multiple(cpu, **{name: partial(record, name, getattr(cpu, name)) for name in names}):
        covis.render(gaussians, lens).colour.square().sum().backward()
    return calls


def kernels(data: Path, work: Path) -> Rows:
    """Each against the limit that binds it: a large matrix product's arithmetic, or a large copy's memory traffic."""
    square, block = torch.rand(2048, 2048), torch.rand(2, 2**26)
    limits = {
        "GFLOP/s": 2 * 2048**3 / seconds(lambda: square @ square) / 1e9,
        "GB/s": 2 * 4 * 2**26 / seconds(lambda: torch.add(block[0], 1, out=block[1])) / 1e9,
    }
    yield "the machine", *(f"{limit:.0f} {unit}" for unit, limit in limits.items())

    def against(name: str, taken: float, amount: float, unit: str) -> tuple[str, ...]:
        return (
            name,
            f"{1000 * taken:.1f} ms",
            f"{amount / taken / 1e9:.1f} {unit}",
            f"{amount / taken / 1e9 / limits[unit]:.0%}",
        )

    count, model = 100_000, GaussianModel(scene(100_000))
    calls = kernel_calls(model.gaussians, camera(504, 378))
    keys, blocks = calls["blend"].args[3], calls["blend"].args[-1]
    # The pixels within each ellipse; a pixel costs 20 operations to blend, and 44 for the gradients.
    screen = calls["blend"].args[1]
    covered = np.pi * (screen[:, REACH] / screen[:, P_X] / screen[:, Q_Y]).sum()
    yield "lanes that hold such a pixel", f"{covered / 16 / np.bitwise_count(blocks.view(np.uint64)).sum():.0%}"
    yield against("projection", seconds(calls["project"]), count * 4 * (24 + 21), "GB/s")
    yield against("its gradient", seconds(calls["project_backward"]), count * 4 * (23 + 16 + 23), "GB/s")
    binning = seconds(calls["bin_gaussians"])
    yield against("binning", binning, count * 4 * 2 * 5 + 12 * len(keys), "GB/s")

    def blend() -> None:
        """On new keys each time, as it rewrites them."""
        given = calls["blend"].args
        cpu.blend(*given[:3], calls["bin_gaussians"]().keys, *given[4:])

    yield against("sorting and blending", seconds(blend) - binning, 20 * covered, "GFLOP/s")
    yield against(
        "its gradient", seconds(calls["blend_backward"]) + seconds(calls["add_slots"]), 44 * covered, "GFLOP/s"
    )
    a, b = torch.rand(2, 3, 378, 504)
    yield against(
        "L1 + SSIM with gradient", seconds(lambda: photometric_loss(a, b)), a.numel() * (14 * 16 + 45), "GFLOP/s"
    )

    gradients = model.gaussians.map(lambda tensor: torch.rand_like(tensor)).tensors()

    def adam() -> None:
        for name, tensor in model.gaussians.tensors().items():
            tensor.grad = gradients[name]
        model.step(dict.fromkeys(gradients, 1e-9))

    yield against("Adam", seconds(adam), count * 23 * 4 * 7, "GB/s")
    texture, geometry = (
        Texture.of(a.movedim(0, -1).contiguous().numpy()),
        PlaneParallax(np.eye(3), np.array([1.0, 0, 0])),
    )
    taken = seconds(lambda: sweep(texture, [(texture, geometry)], 0.0, 1.0, 64, SweepSettings(8, 0.4, 4.0, 0.3)))
    # One view is swept on one thread, with others beside it. A cell costs 105 operations, and 8 on each of 8 paths.
    yield against("plane sweep, a thread's share", taken, 378 * 504 * 64 * 169 * torch.get_num_threads(), "GFLOP/s")


def main(
    data: tyro.conf.Positional[Path],
    parts: tuple[Part, ...] = get_args(Part),
    before: Path | None = None,
    only: tuple[str, ...] = (),
    keep: Path | None = None,
) -> None:
    """
    Args:
        data: The folder of public data.
        parts: What to run.
        before: The `src` folder of another version of covis, for `ratios`.
        only: The rows of `ratios` to run after demo, which compiles the kernels.
        keep: A folder to leave the results in.
    """
    for part in parts:
        with TemporaryDirectory() as work:
            rows = partial(ratios, before=before, only=only) if part == "ratios" else globals()[part]
            for cells in rows(data, keep or Path(work)):
                print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
