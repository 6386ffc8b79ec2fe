"""A 3D Gaussian splat, stored as 3DGS stores it."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from math import isqrt

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

SH_DC = 0.28209479177387814
"""The constant spherical harmonic: colour = 0.5 + SH_DC · sh_dc + the view-dependent terms."""
SH_BANDS = 0, 3, 8, 15
"""The number of view-dependent coefficients, by degree."""
_SAMPLE = 20_000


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

    def by_column(self) -> "Gaussians":
        """The same values, with each column contiguous in memory, which the CPU's rasteriser reads fastest."""
        return self.map(lambda tensor: tensor.movedim(0, -1).contiguous().movedim(-1, 0))

    @staticmethod
    def join(*parts: "Gaussians") -> "Gaussians":
        return Gaussians(*map(torch.cat, zip(*(part.tensors().values() for part in parts), strict=True)))

    @staticmethod
    def from_arrays(*arrays: np.ndarray) -> "Gaussians":
        return Gaussians(*(torch.from_numpy(np.array(array, np.float32, order="C")) for array in arrays))

    def arrays(self) -> list[np.ndarray]:
        """The fields in order, in float32, with unit quaternions."""
        plain = self.map(lambda tensor: tensor.detach().to("cpu", torch.float32))
        unit = replace(plain, quaternions=F.normalize(plain.quaternions, dim=1))
        return [tensor.numpy() for tensor in unit.tensors().values()]

    def solid_sample(self) -> tuple[Float[np.ndarray, "some 3"], Float[np.ndarray, " some"]]:
        """The centres and sizes of some of them, without the faintest quarter."""
        some = self.map(lambda tensor: tensor[:: len(self) // _SAMPLE + 1].double())
        solid = some.opacity_logits >= some.opacity_logits.quantile(0.25, interpolation="lower")
        return some.means[solid].numpy(), some.log_scales[solid].amax(1).exp().numpy()

    def without_padding(self) -> "Gaussians":
        """Without the highest degrees of SH, where they are all zero."""
        bands = next(bands for bands in SH_BANDS if not self.sh_rest[:, bands:].any())
        return replace(self, sh_rest=self.sh_rest[:, :bands].contiguous())

    def scaled(self, factors: float | Float[Tensor, "n 1"]) -> "Gaussians":
        """Enlarged about the origin."""
        return replace(self, means=self.means * factors, log_scales=self.log_scales + torch.as_tensor(factors).log())

    def pulled_within(self, radius: float) -> "Gaussians":
        """Far Gaussians come closer and shrink, so that they look the same from near the origin."""
        return self.scaled((radius / self.means.norm(dim=1, keepdim=True)).clamp(max=1))
