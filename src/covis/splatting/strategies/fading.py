"""Opacity decay (Han et al. 2024): what the images do not hold up fades, and is removed."""

from dataclasses import dataclass

from covis.geometry.camera import inside
from covis.splatting.recipe import PERIOD, Step, Strategy


@dataclass(frozen=True)
class Fading(Strategy):
    factor: float
    faint: float

    def after_backward(self, step: Step) -> None:
        # Only where seen: nothing would hold up the guesses past the frames' edges.
        for model, drawn in zip(step.models, step.renderings, strict=True):
            model.statistics[f"seen for {self}"] = drawn.visible & inside(drawn.screen, *drawn.alpha.shape)

    def after_update(self, step: Step) -> None:
        for model in step.models:
            logits, seen = model.gaussians.opacity_logits, model.statistics.pop(f"seen for {self}")
            logits -= logits.clamp(max=30).exp_().add_(1).mul_(1 / self.factor - 1).log1p_().mul_(seen)
            if step.number % PERIOD == PERIOD // 4:
                model.edit(model.gaussians.opacity_logits.sigmoid() > self.faint)
