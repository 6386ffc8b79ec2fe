"""CoR-GS: a Gaussian with no counterpart in the other field is removed."""

from dataclasses import dataclass

import torch
from scipy.spatial import KDTree

from covis.splatting.evidence import Evidence
from covis.splatting.recipe import Growth, Step

_EVERY = 500


@dataclass(frozen=True)
class CoPruning:
    distance: float
    """In scene extents."""
    begins: float

    def __call__(self, evidence: Evidence) -> Growth:
        return _CoPruner(self.distance * evidence.extent, self.begins)


@dataclass(frozen=True)
class _CoPruner(Growth):
    distance: float
    begins: float

    def after_update(self, step: Step) -> None:
        if step.share >= self.begins and step.number % _EVERY == 0:
            centres = [field.gaussians.means.detach().cpu().numpy() for field in step.fields]
            for field, own, other in zip(step.fields, centres, centres[::-1], strict=True):
                field.edit(torch.from_numpy(KDTree(other).query(own, workers=-1)[0] <= self.distance))
