"""The report.html of a splat run. Every run writes one, so it does without Matplotlib, which is slow to import."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from jaxtyping import Float

from covis.geometry.arrays import Plane, RgbImage
from covis.geometry.camera import Camera
from covis.geometry.frame import Frame, to_bytes
from covis.geometry.gaussians import Gaussians
from covis.geometry.paths import interpolate
from covis.geometry.view import View
from covis.report.advice import advise
from covis.report.depth_pictures import depth_picture, depth_range
from covis.report.pages import write_page
from covis.report.pictures import HEAT, data_url, reduced
from covis.report.plan import plan
from covis.report.review import Review
from covis.splatting.coverage import LEGEND, Support
from covis.splatting.raster.render import render

_SIDE = 420
_SHOWN = 48
_CURVE_POINTS = 200
_PALETTE = np.array([LEGEND[support][1] for support in Support], np.uint8)
_TINT = 0.8
_DOUBTED = np.array([230, 0, 120])


def write_run_report(
    path: Path,
    title: str,
    metrics: Mapping[str, Any],
    review: Review,
    splats: tuple[Gaussians, Gaussians],
    losses: Sequence[float],
    tests: Sequence[tuple[View, RgbImage, float]],
    left_out: Sequence[tuple[Frame, str]],
    weights: Sequence[Plane] | None,
) -> None:
    """Write the page.

    Args:
        path: The file.
        title: The scene's name.
        metrics: As in metrics.json.
        review: Of the result.
        splats: The start and the result.
        losses: Of each step.
        tests: Each test view with its render and its PSNR.
        left_out: The photos that were not used, each with its reason.
        weights: Of the training views' pixels, if they were weighed.
    """
    advice, (start, result) = advise(review, metrics["unplaced"], metrics["cameras"] == "given"), splats
    camera, neighbours = _new_viewpoint(review)
    before, after = render(start, camera), render(result, camera)
    write_page(
        path,
        "run.html",
        title=title,
        metrics=metrics,
        review=review,
        picture=data_url(to_bytes(after.colour)),
        neighbours=neighbours,
        advice=advice,
        plan=plan(result, review, advice),
        left_out=[(f.name, _small(to_bytes(f.within(_SIDE).image)), reason) for f, reason in left_out[:_SHOWN]],
        legend=LEGEND.values(),
        inputs=[_input(review, index, weights) for index in range(min(len(review.views), _SHOWN))],
        tests=[_test(*test) for test in tests[:_SHOWN]],
        start_count=len(start),
        stages=[_small(to_bytes(before.colour)), _small(depth_picture(after, depth_range([after])))],
        curve=_loss_curve(losses, len(review.views)) if losses else None,
    )


def _new_viewpoint(review: Review) -> tuple[Camera, list[str]]:
    """Halfway from the middle photo to the further of its neighbours, and the names of both."""
    link = next(link for link in review.links if review.capture.middle in (link.first, link.second))
    first, second = review.views[link.first], review.views[link.second]
    return interpolate(first.camera, second.camera, 0.5), [first.frame.name, second.frame.name]


def _input(review: Review, index: int, weights: Sequence[Plane] | None) -> dict[str, Any]:
    frame = review.views[index].frame
    image = reduced(to_bytes(frame.image), _SIDE)
    size = image.shape[1::-1]
    levels, content = (
        cv2.resize(p, size, interpolation=cv2.INTER_NEAREST) for p in (review.maps[index], frame.content.view(np.uint8))
    )
    grey = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    tinted = cv2.addWeighted(_PALETTE.take(levels, axis=0), _TINT, grey, 1 - _TINT, 0)
    pictures = {"The photo": image, "What supports it": tinted * content[..., None]}
    if weights is not None:
        belief = cv2.resize(weights[index], size, interpolation=cv2.INTER_AREA)[..., None]
        pictures["Its weights"] = (image * belief + (1 - belief) * _DOUBTED).astype(np.uint8)
    return {
        "name": frame.name,
        "pictures": {words: data_url(picture) for words, picture in pictures.items()},
        "overlap": review.overlap[index],
        "confirmed": review.confirmed[index],
        "doubted": None if weights is None else float(1 - weights[index].mean()),
    }


def _test(view: View, drawn: RgbImage, psnr: float) -> dict[str, Any]:
    truth = to_bytes(view.frame.image)
    error = cv2.convertScaleAbs(cv2.cvtColor(reduced(cv2.absdiff(truth, drawn), _SIDE), cv2.COLOR_RGB2GRAY), alpha=4)
    pictures = {"Render": drawn, "Photo": truth, "Difference": HEAT.take(error, axis=0)}
    return {"name": view.frame.name, "psnr": psnr, "pictures": {key: _small(p) for key, p in pictures.items()}}


def _small(picture: RgbImage) -> str:
    return data_url(reduced(picture, _SIDE))


def _loss_curve(losses: Sequence[float], views: int) -> Float[np.ndarray, " points"]:
    """Means over at least a round of the views."""
    parts = np.array_split(np.array(losses), min(max(len(losses) // views, 1), _CURVE_POINTS))
    return np.array([part.mean() for part in parts])
