"""What the projection kernels hand to the blending kernels."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Float32
from torch import Tensor

from covis.geometry.camera import Camera

Screen = Float32[np.ndarray, "n 16"]
"""One cache line for each Gaussian.

A pixel that lies (dx, dy) from the centre (U, V) has the whitened offsets p = P_X·dx + P_Y·dy and q = Q_Y·dy. Its
alpha is MIN_ALPHA · exp((REACH − p² − q²) / 2), so REACH is the squared radius within which it is drawn. Blocks
outside the squared radius EXTENT are skipped. That ellipse's rows are shifted by SHEAR·dy, are SPREAD wide for each
unit of p, and reach furthest right at dy = RIDGE.

The gradient has the same rows. In place of P_X, P_Y, Q_Y and REACH, it holds the sums of the gradient by log alpha
times p², p·q, q² and 1, from which those of the covariance and the opacity follow.
"""
U, V, P_X, P_Y, Q_Y, REACH, RED, GREEN, BLUE, DEPTH, SHEAR, SPREAD, RIDGE, EXTENT = range(14)

Boxes = Float32[np.ndarray, "5 n"]
"""The first column of tiles that each Gaussian touches and how many, the same for rows, and its depth. One that is
not visible touches none."""
LEFT, ACROSS, TOP, DOWN, DISTANCE = range(5)

# gsplat's conventions.
MIN_ALPHA = 1 / 255
MAX_ALPHA = 0.999
MIN_TRANSMITTANCE = 1e-4
SCREEN_BLUR = 0.3

# A block of 4×4 pixels fills the lanes, and a tile's 8×8 blocks are the bits of one integer.
BLOCK, TILE = 4, 32


class Optics(NamedTuple):
    """How Gaussians are seen. The fields are `render`'s arguments."""

    camera: Camera
    near: float | Float[Tensor, ""]
    sh_degree: int
    blur: float = SCREEN_BLUR
    antialiased: bool = False
    cutoff: float = MIN_ALPHA
