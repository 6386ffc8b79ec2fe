"""Fern from the phone's own files against fern with its cameras: python benchmarks/unposed.py DATA [--size 504]

The test cameras are carried into the recovered scene by the similarity that fits the training cameras. Unlike anywhere
else, each one's pose and focal length are then aligned to the finished splat, for the posed splat as well.
"""

from costs import command  # isort: skip

from dataclasses import replace
from pathlib import Path
from statistics import fmean

import cv2
import numpy as np
import tyro
from scipy.spatial.transform import Rotation

import covis
from covis.data.splits import benchmark_split
from covis.formats.cameras.files import read_cameras
from covis.geometry.frame import to_bytes
from covis.quality.psnr import psnr

BLURS = 4, 4, 2, 1, 0.3, 0.3  # In pixels, for each round of alignment: a fern's leaflets repeat every few.


def carried(views: list[covis.View], given: list[covis.Camera], found: list[covis.Camera]) -> list[covis.View]:
    """From the world of the `given` cameras to that of the `found` ones, with their lens."""
    turns = Rotation.from_matrix([a.rotation.T @ b.rotation for a, b in zip(found, given, strict=True)])
    turn, here = turns.mean().as_matrix(), np.array([camera.position for camera in found])
    there = np.array([camera.position for camera in given]) @ turn.T
    scale = np.sqrt(here.var(0).sum() / there.var(0).sum())
    moved = []
    for view in views:
        position = scale * (turn @ view.camera.position - there.mean(0)) + here.mean(0)
        moved.append(covis.View(view.frame, found[0].placed(view.camera.rotation @ turn.T, position)))
    return moved


def aligned(gaussians: covis.Gaussians, view: covis.View) -> covis.View:
    """The view under the nearby camera from which the splat looks most like it, by Gauss-Newton."""
    camera = view.camera
    depth = float(covis.render(gaussians, camera).depth.median())

    def moved(by: np.ndarray) -> covis.Camera:
        """Each unit moves the picture by about a pixel."""
        turn, zoom = Rotation.from_rotvec(by[:3] / camera.fx).as_matrix(), 1 + 2 * by[6] / camera.width
        placed = camera.placed(turn @ camera.rotation, camera.position + depth * by[3:6] / camera.fx)
        return replace(placed, fx=zoom * camera.fx, fy=zoom * camera.fy)

    def errors(by: np.ndarray, blur: float) -> np.ndarray:
        difference = (covis.render(gaussians, moved(by)).colour - view.frame.image).mean(0).numpy()
        return cv2.GaussianBlur(difference, (0, 0), blur).ravel().astype(float)

    by = np.zeros(7)
    for blur in BLURS:
        slopes = np.array([errors(by + step, blur) - errors(by - step, blur) for step in 0.5 * np.eye(7)])
        for _ in range(4):
            by -= np.linalg.solve(slopes @ slopes.T, slopes @ errors(by, blur))
    return covis.View(view.frame, moved(by))


def quality(gaussians: covis.Gaussians, views: list[covis.View], width: int, height: int) -> float:
    """The mean PSNR of renders at this size, reduced to the photos' own."""
    scores = []
    for view in views:
        drawn = covis.as_frame("render", to_bytes(covis.render(gaussians, view.camera.resized(width, height)).colour))
        scores.append(psnr(drawn.resized(view.frame.width, view.frame.height).image, view.frame.image).item())
    return fmean(scores)


def main(data: tyro.conf.Positional[Path], size: int = 800, out: Path = Path("benchmarks/results/unposed")) -> None:
    """Finished splats in `out` are kept."""
    fern = covis.load_scene(data / "scenes" / "fern")
    training, tests = map(fern.views, benchmark_split(len(fern), 3))
    for scene, name, options in ("fern", "posed", ("--views", 3)), ("phone", f"phone-{size}", ("--size", size)):
        if not (out / name / "metrics.json").exists():
            cost = command("splat", data / "scenes" / scene, "--out", out / name, *options)
            print(f"{name}: {cost.wall:.0f} s, {cost.cpu:.0f} CPU seconds, {cost.gib:.2f} GiB")
        gaussians, found = covis.read_ply(out / name / "scene.ply"), [e.camera for e in read_cameras(out / name)]
        views = tests if scene == "fern" else carried(tests, [view.camera for view in training], found)
        views = [aligned(gaussians, view) for view in views]
        for width, height in sorted({(lens.width, lens.height) for lens in (found[0], views[0].camera)}):
            print(f"{name}, drawn at {width}×{height}: {quality(gaussians, views, width, height):.2f} dB", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
