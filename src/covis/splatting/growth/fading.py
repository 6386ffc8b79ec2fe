"""Opacity decay (Han et al. 2024): what the images do not hold up fades, and is removed."""

from dataclasses import dataclass

import numpy as np

from covis.geometry.camera import inside
from covis.splatting.evidence import Evidence
from covis.splatting.recipe import Growth, Step

_PRUNE_EVERY = 100


@dataclass(frozen=True)
class Fading(Growth):
    factor: float
    faint: float

    def __call__(self, evidence: Evidence) -> Growth:
        return self

    def after_update(self, step: Step) -> None:
        for field, drawn in zip(step.fields, step.renderings, strict=True):
            # Only where seen: nothing would hold up the guesses past the frames' edges.
            seen = drawn.visible.numpy() & inside(drawn.screen.numpy(), *drawn.alpha.shape)
            logits = field.gaussians.opacity_logits.numpy()
            logits -= seen * np.log1p((1 + np.exp(logits.clip(max=30))) * np.float32(1 / self.factor - 1))
            if step.number % _PRUNE_EVERY == 0:
                field.edit(field.gaussians.opacity_logits.sigmoid() > self.faint)
