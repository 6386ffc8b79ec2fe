"""The Middlebury motorcycle pair (Scharstein et al. 2014) that scikit-image ships."""

from dataclasses import replace

import numpy as np
import skimage.data

from covis.geometry.arrays import RgbImage
from covis.geometry.camera import Camera
from covis.geometry.frame import as_frame
from covis.geometry.view import View

# The calibration that scikit-image documents for its copy, in pixels and metres.
BASELINE = 0.193001
_FOCAL, _CENTRE, _CENTRE_SHIFT = 994.978, (311.193 + 0.5, 254.877 + 0.5), 31.086


def motorcycle_photos() -> tuple[RgbImage, RgbImage, RgbImage]:
    """The left photo, the right one, and the right one with a cat pasted in."""
    left, right, _ = skimage.data.stereo_motorcycle()
    tampered = right.copy()
    tampered[170:290, 330:470] = skimage.data.chelsea()[40:280:2, 100:380:2]
    return left, right, tampered


def motorcycle_views() -> list[View]:
    left, right, _ = motorcycle_photos()
    first = Camera(left.shape[1], left.shape[0], _FOCAL, _FOCAL, *_CENTRE)
    second = replace(first, cx=first.cx + _CENTRE_SHIFT).placed(np.eye(3), np.array([BASELINE, 0, 0]))
    return [View(as_frame("left.png", left), first), View(as_frame("right.png", right), second)]
