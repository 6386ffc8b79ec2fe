"""Phones set exposure and white balance anew for each photo, and training would explain the changes with floaters."""

from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Float

from covis.geometry.camera import pixel_centres
from covis.geometry.sampling import sample
from covis.geometry.view import View
from covis.splatting.training_data import TrainingData

_STRIDE = 4
_DARK, _BRIGHT = 0.06, 0.94  # Beyond these a camera clips.
_LEAST_PIXELS = 100
_SURE = 0.18  # In a capture with one exposure, surfaces still change nearly this much with the direction of view.
_SLIGHT = 0.04


def even_exposure(data: TrainingData) -> TrainingData:
    """The views, brought to the exposure and white balance of their median, if the camera clearly changed them."""
    gains = torch.from_numpy(np.exp(-_log_exposures(data))).float()
    if gains.log().abs().max() < _SURE:
        return data
    views = [
        View(replace(view.frame, pixels=(view.frame.image * gain[:, None, None]).clamp(0, 1)), view.camera)
        if gain.log().abs().max() > _SLIGHT
        else view
        for view, gain in zip(data.views, gains, strict=True)
    ]
    return replace(data, views=views)


def _log_exposures(data: TrainingData) -> Float[np.ndarray, "views 3"]:
    """Least squares over the median colour ratio of each pair's matched pixels."""
    count, thinned = len(data.views), np.s_[::_STRIDE, ::_STRIDE]
    images = [view.frame.scaled(1 / _STRIDE).array() for view in data.views]
    normal, sums = 1e-6 * np.eye(count), np.zeros((count, 3))
    for i, (view, found) in enumerate(zip(data.views, data.depths, strict=True)):
        pixels = pixel_centres(*found.depth.shape)[thinned]
        points = view.camera.unproject(pixels, np.nan_to_num(found.depth[thinned]))
        own = sample(images[i], pixels / _STRIDE)
        for j, seen in found.seen_by.items():
            both = np.stack([own, sample(images[j], data.views[j].camera.project(points)[0] / _STRIDE)])
            usable = seen[thinned] & ((both > _DARK) & (both < _BRIGHT)).all((0, -1))
            if (weight := usable.sum()) >= _LEAST_PIXELS:
                ratio = np.median(np.log(both[0][usable] / both[1][usable]), axis=0)
                normal[np.ix_([i, j], [i, j])] += weight * np.array([[1, -1], [-1, 1]])
                sums[[i, j]] += weight * np.array([ratio, -ratio])
    exposures = np.linalg.solve(normal, sums)
    return exposures - np.median(exposures, axis=0)
