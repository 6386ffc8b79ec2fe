"""Distances between two sets of features: Fréchet's, as in FID and FVD, and the kernel distance of KID."""

from dataclasses import dataclass
from statistics import fmean

import torch
from jaxtyping import Float
from torch import Tensor

Samples = Float[Tensor, "samples width"]
KERNEL_SUBSET = 1000
_SUBSETS = 100
_BLOCK = 16_384


@dataclass(frozen=True)
class Moments:
    mean: Float[Tensor, " width"]
    root: Float[Tensor, "rank width"]
    """The covariance is rootᵀ·root."""

    @staticmethod
    def of(samples: Samples, correction: int = 1) -> "Moments":
        """The covariance divides by the number of samples less `correction`."""
        blocks = samples.split(_BLOCK)
        mean = torch.stack([block.double().sum(0) for block in blocks]).sum(0) / len(samples)
        root = mean.new_empty(0, len(mean))
        for block in blocks:
            root = torch.linalg.qr(torch.cat([root, block - mean]), mode="r").R
        return Moments(mean, root / (len(samples) - correction) ** 0.5)


def frechet_distance(first: Moments, second: Moments) -> float:
    # tr √(Σ₁Σ₂) is the nuclear norm of R₁R₂ᵀ. Unlike a matrix square root, that is exact for singular covariances.
    shared = torch.linalg.svdvals(first.root @ second.root.T).sum()
    spread = first.root.square().sum() + second.root.square().sum() - 2 * shared
    return ((first.mean - second.mean).square().sum() + spread).clamp(min=0).item()


def kernel_distance(first: Samples, second: Samples) -> float:
    """The unbiased squared MMD with a cubic kernel, averaged over seeded subsets. It can be negative."""
    size, random = min(KERNEL_SUBSET, len(first), len(second)), torch.Generator().manual_seed(0)

    def subset(samples: Samples) -> Samples:
        return samples[torch.randperm(len(samples), generator=random)[:size]]

    repeats = 1 if size == len(first) == len(second) else _SUBSETS
    return fmean(_discrepancy(subset(first), subset(second)) for _ in range(repeats))


def _discrepancy(x: Samples, y: Samples) -> float:
    xx, yy, xy = (((a @ b.T).double() / a.shape[1] + 1) ** 3 for a, b in ((x, x), (y, y), (x, y)))
    return ((xx.sum() - xx.trace() + yy.sum() - yy.trace()) / (len(x) * (len(x) - 1)) - 2 * xy.mean()).item()
