"""CoR-GS: a Gaussian with no counterpart in the other model is removed."""

from dataclasses import dataclass

import torch
from scipy.spatial import KDTree

from covis.splatting.recipe import Step, Strategy

_EVERY = 500


@dataclass(frozen=True)
class CoPruning(Strategy):
    distance: float
    """In scene extents."""
    begins: float

    def after_update(self, step: Step) -> None:
        if step.share >= self.begins and step.number % _EVERY == 0:
            centres = [model.gaussians.means.detach().cpu().numpy() for model in step.models]
            for model, own, other in zip(step.models, centres, centres[::-1], strict=True):
                gaps = KDTree(other).query(own, workers=-1)[0]
                model.edit(torch.from_numpy(gaps <= self.distance * step.data.extent))
