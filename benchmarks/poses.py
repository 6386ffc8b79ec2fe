"""Cameras recovered from photos alone, against each dataset's own: python benchmarks/poses.py DATA [--parts ...]"""

import costs  # noqa: F401  # isort: skip

import json
import logging
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, get_args

import numpy as np
import tyro
from pose_cases import Case, captures, named, subsets
from scipy.spatial.transform import Rotation

import covis
from covis.data.loading import load_scene
from covis.formats.images import write_image
from covis.geometry.frame import to_bytes

Part = Literal["tuning", "reported", "named", "captures"]
Method = Literal["covis", "pycolmap"]
Rotations = dict[str, np.ndarray]
RIGHT, WRONG = 3, 5  # Degrees.


def worst(turned: Rotation) -> float:
    return max(np.degrees((turn.inv() * turned).magnitude().max()) for turn in turned)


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
    parts: tuple[Part, ...] = ("reported", "named", "captures"),
    methods: tuple[Method, ...] = get_args(Method),
    out: Path = Path("benchmarks/results/poses"),
) -> None:
    logging.getLogger("covis").setLevel(logging.ERROR)
    for part in parts:
        for method in methods:
            cases = {"named": named, "captures": captures}.get(part) or partial(subsets, half=part)
            run(cases(data), method, out)


if __name__ == "__main__":
    tyro.cli(main)
