"""A limit on size: with few views, large Gaussians become fog in new views, and they are slow to draw."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from covis.runtime.device import upload
from covis.splatting.confirmation import by_confirmation
from covis.splatting.recipe import Step, Strategy

_EVERY = 10


@dataclass(frozen=True)
class SizeLimit(Strategy):
    pixels: float
    """The largest deviation, as seen from the nearest training camera."""
    least: float = 0.0
    """And the smallest."""
    confirmed: float = 1.0
    """The smallest is multiplied by this on a measured surface."""

    def after_update(self, step: Step) -> None:
        if step.number % _EVERY == 0 or step.number == step.total:
            data, device = step.data, step.view.frame.pixels.device
            positions = upload(np.array([camera.position for camera in data.cameras], np.float32), device)
            centre, log_angle = positions.mean(0), math.log(data.pixel_size / data.median_depth)
            for model in step.models:
                offsets, cameras = model.gaussians.means.T - centre[:, None], positions - centre
                nearest = torch.addmm(cameras.square().sum(1, keepdim=True), cameras, offsets, alpha=-2).amin(0)
                pixel = (nearest + offsets.square().sum(0)).clamp_(min=1e-30).log_().mul_(0.5).add_(log_angle)
                least = math.log(self.least or 1e-9) + by_confirmation(step, model, math.log(self.confirmed), 0)
                model.gaussians.log_scales.T.clamp_(pixel + least, pixel + math.log(self.pixels))
