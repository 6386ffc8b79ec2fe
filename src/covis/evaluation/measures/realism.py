"""How far generated footage is from real footage: FID, KID, FVD and FD-DINOv2. Lower is closer."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from covis.evaluation.measures.interface import Measure, Quality, Sampler
from covis.quality.distributions import KERNEL_SUBSET, Moments, Samples, frechet_distance, kernel_distance
from covis.quality.embedders import DINOV2, I3D, INCEPTION, Embedder

DistanceFrom = Callable[[Samples], Callable[[Samples], float]]


class Realism(Measure):
    needs_real = True

    def __init__(self, title: str, embedder: Embedder, distance_from: DistanceFrom, enough: int, digits: int) -> None:
        self.title, self.enough, self.digits, self.version = title, enough, digits, embedder.version
        self.unit = f"clips of {embedder.clip_length} frames" if embedder.clip_length else "frames"
        self._embedder, self._distance_from = embedder, distance_from

    @property
    def key(self) -> str:
        return self._embedder.name

    def sampler(self, weights: Path | None, device: torch.device) -> Sampler:
        network = self._embedder.load(weights).to(device)
        return lambda scene: self._embedder.samples(network, scene.read(), device)

    def against(self, real: Samples) -> Callable[[Samples], Quality]:
        distance = self._distance_from(real) if len(real) > 1 else None

        def measure(samples: Samples) -> Quality:
            value = distance(samples) if distance and len(samples) > 1 else None
            return Quality(value, len(samples), len(real), min(len(samples), len(real)) < self.enough)

        return measure


def _frechet_from(real: Samples, correction: int = 1) -> Callable[[Samples], float]:
    moments = Moments.of(real, correction)
    return lambda samples: frechet_distance(moments, Moments.of(samples, correction))


# A Fréchet distance needs twice as many samples as features: the covariance is singular up to once, and noisy beyond.
FID = Realism("FID", INCEPTION, _frechet_from, 2 * 2048, 2)
KID = Realism("KID", INCEPTION, lambda real: partial(kernel_distance, real), KERNEL_SUBSET, 4)
FVD = Realism("FVD", I3D, partial(_frechet_from, correction=0), 2 * 400, 1)
FD_DINOV2 = Realism("FD-DINOv2-S", DINOV2, _frechet_from, 2 * 384, 1)
