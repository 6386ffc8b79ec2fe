"""Phones set exposure and white balance anew for each photo, and training would explain the changes with floaters.

So a photo may have a gain for each colour, learned beside the splat, which looks like the most usual photo.
"""

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from covis.geometry.camera import pixel_centres
from covis.geometry.frame import Frame
from covis.geometry.sampling import sample
from covis.splatting.training_data import TrainingData

Image = Float[Tensor, "3 height width"]
Exposure = Float[Tensor, "3"]
"""The logarithms of a photo's gains."""

_STRIDE = 4
_DARK, _BRIGHT, _CLIPPED = 0.06, 0.94, 0.98  # A camera bends colours beyond the first two, and cuts them at the last.
_LEAST_PIXELS = 100
_CLEAR = 2.2  # Median absolute deviations, or 1.5 σ. Gloss alone moves a synthetic scene's views by about 1 σ.
_UNSEEN = 0.02  # No smaller gain is worth its time.
_RATE = 0.3  # The share of a gain's apparent error that one step removes.
_OUTLIER = 0.05  # A greater difference in colour is more likely the splat's fault than the exposure's.


def evened(frame: Frame, photo: Image, drawn: Image, exposure: Exposure) -> Image:
    """`photo`, which is the frame over some background, at the splat's exposure. Where the camera clipped, anything
    brighter that is `drawn` agrees with it."""
    own = frame.over(photo.new_zeros(3))
    even = photo.addcmul(own, (-exposure).expm1()[:, None, None])
    return even.where(own < _CLIPPED, even.maximum(drawn.clamp(max=1))).clamp_(max=1)


def learn_exposure(exposure: Exposure, even: Image, drawn: Image) -> None:
    """One damped Newton step, in place, under Huber's loss between the evened photo and its rendering."""
    even, drawn = (image[:, ::_STRIDE, ::_STRIDE] for image in (even, drawn))
    exposure += _RATE * (even - drawn).clamp_(-_OUTLIER, _OUTLIER).mean((1, 2)) / even.mean((1, 2)).clamp(min=_DARK)


def matched_exposures(data: TrainingData) -> dict[int, Exposure]:
    """A start, by least squares over the median colour ratio of each pair's matched pixels.

    Surfaces change with the direction of view too, each in its own way. So a view is left out, and keeps no gain, if it
    differs from the most usual one by less than the ratios scatter within a pair.
    """
    count, thinned = len(data.views), np.s_[::_STRIDE, ::_STRIDE]
    images = [view.frame.scaled(1 / _STRIDE).array() for view in data.views]
    normal, sums, scatters = 1e-6 * np.eye(count), np.zeros((count, 3)), []
    for i, (view, found) in enumerate(zip(data.views, data.depths, strict=True)):
        pixels = pixel_centres(*found.depth.shape)[thinned]
        points = view.camera.unproject(pixels, np.nan_to_num(found.depth[thinned]))
        own = sample(images[i], pixels / _STRIDE)
        for j, seen in found.seen_by.items():
            if seen[thinned].sum() < _LEAST_PIXELS:
                continue
            both = np.stack([own, sample(images[j], data.views[j].camera.project(points)[0] / _STRIDE)])
            both = both[:, seen[thinned]]
            ratios = np.log(np.divide(*both[:, ((both > _DARK) & (both < _BRIGHT)).all((0, -1))]))
            if len(ratios) >= _LEAST_PIXELS:
                ratio = np.median(ratios, axis=0)
                normal[np.ix_([i, j], [i, j])] += len(ratios) * np.array([[1, -1], [-1, 1]])
                sums[[i, j]] += len(ratios) * np.array([ratio, -ratio])
                scatters.append(_CLEAR * np.median(np.abs(ratios - ratio)))
    exposures = np.linalg.solve(normal, sums)
    # Brightness and tint are counted apart, as a camera sets them.
    brightness = (differences := exposures[:, None] - exposures).mean(-1, keepdims=True)
    exposures -= exposures[(np.abs(brightness) + np.abs(differences - brightness)).sum((1, 2)).argmin()]
    differing = np.flatnonzero(np.abs(exposures).max(1) > max(np.median(scatters or 0), _UNSEEN))
    return {index: torch.tensor(exposures[index], dtype=torch.float32) for index in differing.tolist()}
