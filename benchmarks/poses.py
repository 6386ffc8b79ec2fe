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
from covis.formats.scenes import Photo, find_photos, read_cameras
from covis.splatting.selection import benchmark_split
from covis.workflows.evaluation import evaluate, quality_measures

Part = Literal["phone", "rotations"]


def turns(found: list[covis.Camera], true: list[covis.Camera]) -> Rotation:
    """From the true world to the recovered one, by each camera's account."""
    return Rotation.from_matrix([a.rotation.T @ b.rotation for a, b in zip(found, true, strict=True)])


def worst(turned: Rotation) -> float:
    return max(np.degrees((turn.inv() * turned).magnitude().max()) for turn in turned)


def phone(data: Path, out: Path) -> None:
    """Fern's test cameras are carried into the recovered scene by the similarity that fits the training cameras."""
    cost = command("splat", data / "scenes" / "phone", "--out", out / "phone", "--overwrite")
    photos, found = find_photos(data / "scenes" / "fern"), [entry.camera for entry in read_cameras(out / "phone")]
    training, tests = ([photos[index].load(800) for index in part] for part in benchmark_split(len(photos), 3))
    turned = turns(found, [view.camera for view in training])
    turn, here = turned.mean().as_matrix(), np.array([camera.position for camera in found])
    there = np.array([view.camera.position for view in training]) @ turn.T
    scale = np.sqrt(here.var(0).sum() / there.var(0).sum())
    gaussians, scores = covis.read_ply(out / "phone" / "scene.ply"), []
    for view in tests:
        position = scale * (turn @ view.camera.position - there.mean(0)) + here.mean(0)
        carried = covis.View(view.frame, view.camera.placed(view.camera.rotation @ turn.T, position))
        scores.append(evaluate(gaussians, carried, quality_measures(False))[1]["psnr"])
    print(f"phone: {cost.wall:.0f} s, {cost.gib:.2f} GiB, within {worst(turned):.2f}°, {fmean(scores):.2f} dB")


def rotations(data: Path, out: Path, cases: tuple[str, ...] = ("bonsai:24", "bonsai:12", "horns:3", "room:3")) -> None:
    for scene, count in (case.split(":") for case in cases):
        photos: list[Photo] = find_photos(data / "scenes" / scene)
        chosen = {photos[index].name: photos[index] for index in benchmark_split(len(photos), int(count))[0]}
        folder = out / f"{scene}-{count}"
        words = *(photo.path for photo in chosen.values()), "--out", folder, "--steps", 0, "--overwrite", "--json"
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
