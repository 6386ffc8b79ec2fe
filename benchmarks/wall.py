"""A splat of any size, and a camera for it, to time the rasteriser with."""

import math

import numpy as np
import torch

import covis
from covis.splatting.init.points import round_gaussians


def camera(width: int, height: int) -> covis.Camera:
    return covis.Camera(width, height, width, width, width / 2, height / 2)


def scene(count: int) -> covis.Gaussians:
    """A rough wall that fills the frame. As in real scenes, more Gaussians are smaller: about 50 cover each pixel."""
    random = np.random.default_rng(0)
    points = random.uniform([-2, -1.5, 3.5], [2, 1.5, 4.5], (count, 3))
    sizes = 3.5 / math.sqrt(count) * np.exp(random.normal(0, 0.4, count))
    plain = round_gaussians(points, random.random((count, 3)), sizes, opacity=0.3)
    return covis.Gaussians(**{**plain.tensors(), "sh_rest": 0.05 * torch.ones(count, 3, 3)})
