"""Depth for the pixels that no second view confirms."""

import logging
from functools import partial

import cv2
import numpy as np
from jaxtyping import Float

from covis.geometry.arrays import Mask, Plane
from covis.geometry.camera import inside, pixel_centres
from covis.runtime.device import threaded_map
from covis.splatting.init.monocular import align_depth
from covis.splatting.training_data import BELIEVED, TrainingData
from covis.stereo.filling import drop_specks, smooth
from covis.stereo.posed_matches import nearest_views

_LENDERS = 3
_ALIKE = 0.12  # In each colour: enough for a change of gloss or exposure, and too little for most other surfaces.
_SAME_SURFACE, _FLAT = 0.03, 0.004  # Relative changes of depth, and of its slope over two steps.
_SPECK = 0.01  # Of the picture. A smaller island of depth may be a mismatch, and is not continued.
_NEAR, _WIDE, _STEP = 0.04, 0.12, 0.012  # Of the long side: for depths, for slopes, and to measure a slope over.
_BLACK, _WHITE = 0.07, 0.97
_EDGE = 0.02
_AROUND = np.ones((5, 5), np.uint8)


def complete_depths(data: TrainingData) -> list[Plane]:
    """From the given depth or the depth model, or else the surfaces around. NaN for a view with none measured."""
    return list(threaded_map(partial(_complete, data), range(len(data.views))))


def _complete(data: TrainingData, index: int) -> Plane:
    frame, measured, model = data.views[index].frame, data.depths[index].depth, data.depth_model
    if np.isnan(measured).all():
        return measured
    measured, guess = np.where(np.isfinite(measured), measured, _borrowed(data, index)), None
    if frame.depth is not None:
        guess = align_depth(np.where(np.isfinite(frame.depth) & (frame.depth != 0), frame.depth, np.nan), measured)
    elif model:
        guess = align_depth(model(frame.image).numpy(), measured, [model.relative])
    if guess is not None:
        measured = np.where(np.isfinite(measured), measured, guess)
    elif frame.depth is not None or model:
        source = "depth model" if frame.depth is None else "given depth"
        logging.getLogger("covis").warning(
            f"The {source} disagrees with the stereo in {frame.name}, so it is not used there."
        )
    depth = np.where(np.isfinite(measured), measured, 1 / _continue_surfaces(1 / measured, frame.array()))
    return depth if data.weights is None else np.where(data.weights[index] < BELIEVED, np.nan, depth)


def _borrowed(data: TrainingData, index: int) -> Plane:
    """The depth of the surfaces that other views have measured, where this view shows them in the same colour."""
    view = data.views[index]
    nearest: np.ndarray = np.full(view.frame.height * view.frame.width, np.inf, np.float32)
    colours = np.zeros((len(nearest), 3), np.float32)
    for other in nearest_views(data.cameras, index, _LENDERS):
        points, lent = data.clouds[other]
        pixels, depths = view.camera.project(points)
        framed = inside(pixels, view.frame.height, view.frame.width)
        places, depths = pixels[framed].astype(int) @ [1, view.frame.width], depths[framed].astype(np.float32)
        np.minimum.at(nearest, places, depths)
        front = nearest[places] == depths
        colours[places[front]] = lent[framed][front]
    nearest, own = nearest.reshape(view.frame.height, -1), view.frame.array()
    alike = np.abs(colours.reshape(own.shape) - own).max(-1) < _ALIKE
    in_front = (1 - _SAME_SURFACE) * nearest < cv2.erode(nearest, _AROUND)
    return np.where(alike & in_front & np.isfinite(nearest), nearest, np.nan)


def _continue_surfaces(inverse_depth: Plane, image: Float[np.ndarray, "height width 3"]) -> Plane:
    """The nearby value, carried along the slopes of the nearby surfaces. On a plane, inverse depth is linear."""
    known, side = np.isfinite(inverse_depth), max(inverse_depth.shape)
    joined = cv2.dilate(known.view(np.uint8), _AROUND).view(bool)
    known = large if (large := known & drop_specks(joined, round(_SPECK * known.size))).any() else known
    usual = smooth(inverse_depth, known, image, _NEAR * side, _EDGE)
    weights = known / (1 + (np.nan_to_num(inverse_depth / usual - 1) / _SAME_SURFACE) ** 2)
    near = partial(smooth, weights=weights, guide=image, reach=_NEAR * side, edge=_EDGE)
    continued, step = near(inverse_depth), max(round(_STEP * side), 1)
    padded = np.pad(np.where(known, inverse_depth, np.nan), step, constant_values=np.nan)
    inner, before, after = slice(step, -step), slice(-2 * step), slice(2 * step, None)
    sides = (padded[inner, before], padded[inner, after]), (padded[before, inner], padded[after, inner])
    for place, (first, last) in zip(np.moveaxis(pixel_centres(*known.shape), -1, 0), sides, strict=True):
        # A slope is measured only where the surface is flat, and so never across an edge.
        flat = np.nan_to_num(1 / (1 + ((first + last) / inverse_depth - 2) ** 2 / _FLAT**2) ** 2)
        continued += smooth((last - first) / (2 * step), flat, image, _WIDE * side, 2 * _EDGE) * (place - near(place))
    low, high = np.quantile(inverse_depth[known], [0.01, 0.99])
    return np.where(_sky(image), 0.8 * low, continued.clip(0.8 * low, 1.5 * high)).astype(np.float32)


def _sky(image: Float[np.ndarray, "height width 3"]) -> Mask:
    """Large black or burnt-out regions that reach the top of the picture. They look the same at any depth, and are
    in nothing's way if they are far."""
    red, green, blue = cv2.split(image)
    blank = (np.maximum(np.maximum(red, green), blue) < _BLACK) | (np.minimum(np.minimum(red, green), blue) > _WHITE)
    labels = cv2.connectedComponents(drop_specks(blank, round(3 * _SPECK * blank.size)).view(np.uint8))[1]
    return (labels > 0) & np.isin(labels, labels[0])
