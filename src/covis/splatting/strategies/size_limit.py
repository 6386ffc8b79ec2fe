"""A limit on size: with few views, large Gaussians become fog in new views, and they are slow to draw."""

import math
from dataclasses import dataclass

import torch

from covis.runtime.device import upload
from covis.splatting.recipe import Step, Strategy
from covis.splatting.training_data import TrainingData

_EVERY = 10


@dataclass(frozen=True)
class SizeLimit:
    pixels: float
    """The largest deviation, as seen from the nearest training camera."""

    def __call__(self, data: TrainingData) -> Strategy:
        return _Limiter(self.pixels * data.pixel_size / data.median_depth, data)


class _Limiter(Strategy):
    def __init__(self, angle: float, data: TrainingData) -> None:
        self._log_angle = math.log(angle)
        self._positions = torch.stack([torch.from_numpy(camera.position).float() for camera in data.cameras])

    def after_update(self, step: Step) -> None:
        if step.number % _EVERY == 0:
            positions = upload(self._positions, step.view.frame.pixels.device)
            centre = positions.mean(0)
            for model in step.models:
                distances = torch.cdist(model.gaussians.means - centre, positions - centre).amin(1, keepdim=True)
                model.gaussians.log_scales.clamp_(max=distances.clamp(min=1e-30).log() + self._log_angle)
