"""The splatting figures: python benchmarks/splatting.py DATA [--parts llff bonsai ...]

Each run keeps its folder under --out, and a finished one is not repeated, so the command resumes.
"""

from costs import command  # isort: skip

import json
import shutil
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, Literal, get_args

import cv2
import numpy as np
import tyro
from spoiling import deform, paste

import covis
from covis.data.loading import load_scene
from covis.data.splits import benchmark_split
from covis.formats.images import read_image, write_image
from covis.geometry.frame import to_bytes

Part = Literal[
    "llff",
    "more-views",
    "depths",
    "published",
    "bonsai",
    "paper-ablation",
    "fast-ablation",
    "scale",
    "weighing",
    "exposure",
]


class Runs:
    def __init__(self, data: Path, out: Path) -> None:
        self.data, self.out = data, out

    def __call__(self, scene: str | Path, views: int, *options: object) -> dict[str, Any]:
        words, scene = [str(option) for option in options], self.data / "scenes" / scene
        folder = self.out / "-".join([scene.name, str(views), *(Path(word).name.lstrip("-") for word in words)])
        record = folder / "benchmark.json"
        if not record.exists():
            cost = command("splat", scene, "--out", folder, "--views", views, *words, "--overwrite", "--json")
            record.write_text(
                json.dumps(json.loads(cost.printed) | {"wall": cost.wall, "cpu": cost.cpu, "gib": cost.gib})
            )
        m = json.loads(record.read_text())
        lpips = "-" if m["lpips"] is None else f"{m['lpips']:.3f}"
        cells = folder.name, f"{m['psnr']:.2f}", f"{m['ssim']:.3f}", lpips, m["gaussians"], m["steps"]
        costs = *(f"{m[kind]:.0f}" for kind in ("seconds", "wall", "cpu")), f"{m['gib']:.1f}"
        print("|", " | ".join(map(str, cells + costs)), "|", flush=True)
        return m


def llff(run: Runs, counts: tuple[int, ...] = (3,)) -> None:
    for views, scene in product(counts, ("fern", "horns", "room", "fortress")):
        run(scene, views, "--lpips")


def more_views(run: Runs) -> None:
    llff(run, (6, 9))


def stand_in(run: Runs, name: str) -> Path:
    """For a depth model: the inverse depth of a 16-view splat, which leaves out the test views, under an unknown scale
    and shift and a smooth warp of up to 5 %."""
    run(name, 16)
    reference, random = covis.read_ply(run.out / f"{name}-16" / "scene.ply"), np.random.default_rng(0)
    scene, folder = load_scene(run.data / "scenes" / name, protocol=True), run.out / f"stand-in-{name}"
    folder.mkdir(exist_ok=True)
    for view in scene.views(benchmark_split(len(scene), 3)[0]):
        drawn = covis.render(reference, view.camera)
        warp = cv2.resize(random.uniform(-0.05, 0.05, (3, 4)), (view.frame.width, view.frame.height))
        inverse = (drawn.alpha / drawn.depth).numpy() * (1 + warp)
        np.save(folder / Path(view.frame.name).stem, random.uniform(5, 50) * inverse + random.uniform(0, 1))
    return folder


def depths(run: Runs) -> None:
    run("horns", 3, "--lpips", "--depths", stand_in(run, "horns"))


def published(run: Runs) -> None:
    """At full length, and at half the size to save time."""
    fern = partial(run, "fern", 3, "--size", 252, "--lpips", "--recipe")
    fern("corgs")
    fern("comapgs", "--depths", stand_in(run, "fern"))
    fern("comapgs")
    fern("fast")


def bonsai(run: Runs) -> None:
    for views in (12, 24):
        run("bonsai", views)


def paper_ablation(run: Runs) -> None:
    fern = partial(run, "fern", 3, "--size", 252, "--steps", 3000, "--lpips", "--recipe", "comapgs")
    fern = partial(fern, "--depths", stand_in(run, "fern"))
    for cloud, loss in product((["multi-view", "single-view"], ["single-view"], []), (["proximity"], [])):
        fern(*(["--without", *cloud, *loss] if cloud + loss else []))


