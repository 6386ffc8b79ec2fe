"""A 3D Gaussian splat, stored as 3DGS stores it."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from math import isqrt

import torch
from jaxtyping import Float
from torch import Tensor

SH_DC = 0.28209479177387814
"""The constant spherical harmonic: colour = 0.5 + SH_DC · sh_dc + the view-dependent terms."""


@dataclass(frozen=True, eq=False)
class Gaussians:
    means: Float[Tensor, "n 3"]
    log_scales: Float[Tensor, "n 3"]
    quaternions: Float[Tensor, "n 4"]
    """(w, x, y, z), normalised on use."""
    opacity_logits: Float[Tensor, " n"]
    sh_dc: Float[Tensor, "n 3"]
    sh_rest: Float[Tensor, "n bands 3"]
    """0, 3, 8 or 15 coefficients for each colour."""

    def __len__(self) -> int:
        return len(self.means)

    @property
    def sh_degree(self) -> int:
        return isqrt(self.sh_rest.shape[1] + 1) - 1

    def tensors(self) -> dict[str, Tensor]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def map(self, function: Callable[[Tensor], Tensor]) -> "Gaussians":
        return Gaussians(*(function(tensor) for tensor in self.tensors().values()))

    @staticmethod
    def join(*parts: "Gaussians") -> "Gaussians":
        return Gaussians(*map(torch.cat, zip(*(part.tensors().values() for part in parts), strict=True)))
