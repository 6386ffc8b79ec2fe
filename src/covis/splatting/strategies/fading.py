"""Opacity decay (Han et al. 2024): what the images do not hold up fades, and is removed."""

from dataclasses import dataclass

from covis.geometry.camera import inside
from covis.splatting.recipe import PERIOD, Step, Strategy
from covis.splatting.training_data import TrainingData


@dataclass(frozen=True)
class Fading(Strategy):
    factor: float
    faint: float

    def __call__(self, data: TrainingData) -> Strategy:
        return self

    def after_update(self, step: Step) -> None:
        for model, drawn in zip(step.models, step.renderings, strict=True):
            # Only where seen: nothing would hold up the guesses past the frames' edges.
            seen = drawn.visible & inside(drawn.screen, *drawn.alpha.shape)
            logits = model.gaussians.opacity_logits
            logits -= logits.clamp(max=30).exp_().add_(1).mul_(1 / self.factor - 1).log1p_().mul_(seen)
            if step.number % PERIOD == PERIOD // 4:  # Not while other strategies gather statistics.
                model.edit(model.gaussians.opacity_logits.sigmoid() > self.faint)
