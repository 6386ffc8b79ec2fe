"""Cameras recovered from photos alone, against each dataset's own: python benchmarks/poses.py DATA [--parts ...]"""

from costs import command  # isort: skip

import json
from pathlib import Path
from statistics import fmean
from typing import Literal, get_args

import numpy as np
import tyro
from scipy.spatial.transform import Rotation

import covis
from covis.data.loading import load_scene
from covis.data.splits import benchmark_split
from covis.formats.cameras.files import read_cameras
from covis.workflows.evaluation import evaluate, quality_measures

Part = Literal["phone", "rotations"]


def turns(found: list[covis.Camera], true: list[covis.Camera]) -> Rotation:
    """From the true world to the recovered one, by each camera's account."""
    return Rotation.from_matrix([a.rotation.T @ b.rotation for a, b in zip(found, true, strict=True)])


def worst(turned: Rotation) -> float:
    return max(np.degrees((turn.inv() * turned).magnitude().max()) for turn in turned)


def aligned(gaussians: covis.Gaussians, view: covis.View) -> covis.View:
    """The view under the nearby pose from which the finished splat looks most like it, by Gauss-Newton."""

    def moved(by: np.ndarray) -> covis.Camera:
        turn = Rotation.from_rotvec(by[:3] / view.camera.fx).as_matrix()
        return view.camera.placed(turn @ view.camera.rotation, view.camera.position + 4 * by[3:] / view.camera.fx)

    def errors(by: np.ndarray) -> np.ndarray:
        return (covis.render(gaussians, moved(by)).colour - view.frame.image).ravel().double().numpy()

    by = np.zeros(6)
    for _ in range(10):
        slopes = np.column_stack([(errors(by + step) - errors(by - step)) / 0.8 for step in 0.4 * np.eye(6)])
        by -= np.linalg.lstsq(slopes, errors(by), rcond=None)[0]
    return covis.View(view.frame, moved(by))


def psnr(gaussians: covis.Gaussians, views: list[covis.View]) -> str:
    means = [
        fmean(evaluate(gaussians, view, quality_measures(False))[1]["psnr"] for view in group)
        for group in (views, [aligned(gaussians, view) for view in views])
    ]
    return "{:.2f} dB, and {:.2f} dB with each test camera aligned".format(*means)


def phone(data: Path, out: Path) -> None:
    """Fern's test cameras are carried into the recovered scene by the similarity that fits the training cameras."""
    cost = command("splat", data / "scenes" / "phone", "--out", out / "phone", "--overwrite")
    photos, found = (
        load_scene(data / "scenes" / "fern").posed().frames,
        [entry.camera for entry in read_cameras(out / "phone")],
    )
    training, tests = (
        [load_scene(data / "scenes" / "fern").views([index])[0] for index in part]
        for part in benchmark_split(len(photos), 3)
    )
    turned = turns(found, [view.camera for view in training])
    turn, here = turned.mean().as_matrix(), np.array([camera.position for camera in found])
    there = np.array([view.camera.position for view in training]) @ turn.T
    scale = np.sqrt(here.var(0).sum() / there.var(0).sum())

    def carried(view: covis.View) -> covis.View:
        position = scale * (turn @ view.camera.position - there.mean(0)) + here.mean(0)
        return covis.View(view.frame, view.camera.placed(view.camera.rotation @ turn.T, position))

    quality = psnr(covis.read_ply(out / "phone" / "scene.ply"), list(map(carried, tests)))
    print(f"phone: {cost.wall:.0f} s, {cost.gib:.2f} GiB, within {worst(turned):.2f}°, {quality}")
    posed = covis.splat(data / "scenes" / "fern", out / "fern", views=3, overwrite=True)
    print(f"posed fern: {psnr(posed.gaussians, tests)}")


def rotations(data: Path, out: Path, cases: tuple[str, ...] = ("bonsai:24", "bonsai:12", "horns:3", "room:3")) -> None:
    for scene, count in (case.split(":") for case in cases):
        photos = load_scene(data / "scenes" / scene).posed().frames
        chosen = {photos[index].name: photos[index] for index in benchmark_split(len(photos), int(count))[0]}
        folder = out / f"{scene}-{count}"
        words = *(photo.source for photo in chosen.values()), "--out", folder, "--steps", 0, "--overwrite", "--json"
        cost = command("splat", *words, check=False)
        if cost.status:
            print(f"{scene}, {count} photos: refused after {cost.cpu:.0f} CPU seconds")
            continue
        entries = read_cameras(folder)
        error = worst(turns([entry.camera for entry in entries], [chosen[entry.name].camera for entry in entries]))
        lost = json.loads(cost.printed)["unplaced"]
        print(f"{scene}, {count} photos: within {error:.2f}°, {len(lost)} not placed, {cost.cpu:.0f} CPU seconds")


def main(
    data: tyro.conf.Positional[Path],
    parts: tuple[Part, ...] = get_args(Part),
    out: Path = Path("benchmarks/results/poses"),
) -> None:
    for part in parts:
        globals()[part](data, out)


if __name__ == "__main__":
    tyro.cli(main)
