"""The one scale that a report draws its scores on, and what they are for real footage."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from covis.consistency.method import Method
from covis.consistency.results import Header
from covis.options import MethodOptions

REAL_FOOTAGE = 0.01, 0.045
"""What real video of a still scene scores with the default options. docs/benchmarks.md has the clips."""
WIDE_STEPS = 0.08
"""Real footage with wide steps, or with objects close by, scores up to this."""
_LOWEST, _TICKS = 0.002, (0.003, 0.01, 0.03, 0.1, 0.3, 1)


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    is_default: bool
    """The default options have a fixed log scale. Others have a linear one that fits their scores."""

    @staticmethod
    def of(header: Header, scores: Iterable[float | None]) -> "Scale":
        if is_default(header):
            return Scale(_LOWEST, 1, True)
        known = [0, *(score for score in scores if score is not None and np.isfinite(score))]
        return Scale(min(known), max(*known, 1e-3), False)

    def percent(self, score: float) -> float:
        values = np.array([self.low, np.clip(score, self.low, self.high), self.high])
        low, value, high = np.log(values) if self.is_default else values
        return round(float(100 * (value - low) / (high - low)), 1)

    @property
    def ticks(self) -> list[tuple[str, float]]:
        values = _TICKS if self.is_default else np.linspace(self.low, self.high, 4).tolist()
        return [(f"{value:.2g}", self.percent(value)) for value in values]

    @property
    def band(self) -> tuple[float, float, float] | None:
        """Where real footage starts and ends, and where it ends with wide steps."""
        low, high = REAL_FOOTAGE
        return (self.percent(low), self.percent(high), self.percent(WIDE_STEPS)) if self.is_default else None

    def words(self, score: float | None) -> str:
        if score is None or not self.is_default:
            return ""
        if score <= REAL_FOOTAGE[1]:
            return "as consistent as real video"
        return "worse than most real video" if score <= WIDE_STEPS else "worse than real footage"


def is_default(header: Header) -> bool:
    usual = Method(MethodOptions.preset).resolved()
    found = header.preset, header.size, header.features, header.distance
    return found == (usual.preset, MethodOptions.size, usual.features, usual.distance)
