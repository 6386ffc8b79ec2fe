"""How far generated footage is from real footage: FID, KID, FVD and FD-DINOv2. Lower is closer."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from covis.quality.distributions import KERNEL_SUBSET, Moments, Samples, frechet_distance, kernel_distance
from covis.quality.embedders import DINOV2, I3D, INCEPTION, Embedder
from covis.runtime.errors import CovisError

FromReal = Callable[[Samples], float]


@dataclass(frozen=True)
class Realism:
    value: float | None
    """None with fewer than two samples on either side."""
    samples: int
    real_samples: int
    too_few: bool
    """Whether either sample is too small for the value to be trusted."""


@dataclass(frozen=True)
class Measure:
    title: str
    embedder: Embedder
    distance_from: Callable[[Samples], FromReal]
    enough: int
    """For a Fréchet distance, twice the features' width: the covariance is singular up to once, and noisy beyond."""
    digits: int

    def against(self, real: Samples) -> Callable[[Samples], Realism]:
        distance = self.distance_from(real) if len(real) > 1 else None

        def measure(samples: Samples) -> Realism:
            value = distance(samples) if distance and len(samples) > 1 else None
            return Realism(value, len(samples), len(real), min(len(samples), len(real)) < self.enough)

        return measure


def _frechet_from(real: Samples, correction: int = 1) -> FromReal:
    moments = Moments.of(real, correction)
    return lambda samples: frechet_distance(moments, Moments.of(samples, correction))


MEASURES = {
    "fid": Measure("FID", INCEPTION, _frechet_from, 2 * 2048, 2),
    "kid": Measure("KID", INCEPTION, lambda real: partial(kernel_distance, real), KERNEL_SUBSET, 4),
    "fvd": Measure("FVD", I3D, partial(_frechet_from, correction=0), 2 * 400, 1),
    "fd-dinov2": Measure("FD-DINOv2-S", DINOV2, _frechet_from, 2 * 384, 1),
}


def choose_measures(names: Iterable[str]) -> dict[str, Measure]:
    wanted = {names} if isinstance(names, str) else set(names)
    if unknown := sorted(wanted - set(MEASURES)):
        raise CovisError(f"unknown quality measure: {unknown[0]!r}. Choose from {', '.join(MEASURES)}")
    return {name: measure for name, measure in MEASURES.items() if name in wanted}
