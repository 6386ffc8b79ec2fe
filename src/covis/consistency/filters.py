"""Differentiable image filters."""

import math

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

Planes = Float[Tensor, "channels height width"]


def blur(planes: Planes, sigma: float) -> Planes:
    """Gaussian, with the edges repeated."""
    radius = math.ceil(3 * sigma)
    taps = torch.softmax(-(torch.arange(-radius, radius + 1).to(planes) ** 2) / (2 * sigma**2), dim=0)
    for axis, padding in ((1, (0, 0, radius, radius)), (2, (radius, radius, 0, 0))):
        size, padded = planes.shape[axis], F.pad(planes, padding, mode="replicate")
        planes = padded.narrow(axis, 0, size) * taps[0]
        for tap in range(1, len(taps)):
            planes = planes.addcmul_(padded.narrow(axis, tap, size), taps[tap])
    return planes


def resize(planes: Planes, size: tuple[int, ...]) -> Planes:
    return planes if planes.shape[1:] == size else F.interpolate(planes[None], size, mode="bilinear")[0]


def read_at(planes: Planes, places: Float[Tensor, "rows columns 2"]) -> Planes:
    """Bilinearly, at (x, y) given as shares of the width and height."""
    return F.grid_sample(planes[None], 2 * places[None] - 1, padding_mode="border", align_corners=False)[0]


def pool(planes: Planes, cell: int) -> Planes:
    return F.avg_pool2d(planes, cell, ceil_mode=True)


def unpool(planes: Planes, cell: int, size: tuple[int, ...]) -> Planes:
    return resize(planes, (planes.shape[1] * cell, planes.shape[2] * cell))[:, : size[0], : size[1]]
