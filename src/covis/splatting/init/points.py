"""Round Gaussians from points and from depth maps."""

import math

import numpy as np
import torch
from jaxtyping import Bool, Float

from covis.geometry.camera import Camera, pixel_centres
from covis.geometry.gaussians import SH_DC, Gaussians


def round_gaussians(
    points: Float[np.ndarray, "n 3"], colours: Float[np.ndarray, "n 3"], sizes: Float[np.ndarray, " n"], opacity: float
) -> Gaussians:
    count = len(points)
    return Gaussians(
        torch.tensor(points, dtype=torch.float32),
        torch.tensor(np.log(sizes), dtype=torch.float32)[:, None].repeat(1, 3),
        torch.tensor([1.0, 0, 0, 0]).repeat(count, 1),
        torch.full((count,), math.log(opacity / (1 - opacity))),
        torch.tensor((colours - 0.5) / SH_DC, dtype=torch.float32),
        torch.zeros(count, 0, 3),
    )


def lift(
    camera: Camera,
    depth: Float[np.ndarray, "height width"],
    image: Float[np.ndarray, "height width 3"],
    chosen: Bool[np.ndarray, "height width"],
    size: float,
    opacity: float,
) -> Gaussians:
    """One Gaussian for each chosen pixel, with a deviation of `size` pixels."""
    points = camera.unproject(pixel_centres(*depth.shape)[chosen], depth[chosen])
    return round_gaussians(points, image[chosen], size * depth[chosen] / camera.fx, opacity)
