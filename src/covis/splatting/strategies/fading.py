"""Opacity decay (Han et al. 2024): what the images do not hold up fades, and is removed."""

from dataclasses import dataclass

from covis.geometry.camera import inside
from covis.splatting.confirmation import by_confirmation
from covis.splatting.recipe import Step, Strategy

_EVERY = 5  # Steps whose decay is applied at once, to save time.
_PRUNING = 50


@dataclass(frozen=True)
class Fading(Strategy):
    factor: float
    """For each step."""
    faint: float
    confirmed: float = 1.0
    """The share of the decay that the Gaussians on a measured surface get."""

    def after_backward(self, step: Step) -> None:
        # Only where seen: nothing would hold up the guesses past the frames' edges.
        for model, drawn in () if step.number % _EVERY else zip(step.models, step.renderings, strict=True):
            model.statistics[f"seen for {self}"] = drawn.visible & inside(drawn.screen, *drawn.alpha.shape)

    def after_update(self, step: Step) -> None:
        for model in () if step.number % _EVERY else step.models:
            logits, seen = model.gaussians.opacity_logits, model.statistics.pop(f"seen for {self}")
            decay = logits.clamp(max=30).exp_().add_(1).mul_(self.factor**-_EVERY - 1).log1p_().mul_(seen)
            logits -= decay * by_confirmation(step, model, self.confirmed, 1)
            if step.number % _PRUNING == _PRUNING // 2:
                model.edit(model.gaussians.opacity_logits.sigmoid() > self.faint)
