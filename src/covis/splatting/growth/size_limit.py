"""A limit on size: with few views, large Gaussians become fog in new views, and they are slow to draw."""

import math
from dataclasses import dataclass

import torch

from covis.splatting.evidence import Evidence
from covis.splatting.recipe import Growth, Step

_EVERY = 10


@dataclass(frozen=True)
class SizeLimit:
    pixels: float
    """The largest deviation, as seen from the nearest training camera."""

    def __call__(self, evidence: Evidence) -> Growth:
        return _Limiter(self.pixels * evidence.pixel_size / evidence.median_depth, evidence)


class _Limiter(Growth):
    def __init__(self, angle: float, evidence: Evidence) -> None:
        self._log_angle = math.log(angle)
        self._positions = torch.stack([torch.from_numpy(camera.position).float() for camera in evidence.cameras])

    def after_update(self, step: Step) -> None:
        if step.number % _EVERY == 0:
            positions = self._positions.to(step.view.frame.pixels.device)
            centre = positions.mean(0)
            for field in step.fields:
                distances = torch.cdist(field.gaussians.means - centre, positions - centre).amin(1, keepdim=True)
                field.gaussians.log_scales.clamp_(max=distances.clamp(min=1e-30).log() + self._log_angle)
