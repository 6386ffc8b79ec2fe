"""A limit on size: with few views, large Gaussians become fog in new views, and they are slow to draw."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from covis.runtime.device import upload
from covis.splatting.recipe import Step, Strategy

_EVERY = 10


@dataclass(frozen=True)
class SizeLimit(Strategy):
    pixels: float
    """The largest deviation, as seen from the nearest training camera."""

    def after_update(self, step: Step) -> None:
        if step.number % _EVERY == 0:
            data, device = step.data, step.view.frame.pixels.device
            positions = upload(np.array([camera.position for camera in data.cameras], np.float32), device)
            centre, log_angle = positions.mean(0), math.log(self.pixels * data.pixel_size / data.median_depth)
            for model in step.models:
                distances = torch.cdist(model.gaussians.means - centre, positions - centre).amin(1, keepdim=True)
                model.gaussians.log_scales.clamp_(max=distances.clamp(min=1e-30).log() + log_angle)
