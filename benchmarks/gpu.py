"""The GPU tests, and timings of a CUDA GPU against the CPU, with no network: python benchmarks/gpu.py

Weights are synthetic, at the published sizes, and take 8 GB in the temporary folder. gsplat compiles its kernels on
first use, which takes a few minutes more.
"""

from costs import seconds  # isort: skip

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, get_args

import numpy as np
import torch
import tyro
from wall import camera, scene

import covis
from covis.networks.dino import Dino
from covis.quality.ssim import photometric_loss
from covis.runtime.device import choose_device
from covis.splatting.raster.cuda import splatting_device

TESTS = Path(__file__).parents[1] / "tests"
sys.path.insert(0, str(TESTS))

import rule_weights  # noqa: E402
import synthetic  # noqa: E402

Part = Literal["tests", "rendering", "training", "scoring", "generating"]
Rows = Iterator[tuple[str, str]]
"""What was measured, and the figure."""


def milliseconds(call: Callable[[], object], items: int = 1) -> str:
    """The median of a second of calls, each waited for, after one that warms up."""
    call()
    return f"{1000 * seconds(lambda: (call(), torch.cuda.synchronize()), budget=1) / items:.2f} ms"


class EnoughError(Exception):
    """Ends a run that is only being timed."""


@contextmanager
def ticks_of(task: str, most: int | None = None) -> Iterator[list[float]]:
    """The times at which the task began, and at which each of its steps ended."""
    ticks: list[float] = []

    def listen(name: str, done: int, total: int | None) -> None:
        if name == task:
            if done in (total, most):
                torch.cuda.synchronize()
            ticks.append(time.perf_counter())
            if done == most:
                raise EnoughError

    with covis.report_progress(listen), suppress(EnoughError):
        yield ticks


def rendering(device: str, work: Path) -> Rows:
    def draw(gaussians: covis.Gaussians, size: tuple[int, int]) -> torch.Tensor:
        return covis.render(gaussians, camera(*size)).colour

    def differentiate(gaussians: covis.Gaussians, size: tuple[int, int], target: torch.Tensor) -> None:
        torch.autograd.grad(photometric_loss(draw(gaussians, size), target), list(gaussians.tensors().values()))

    for count, size in (100_000, (504, 378)), (2_000_000, (1920, 1080)):
        gaussians = scene(count).map(lambda tensor: tensor.to(device))
        name = f"render {count:,} Gaussians at {size[0]}×{size[1]}"
        yield name, milliseconds(partial(draw, gaussians, size))
        gaussians.map(torch.Tensor.requires_grad_)
        target = torch.rand(3, *size[::-1], device=device)
        yield f"{name}, with the loss and gradients", milliseconds(partial(differentiate, gaussians, size, target))


def training(device: str, work: Path, posed: Path | None = None) -> Rows:
    posed = posed or synthetic.save_scene(work / "scene", size=(504, 378))
    run = partial(covis.splat, posed, work / "splat", views=3, overwrite=True, device=device)
    run(steps=30, size=128)  # Loads the kernels.
    for recipe, steps in ("fast", None), ("comapgs", 200):
        with ticks_of("Training") as ticks:
            metrics = run(recipe=recipe, steps=steps).metrics
        name = f"splat, {recipe}, {metrics.steps} steps"
        yield f"{name}: a step", f"{1000 * (ticks[-1] - ticks[0]) / metrics.steps:.2f} ms"
        yield f"{name}: the whole run", f"{metrics.seconds:.1f} s"
        yield f"{name}: PSNR", f"{metrics.psnr:.2f} dB"
        yield f"{name}: Gaussians", f"{metrics.gaussians:,}"


def scoring(device: str, work: Path) -> Rows:
    dino = Dino().requires_grad_(False)
    dino.load_state_dict({key: rule_weights.rule_tensor(key, t.shape) for key, t in dino.state_dict().items()})
    Dino.pretrained = lambda: deepcopy(dino)
    frames = synthetic.walk(33, step=0.03)
    yield (
        "rigid, a pair of a sequence",
        milliseconds(lambda: covis.score(frames, gap=1, device=device), len(frames) - 1),
    )

    weights = {"stereo_weights": work / "mast3r", "featup_weights": rule_weights.save_featup(work / "featup.ckpt")}
    if not weights["stereo_weights"].exists():
        rule_weights.save_hub_folder(work / "mast3r", rule_weights.overlapping(rule_weights.full_size_tensors()))
    pair = torch.from_numpy(rule_weights.golden("images")["square256"]).movedim(-1, 1)[None].to(device) / 127.5 - 1
    metric = covis.MEt3R(**weights).to(device)
    yield "MEt3R, a pair", milliseconds(lambda: metric(pair))
    yield "MEt3R, the score", f"{metric(pair)[0].item():.6f}"


def generating(device: str, work: Path) -> Rows:
    """The full model, on the GPU alone: a CPU takes hours."""
    from covis.generation.architecture import Architecture
    from covis.generation.model import MvLdm

    if device == "cpu":
        return
    torch.manual_seed(0)
    with torch.device(device):
        MvLdm(Architecture()).save(weights := work / "generator" / "model.safetensors")
    photo = synthetic.photograph(synthetic.camera_at())[0]
    torch.cuda.reset_peak_memory_stats()
    with ticks_of("Generating views") as ticks:
        covis.generate(photo, work / "views", weights=weights, frames=16, device=device)
    yield "generate 16 views: sampling", f"{ticks[-1] - ticks[0]:.1f} s"
    yield "generate 16 views: peak memory", f"{torch.cuda.max_memory_allocated() / 2**30:.1f} GiB"
    posed = synthetic.save_scene(work / "windows", size=(256, 256))
    with ticks_of("Training the denoiser", most=8) as ticks:
        covis.train_generator(posed, work / "tuned", start=weights, device=device)
    yield "train-generator: a step", f"{np.median(np.diff(ticks)):.2f} s"
    yield "train-generator: peak memory", f"{torch.cuda.max_memory_allocated() / 2**30:.1f} GiB"


def main(parts: tuple[Part, ...] = get_args(Part), posed: Path | None = None) -> None:
    """
    Args:
        parts: What to run.
        posed: A posed scene to train on, with the 3-view split, in place of the synthetic one.
    """
    choose = choose_device if set(parts) <= {"scoring", "generating"} else splatting_device
    choose("cuda")  # Builds gsplat if it is needed, or says what cannot work.
    print(f"{torch.cuda.get_device_name()}; {torch.get_num_threads()} CPU threads; torch {torch.__version__}")
    tests = [sys.executable, "-m", "pytest", "-q", "-o", "addopts=-ra", str(TESTS / "test_cuda.py")]
    status = subprocess.call(tests) if "tests" in parts else 0
    measures = {"rendering": rendering, "training": partial(training, posed=posed), "scoring": scoring}
    print("| Work | GPU | CPU |\n|---|---|---|")
    for part, measure in (measures | {"generating": generating}).items():
        if part in parts:
            with TemporaryDirectory() as work:
                on_gpu, on_cpu = (dict(measure(device, Path(work))) for device in ("cuda", "cpu"))
            for name, figure in on_gpu.items():
                print(f"| {name} | {figure} | {on_cpu.get(name, 'not run')} |", flush=True)
    raise SystemExit(status)


if __name__ == "__main__":
    try:
        tyro.cli(main)
    except covis.CovisError as error:
        raise SystemExit(f"error: {error}") from error
