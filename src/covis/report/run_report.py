"""The report.html of a splat run."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from jaxtyping import Float
from matplotlib.figure import Figure
from scipy.ndimage import uniform_filter1d

from covis.geometry.arrays import RgbImage
from covis.geometry.camera import Camera
from covis.geometry.frame import to_bytes
from covis.geometry.gaussians import SH_DC, Gaussians
from covis.geometry.paths import interpolate
from covis.geometry.view import View
from covis.report.pages import write_page
from covis.report.pictures import HEAT, data_url
from covis.report.plots import svg_url
from covis.splatting.raster.render import render
from covis.splatting.training_data import TrainingData
from covis.stereo.posed_matches import nearest_views

_SIDE = 420
_SHOWN = 48
_POINTS = 30_000


def write_run_report(
    path: Path,
    metrics: Mapping[str, Any],
    data: TrainingData,
    start: Gaussians,
    result: Gaussians,
    losses: Sequence[float],
    tests: Sequence[tuple[View, RgbImage, float]],
    dropped: Sequence[View],
) -> None:
    """`tests` holds each test view with its render and its PSNR."""
    cameras = data.cameras
    between = interpolate(cameras[0], cameras[nearest_views(cameras, 0, 1)[0]], 0.5)
    drawn = [render(gaussians, between) for gaussians in (start, result)]
    nearness = (drawn[1].alpha / drawn[1].depth.clamp(min=1e-30)).numpy() * data.median_depth / 2
    write_page(
        path,
        "run.html",
        metrics=metrics,
        inputs=[_input(data, index) for index in range(min(len(cameras), _SHOWN))],
        dropped=[{"name": view.frame.name, "picture": _small(to_bytes(view.frame.image))} for view in dropped],
        start_count=len(start),
        plan=_plan(start, cameras, data.median_depth),
        between=[*(_small(to_bytes(rendering.colour)) for rendering in drawn), _heat(nearness)],
        curve=_loss_curve(losses, len(cameras)) if losses else None,
        tests=[_test(*test) for test in tests[:_SHOWN]],
    )


def _input(data: TrainingData, index: int) -> dict[str, Any]:
    frame, counts = data.views[index].frame, data.covisibility[index]
    image, weights = to_bytes(frame.image), None if data.weights is None else data.weights[index][..., None]
    return {
        "name": frame.name,
        "picture": _small(image),
        "covisibility": _heat(data.covisibility_shares[index]),
        "shared": float((counts > 0).mean()),
        "weights": None if weights is None else _small(image * weights + (1 - weights) * np.array([230, 0, 120])),
        "doubted": None if weights is None else float(1 - weights.mean()),
    }


def _test(view: View, drawn: RgbImage, psnr: float) -> dict[str, Any]:
    truth = to_bytes(view.frame.image)
    error = cv2.absdiff(truth, drawn).mean(-1) / 64
    return {"name": view.frame.name, "psnr": psnr, "pictures": [_small(drawn), _small(truth), _heat(error)]}


def _small(picture: np.ndarray) -> str:
    factor = min(_SIDE / max(picture.shape), 1)
    size = [max(round(factor * side), 1) for side in picture.shape[1::-1]]
    return data_url(cv2.resize(picture.astype(np.uint8), size, interpolation=cv2.INTER_AREA))


def _heat(values: Float[np.ndarray, "height width"]) -> str:
    return _small(HEAT[(values.clip(0, 1) * 255).astype(np.uint8)])


def _plan(cloud: Gaussians, cameras: Sequence[Camera], depth: float) -> str:
    """From above, with the first camera looking up the page."""
    down = np.mean([camera.rotation[1] for camera in cameras], axis=0) + 1e-6 * cameras[0].rotation[1]
    ahead = np.cross(cameras[0].rotation[0], down)
    axes = np.array([axis / np.linalg.norm(axis) for axis in (np.cross(down, ahead), ahead, down)])
    chosen = torch.linspace(0, len(cloud) - 1, min(len(cloud), _POINTS)).long()
    points, colours = cloud.means[chosen].numpy() @ axes.T, (0.5 + SH_DC * cloud.sh_dc[chosen]).clamp(0, 1).numpy()
    eyes, sights = (
        np.array(rows) @ axes[:2].T for rows in zip(*((c.position, c.rotation[2]) for c in cameras), strict=True)
    )
    figure = Figure(figsize=(5, 4), dpi=130, facecolor="#30343a")
    plot = figure.add_axes((0, 0, 1, 1), aspect="equal")
    order = np.argsort(-points[:, 2])
    plot.scatter(points[order, 0], points[order, 1], s=1.5, c=colours[order], linewidths=0, rasterized=True)
    plot.quiver(
        *eyes.T, *(0.12 * depth * sights.T), color="#ff5252", angles="xy", scale_units="xy", scale=1, width=0.004
    )
    corners = np.vstack([eyes, np.quantile(points[:, :2], [0.04, 0.96], axis=0)])
    low, high = corners.min(0) - 0.1 * depth, corners.max(0) + 0.1 * depth
    plot.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    plot.set_axis_off()
    return svg_url(figure)


def _loss_curve(losses: Sequence[float], views: int) -> str:
    figure = Figure(figsize=(9, 2.4))
    plot = figure.add_axes((0.08, 0.2, 0.9, 0.75), xlabel="step", ylabel="photometric loss")
    stride = len(losses) // 1000 + 1
    means = uniform_filter1d(np.array(losses), max(views, stride), mode="reflect")
    plot.plot(np.arange(1, len(losses) + 1)[::stride], means[::stride], color="#1f6fb2")
    plot.set_ylim(bottom=0)
    plot.spines[["top", "right"]].set_visible(False)
    return svg_url(figure)
