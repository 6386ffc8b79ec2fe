"""Depth should change little where colour does."""

from dataclasses import dataclass
from functools import cache

from torch import Tensor

from covis.geometry.frame import Frame
from covis.geometry.gaussians import Gaussians
from covis.splatting.recipe import Loss, Step
from covis.splatting.training_data import TrainingData

_EDGE = 0.05
_EVERY = 4  # On every step it would cost a fifth of the time.


@dataclass(frozen=True)
class DepthSmoothness:
    weight: float

    def __call__(self, data: TrainingData, start: Gaussians) -> Loss:
        scale = data.median_depth

        @cache
        def links(frame: Frame) -> list[Tensor]:
            changes = (frame.image.diff(dim=axis).abs().mean(0) for axis in (1, 2))
            return [(change / -_EDGE).exp() * self.weight * _EVERY / change.numel() for change in changes]

        def loss(step: Step) -> Tensor | float:
            if step.number % _EVERY:
                return 0.0
            drawn = step.renderings[0]
            inverse_depth = drawn.alpha / (drawn.depth / scale + 1e-3)
            down, across = links(step.view.frame)
            return (
                inverse_depth.diff(dim=0).abs().flatten() @ down.flatten()
                + inverse_depth.diff(dim=1).abs().flatten() @ across.flatten()
            )

        return loss
