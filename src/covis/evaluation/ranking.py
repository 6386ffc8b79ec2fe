"""Methods summed up over their sequences, and ranked."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from itertools import zip_longest
from statistics import fmean, median
from typing import Any

import numpy as np

from covis.consistency.results import FORMAT, Header, PairScore, SequenceScore, Summary
from covis.evaluation.measures.interface import Quality
from covis.evaluation.sed import Epipolar

MIN_INTERVAL_SEQUENCES = 5
_RESAMPLES = 10_000


@dataclass(frozen=True)
class MethodScore(Summary):
    """Sequences weigh the same: the scores are means over those that have one, and the motion is their median."""

    interval: tuple[float, float] | None
    """A 95 % bootstrap interval of the score. None with fewer than five scored sequences."""
    pairs: int
    sequences: list[SequenceScore] = field(repr=False)
    curve: list[float | None] = field(repr=False)
    """For each position of a pair, the mean over the sequences."""
    missing: list[str] = field(default_factory=list)
    """The sequences that other methods have and this one lacks."""
    epipolar: Epipolar | None = None
    """None without cameras."""
    quality: dict[str, Quality] = field(default_factory=dict)

    @staticmethod
    def over(name: str, sequences: list[SequenceScore], header: Header) -> "MethodScore":
        pairs = [pair for sequence in sequences for pair in sequence.pairs]
        pooled = Summary.of(name, pairs, header)
        scores = [] if pooled.score is None else [s.score for s in sequences if s.score is not None]
        matched = [s.matched_score for s in sequences if s.matched_score is not None]
        motions = [s.motion for s in sequences if s.motion is not None]
        return MethodScore(
            name,
            fmean(scores) if scores else None,
            fmean(matched) if scores and matched else None,
            pooled.unmatched,
            pooled.static,
            median(motions) if motions else None,
            bootstrap_interval(scores),
            len(pairs),
            sequences,
            [_moved_mean(position, header) for position in zip_longest(*(s.pairs for s in sequences))],
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            **vars(self),
            "unmatched_share": self.unmatched / self.pairs,
            "static_share": self.static / self.pairs,
            "sequences": [{key.name: getattr(s, key.name) for key in fields(Summary)} for s in self.sequences],
            "epipolar": self.epipolar and asdict(self.epipolar),
            "quality": {name: asdict(found) for name, found in self.quality.items()},
        }


@dataclass(frozen=True)
class Failure:
    method: str
    sequence: str
    reason: str


@dataclass(frozen=True)
class CompareResult:
    header: Header
    gap: int
    methods: list[MethodScore]
    """Best first. Those with no score come last."""
    real: MethodScore | None
    """The floor, which is not ranked."""
    sequences: list[str]
    """The names of those that all the methods share, and are compared on."""
    failed: list[Failure]
    notes: list[str]
    """What to know before trusting the table."""

    @property
    def rows(self) -> list[MethodScore]:
        return [*self.methods, self.real] if self.real else self.methods

    def to_dict(self) -> dict[str, Any]:
        """The document that `covis compare --json` prints."""
        return {
            "format": FORMAT,
            **asdict(self.header),
            "gap": self.gap,
            "methods": [method.to_dict() for method in self.methods],
            "real": self.real and self.real.to_dict(),
            "sequences": self.sequences,
            "failed": [asdict(failure) for failure in self.failed],
            "notes": self.notes,
        }


def ranked(methods: Sequence[MethodScore], header: Header) -> list[MethodScore]:
    return sorted(methods, key=lambda method: np.inf if method.score is None else header.badness(method.score))


def bootstrap_interval(scores: Sequence[float]) -> tuple[float, float] | None:
    """Percentiles of the means of seeded resamples."""
    if len(scores) < MIN_INTERVAL_SEQUENCES:
        return None
    values, random = np.sort(scores), np.random.default_rng(0)
    means = [random.choice(values, (100, len(values))).mean(1) for _ in range(_RESAMPLES // 100)]
    low, high = np.percentile(means, [2.5, 97.5]).tolist()
    return low, high


def _moved_mean(pairs: Sequence[PairScore | None], header: Header) -> float | None:
    return Summary.of("", [pair for pair in pairs if pair and pair.status != "static"], header).score
