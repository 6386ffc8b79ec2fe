"""Is one method really better than another? Inputs differ far more than methods do, so they are compared on each."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import permutation_test

SIGNIFICANT = 0.05
MIN_TESTED_INPUTS = 6
"""With fewer, not even winning on every input is significant."""
_RESAMPLES = 9999


@dataclass(frozen=True)
class PairedTest:
    better: str
    worse: str
    """By their mean scores."""
    inputs: int
    wins: int
    """The inputs on which the first is better."""
    p_value: float
    """Two-sided, from flipping the signs of the differences: all ways up to 13 inputs, and seeded draws beyond."""

    @property
    def is_tie(self) -> bool:
        return self.p_value >= SIGNIFICANT

    @staticmethod
    def of(better: str, worse: str, leads: Sequence[float]) -> "PairedTest":
        """`leads` says by how much the first is better on each input."""
        p_value = 1.0
        if len(leads) > 1:
            settings = {"permutation_type": "samples", "n_resamples": _RESAMPLES, "batch": 500, "rng": 0}
            p_value = float(permutation_test([leads], np.mean, vectorized=True, **settings).pvalue)
        return PairedTest(better, worse, len(leads), sum(lead > 0 for lead in leads), p_value)
