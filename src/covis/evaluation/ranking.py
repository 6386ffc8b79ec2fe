"""Methods summed up over their sequences, and ranked."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, astuple, dataclass, field, replace
from itertools import combinations, zip_longest
from statistics import fmean, median
from typing import Any

import numpy as np

from covis.consistency.results import FORMAT, CameraErrors, Header, PairScore, SequenceScore, Summary
from covis.evaluation.measures.interface import Quality
from covis.evaluation.paired import MIN_TESTED_INPUTS, PairedTest
from covis.evaluation.sed import Epipolar

MIN_INTERVAL_SEQUENCES = 5
_RESAMPLES = 10_000


@dataclass(frozen=True)
class MethodScore(Summary):
    """Sequences weigh the same: the scores are means over those that have one, and the motion, the parallax and
    the travel are their medians."""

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
    failures: int = 0
    """The sequences that count as 1: missing, broken, blank, or doing less than was asked."""
    revisit_score: float | None = None
    colour_drift: float | None = None
    """Both are means over the sequences that come back to an earlier view. A replaced scene scores 1."""

    @staticmethod
    def over(name: str, sequences: list[SequenceScore], header: Header) -> "MethodScore":
        pairs = [pair for sequence in sequences for pair in sequence.pairs]
        pooled = Summary.of(name, pairs, header)
        scores = [s.score for s in sequences if s.score is not None]
        if pooled.score is None and len(scores) < len(sequences):
            scores = []
        returns = [s.revisits for s in sequences if s.revisits]
        cameras = [astuple(s.camera) for s in sequences if s.camera]
        lost = header.unmatched_score
        again = (_mean(lost if r.score is None else r.score for r in revisits) for revisits in returns)
        matched = [s.matched_score for s in sequences if s.matched_score is not None]
        return MethodScore(
            name,
            fmean(scores) if scores else None,
            fmean(matched) if scores and matched else None,
            pooled.unmatched,
            pooled.static,
            _median(s.motion for s in sequences),
            bootstrap_interval(scores),
            len(pairs),
            sequences,
            [_moved_mean(position, header) for position in zip_longest(*(s.curve for s in sequences))],
            failures=sum(s.failure is not None for s in sequences),
            revisit_score=_mean(again),
            colour_drift=_mean(fmean(r.colour_drift for r in revisits) for revisits in returns),
            parallax=_median(s.parallax for s in sequences),
            travel=_median(s.travel for s in sequences),
            camera=CameraErrors(*np.mean(cameras, axis=0).tolist()) if cameras else None,
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            **vars(self),
            "unmatched_share": self.unmatched / self.pairs,
            "static_share": self.static / self.pairs,
            "sequences": [
                {key: value for key, value in s.to_dict().items() if key not in ("pairs", "frames", "outliers")}
                for s in self.sequences
            ],
            "camera": self.camera and asdict(self.camera),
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
    """The names of those that all the methods are compared on."""
    failed: list[Failure]
    notes: list[str]
    """What to know before trusting the table."""
    tests: list[PairedTest] = field(default_factory=list)
    """Of each method against each one below it."""

    @property
    def pairing(self) -> str:
        return "motion" if any(s.pairing == "motion" for m in self.methods for s in m.sequences) else "neighbours"

    @property
    def is_tested(self) -> bool:
        """Whether there are enough inputs to tell a tie from a lead."""
        return any(test.inputs >= MIN_TESTED_INPUTS for test in self.tests)

    def rank(self, method: MethodScore) -> int:
        """One more than the number of methods that are significantly better."""
        return 1 + sum(test.worse == method.name and not test.is_tie for test in self.tests)

    @property
    def rows(self) -> list[MethodScore]:
        return [*self.methods, self.real] if self.real else self.methods

    def to_dict(self) -> dict[str, Any]:
        """The document that `covis compare --json` prints."""
        return {
            "format": FORMAT,
            **asdict(self.header),
            "pairing": self.pairing,
            "gap": self.gap,
            "methods": [method.to_dict() for method in self.methods],
            "real": self.real and self.real.to_dict(),
            "sequences": self.sequences,
            "failed": [asdict(failure) for failure in self.failed],
            "tests": [asdict(test) | {"tie": test.is_tie} for test in self.tests],
            "notes": self.notes,
        }


def ranked(methods: Sequence[MethodScore], header: Header) -> list[MethodScore]:
    return sorted(methods, key=lambda method: np.inf if method.score is None else header.badness(method.score))


def paired_tests(methods: Sequence[MethodScore], header: Header) -> list[PairedTest]:
    """For ranked methods, on the inputs where both have a score."""
    tests = []
    for first, second in combinations((method for method in methods if method.score is not None), 2):
        scores = ((a.score, b.score) for a, b in zip(first.sequences, second.sequences, strict=True))
        leads = [header.badness(b - a) for a, b in scores if a is not None and b is not None]
        tests.append(PairedTest.of(first.name, second.name, leads))
    return tests


def bootstrap_interval(scores: Sequence[float]) -> tuple[float, float] | None:
    """Percentiles of the means of seeded resamples."""
    if len(scores) < MIN_INTERVAL_SEQUENCES:
        return None
    values, random = np.sort(scores), np.random.default_rng(0)
    means = [random.choice(values, (100, len(values))).mean(1) for _ in range(_RESAMPLES // 100)]
    low, high = np.percentile(means, [2.5, 97.5]).tolist()
    return low, high


def _moved_mean(pairs: Sequence[PairScore | None], header: Header) -> float | None:
    moved = [replace(pair, weight=None) for pair in pairs if pair and pair.status != "static"]
    return Summary.of("", moved, header).score


def _mean(values: Iterable[float | None]) -> float | None:
    return fmean(known) if (known := [value for value in values if value is not None]) else None


def _median(values: Iterable[float | None]) -> float | None:
    return median(known) if (known := [value for value in values if value is not None]) else None