def fast_ablation(run: Runs) -> None:
    for part in ("edge-fill", "detail", "single-view", "dropout", "fading", "smoothness"):
        run("horns", 3, "--lpips", "--without", part)


def scale(run: Runs) -> None:
    run("fern", 3, "--seed", 1)
    for factor in (0.01, 100):
        copy = shutil.copytree(run.data / "scenes" / "fern", run.out / f"fern-times-{factor}", dirs_exist_ok=True)
        rows = np.load(copy / "poses_bounds.npy")
        rows[:, [3, 8, 13, 15, 16]] *= factor
        np.save(copy / "poses_bounds.npy", rows)
        run(copy, 3)


def weighing(run: Runs) -> None:
    """At half the size, to save time."""
    for scene, sigma in (("room", 4), ("horns", 4), ("fortress", 0), ("fern", 4)):
        spoiled = spoil(run, scene, sigma)
        clean, lost = (run(photos, 9, "--size", 256)["psnr"] for photos in (scene, spoiled))
        won = run(spoiled, 9, "--size", 256, "--weigh-consistency")
        print(f"{scene}: {(won['psnr'] - lost) / (clean - lost):.0%} won back, dropping {won['dropped']}")
    for scene in ("horns", "room"):
        run(scene, 9, "--size", 256, "--weigh-consistency")


def exposure(run: Runs) -> None:
    """At half the size. The first photo is darkened by 15 %, and the last is tinted by 8 % in red and blue."""
    for scene in ("fern", "horns"):
        gains = {0: 0.85, 2: np.array([1.08, 1, 0.92])}
        changed = edited(run, scene, 3, "tinted", lambda place, image, gains=gains: image * gains.get(place, 1))
        run(scene, 3, "--size", 256)
        run(changed, 3, "--size", 256)
        run(changed, 3, "--size", 256, "--without", "exposure")


def spoil(run: Runs, scene: str, sigma: float) -> Path:
    """The second, fifth and eighth of nine training views are deformed, and get three foreign patches each."""
    foreign, random = load_scene(run.data / "scenes" / "bonsai").posed().frames, np.random.default_rng(1)

    def change(place: int, image: np.ndarray) -> np.ndarray:
        if place % 3 == 1:
            image = deform(image, random, sigma)
            for other in random.choice(len(foreign), 3):
                patch = to_bytes(read_image(foreign[other].source).resized(*image.shape[1::-1]).image)
                image = paste(image, patch, random, 100)[0]
        return image

    return edited(run, scene, 9, "spoiled", change)


def edited(run: Runs, scene: str, views: int, name: str, change: Callable[[int, np.ndarray], np.ndarray]) -> Path:
    """A copy of the scene, in which each training photo has been through `change`, with its place among them."""
    source, copy = run.data / "scenes" / scene, run.out / f"{name}-{scene}"
    photos = load_scene(source, protocol=True).frames
    training = benchmark_split(len(photos), views)[0]
    shutil.copytree(source, copy, ignore=shutil.ignore_patterns("images", "images_*"), dirs_exist_ok=True)
    (copy / "images").mkdir(exist_ok=True)
    for index, photo in enumerate(photos):
        image = to_bytes(read_image(photo.source, profile=False).image)
        image = change(training.index(index), image) if index in training else image
        write_image(copy / "images" / f"{photo.source.stem}.png", image.round().clip(0, 255).astype(np.uint8))
    return copy


def main(
    data: tyro.conf.Positional[Path], parts: tuple[Part, ...] = get_args(Part), out: Path = Path("benchmarks/results")
) -> None:
    print(
        "| Run | PSNR | SSIM | LPIPS | Gaussians | Steps | Seconds to the splat | Seconds in all | CPU seconds | GiB |"
    )
    for part in parts:
        globals()[part.replace("-", "_")](Runs(data.resolve(), out.resolve()))


if __name__ == "__main__":
    tyro.cli(main)
