"""Cameras recovered from photos alone, against each dataset's own: python benchmarks/poses.py DATA [--parts ...]"""

from costs import command  # isort: skip

import json
import logging
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Literal, get_args

import numpy as np
import tyro
from pose_cases import Case, captures, named, subsets
from scipy.spatial.transform import Rotation

import covis
from covis.data.loading import load_scene
from covis.data.splits import benchmark_split
from covis.formats.cameras.files import read_cameras
from covis.formats.images import write_image
from covis.geometry.frame import to_bytes
from covis.workflows.evaluation import evaluate, quality_measures

Part = Literal["tuning", "reported", "named", "captures", "phone"]
Method = Literal["covis", "pycolmap"]
Rotations = dict[str, np.ndarray]
RIGHT, WRONG = 3, 5  # Degrees.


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


def with_covis(case: Case, folder: Path) -> tuple[Rotations, str]:
    try:
        result = covis.recover_cameras(case.inputs, folder, size=800)
    except covis.CovisError as error:
        return {}, str(error)
    return {view.frame.name: view.camera.rotation for view in result.views}, "; ".join(result.unplaced.values())


def with_pycolmap(case: Case, folder: Path) -> tuple[Rotations, str]:
    """Photos as they are. Of a video it gets as many frames as covis would place at most, evenly spaced."""
    scene = load_scene(case.inputs)
    if scene.is_video:
        for frame in scene.read(sorted({*np.linspace(0, len(scene) - 1, 48).astype(int).tolist()}), 800):
            write_image(folder / frame.name, to_bytes(frame.image))
    for path in [] if scene.is_video else case.inputs:
        shutil.copy(path, folder)
    printed = subprocess.check_output([sys.executable, Path(__file__).with_name("colmap_default.py"), folder])
    found = {name: np.array(rotation) for name, rotation in json.loads(printed).items()}
    return found, "; ".join("not registered" for path in folder.iterdir() if path.name not in found)


def measured(case: Case, method: Method) -> dict:
    """The error is the largest in the rotation between any two cameras."""
    with TemporaryDirectory() as folder:
        began = sum(os.times()[:4])
        found, reasons = {"covis": with_covis, "pycolmap": with_pycolmap}[method](case, Path(folder))
        seconds = sum(os.times()[:4]) - began
    groups = [[found[name].T @ true for name, true in group.items() if name in found] for group in case.truth]
    error = max((worst(Rotation.from_matrix(group)) for group in groups if len(group) > 1), default=None)
    return {"placed": len(found), "whole": bool(found) and not reasons, "error": error, "cpu": seconds, "why": reasons}


def run(cases: Iterable[Case], method: Method, out: Path) -> None:
    """Results are kept in `out`, and a case that is there is not run again."""
    path = out / f"{method}.json"
    out.mkdir(parents=True, exist_ok=True)
    results, rows = json.loads(path.read_text()) if path.exists() else {}, []
    for case in cases:
        if case.name not in results:
            results[case.name] = measured(case, method)
            path.write_text(json.dumps(results, indent=1))
        rows.append(row := results[case.name])
        error = "" if row["error"] is None else f", within {row['error']:.2f}°"
        print(f"{method}, {case.name}: {row['placed']} placed{error}, {row['cpu']:.0f} CPU s. {row['why']}", flush=True)
    right = sum(row["whole"] and (row["error"] or 0) <= RIGHT for row in rows)
    wrong, refused = sum((row["error"] or 0) > WRONG for row in rows), sum(not row["placed"] for row in rows)
    seconds = sum(row["cpu"] for row in rows)
    print(f"{method}: of {len(rows)}, {right} whole and right, {wrong} wrong, {refused} refused; {seconds:.0f} CPU s")


def main(
    data: tyro.conf.Positional[Path],
    parts: tuple[Part, ...] = ("reported", "named", "captures", "phone"),
    methods: tuple[Method, ...] = get_args(Method),
    out: Path = Path("benchmarks/results/poses"),
) -> None:
    logging.getLogger("covis").setLevel(logging.ERROR)
    for part in parts:
        if part == "phone":
            phone(data, out)
            continue
        for method in methods:
            cases = {"named": named, "captures": captures}.get(part) or partial(subsets, half=part)
            run(cases(data), method, out)


if __name__ == "__main__":
    tyro.cli(main)
