"""Bringing every frame to one softness, so that a blurred picture is scored as its sharp original is."""

from dataclasses import replace

import cv2
import numpy as np

from covis.consistency.filters import blur
from covis.geometry.arrays import Mask, Plane
from covis.geometry.frame import Frame

_SOFTNESS = 2.05  # Pixels. Sharp photos measure about 0.7, and 1.5 to 2 after a blur of σ = 1.5.
_VARIANCES = 0.3, 2.5  # Of the first two blurs that are tried.
_LEAST_VARIANCE, _MOST_VARIANCE = 0.01, 6.0  # White noise never becomes soft enough.
_TRIES = 2


def softened(frame: Frame) -> Frame:
    """With the Gaussian blur that it lacks, and gradients. Two such blurs make one, so an earlier one cancels."""
    grey, content = cv2.cvtColor(frame.array(), cv2.COLOR_RGB2GRAY), frame.content
    tried = [(variance, _squared_softness(grey, content, variance)) for variance in _VARIANCES]
    for turn in range(_TRIES):  # The secant method: the squared softness is nearly linear in the variance.
        (before, low), (variance, high) = tried[-2:]
        if high != low:
            variance += (_SOFTNESS**2 - high) * (variance - before) / (high - low)
        variance = float(np.clip(variance, _LEAST_VARIANCE, _MOST_VARIANCE))
        if turn < _TRIES - 1:
            tried.append((variance, _squared_softness(grey, content, variance)))
    return replace(frame, pixels=blur(frame.image, variance**0.5))


def _squared_softness(grey: Plane, content: Mask, variance: float) -> float:
    """After a blur: the energy of the slopes over that of the curvature."""
    grey = cv2.GaussianBlur(grey, (0, 0), variance**0.5)
    derivatives = cv2.Sobel(grey, -1, 1, 0, ksize=1), cv2.Sobel(grey, -1, 0, 1, ksize=1), cv2.Laplacian(grey, -1)
    across, down, curvature = (cv2.norm(each, cv2.NORM_L2SQR, content.view(np.uint8)) for each in derivatives)
    return (across + down) / 4 / (curvature + 1e-12)
