"""Precise matches, which the dense stereo finds and camera recovery adjusts to."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

BEST_PRECISION = 0.1
"""Of a patch's position, in pixels. No lens follows its model more closely."""


@dataclass(frozen=True)
class Patches:
    """Points of one view, and where other views see them."""

    pixels: Float[np.ndarray, "points 2"]
    depths: Float[np.ndarray, " points"]
    point: Int[np.ndarray, " matches"]
    view: Int[np.ndarray, " matches"]
    positions: Float[np.ndarray, "matches 2"]
    whitening: Float[np.ndarray, "matches 2 2"]
    """Turns an error in a position into standard deviations: an edge is precise across itself and not along."""
