"""Scores of pairs and sequences, and the rules that sum them up."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean, median
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from covis.stereo.interface import Status

FORMAT = 1


@dataclass(frozen=True)
class Header:
    """How scores were made. Only scores with equal headers can be compared."""

    preset: str
    preset_version: int
    size: int | None
    backbone: str | None
    features: str | None
    upsampler: str | None
    distance: str
    bfloat16: bool
    higher_is_better: bool
    unmatched_score: float | None
    """What an unmatched pair counts as in a mean, so that failing never improves it. None leaves such pairs out."""

    def badness(self, score: float) -> float:
        return -score if self.higher_is_better else score

    def mean(self, matched_total: float, matched: int, unmatched: int, static: int) -> float | None:
        """None if most pairs are static, or if none counts."""
        counted = 0 if self.unmatched_score is None else unmatched
        if static > matched + unmatched or not matched + counted:
            return None
        return (matched_total + counted * (self.unmatched_score or 0)) / (matched + counted)


@dataclass(frozen=True, eq=False)
class ErrorMap:
    """One direction of a pair, in the pixels of one of its frames at the working size."""

    error: Float[np.ndarray, "height width"]
    """Zero outside the overlap."""
    overlap: Bool[np.ndarray, "height width"]


@dataclass(frozen=True)
class PairScore:
    first: int
    second: int
    """Positions in the sequence, from 0."""
    score: float | None
    """None if unmatched."""
    overlap: float
    """The share of the content that was compared."""
    motion: float | None
    """The median displacement, in working pixels."""
    status: Status
    maps: tuple[ErrorMap, ...] = field(default=(), repr=False, compare=False)
    """If they were asked for: for the first frame and, unless the preset has one direction, the second."""

    @property
    def counted_score(self) -> float:
        """The score, or 1 if unmatched."""
        return 1.0 if self.score is None else self.score

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "maps"}


@dataclass(frozen=True)
class Summary:
    name: str
    score: float | None
    """The mean over the pairs that moved, by the header's rule for unmatched ones."""
    matched_score: float | None
    """The same without the unmatched pairs."""
    unmatched: int
    static: int
    motion: float | None

    @staticmethod
    def of(name: str, pairs: Sequence[PairScore], header: Header) -> "Summary":
        matched = [pair.counted_score for pair in pairs if pair.status == "ok"]
        unmatched, static = (sum(pair.status == status for pair in pairs) for status in ("unmatched", "static"))
        score = header.mean(sum(matched), len(matched), unmatched, static)
        motions = [pair.motion for pair in pairs if pair.motion is not None]
        return Summary(
            name,
            score,
            fmean(matched) if matched and score is not None else None,
            unmatched,
            static,
            median(motions) if motions else None,
        )


@dataclass(frozen=True)
class SequenceScore(Summary):
    pairs: list[PairScore] = field(repr=False)
    frames: list[str] = field(repr=False)
    """The frames' names."""
    outliers: list[str] | None
    """The frames that disagree with the rest. None unless all pairs were scored."""

    @property
    def mostly_static(self) -> bool:
        return 2 * self.static > len(self.pairs)

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "pairs": [pair.to_dict() for pair in self.pairs]}


@dataclass(frozen=True)
class ScoreResult:
    header: Header
    pairing: str
    gap: int
    sequences: list[SequenceScore]

    def to_dict(self) -> dict[str, Any]:
        """The document that `covis score --json` prints."""
        return {
            "format": FORMAT,
            **asdict(self.header),
            "pairing": self.pairing,
            "gap": self.gap,
            "sequences": [sequence.to_dict() for sequence in self.sequences],
        }
