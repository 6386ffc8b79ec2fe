"""Scores of pairs and sequences, and the rules that sum them up."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, asdict, dataclass, field
from functools import partial
from statistics import median
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from covis.stereo.interface import Status

FORMAT = 1
FLAT = 0.6
"""Less parallax than this, in pixels, is the stereo's noise. A pan over a picture of plain walls shows up to 0.4."""
_FLAT_SHARE = 0.05  # Of the motion. Pairs that hardly move have no parallax to show.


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
    ignore_subjects: bool = False

    def badness(self, score: float) -> float:
        return -score if self.higher_is_better else score

    def mean(self, matched_total: float, matched: float, unmatched: float, static: float) -> float | None:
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
    parallax: float | None = None
    """What a pan or a zoom leaves unexplained, in working pixels. Only `rigid` measures it."""
    weight: float | None = None
    """The share of the clip that the pair stands for, if it was paired by motion."""
    scale: float = 1.0
    """The pairing distance over the pair's own displacement."""
    track_error: float | None = None
    """How badly the tracks through the pair and a third frame fit one rigid scene, at the pairing distance."""
    collapsed: float = 0.0
    """The share of the clip's opening scene that earlier cuts or collapses have lost, and that has not come back."""

    @property
    def counted_score(self) -> float:
        """What it counts as in its sequence: 1 if unmatched, and otherwise the score with the three corrections."""
        if self.score is None:
            return 1.0
        if self.track_error is None and self.scale == 1 and not self.collapsed:
            return self.score
        return 1 - max(1 - self.score, 0) ** self.scale * (1 - (self.track_error or 0)) * (1 - self.collapsed)

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "maps"}


@dataclass(frozen=True)
class Revisit:
    """The camera came back to an earlier view. This is reported beside the score, and is no part of it."""

    first: int
    second: int
    score: float | None
    """Of those two frames. None if they do not match: the scene has been replaced."""
    colour_drift: float
    """CIE76's ΔE between their mean colours. About 2 can be seen."""


@dataclass(frozen=True)
class CameraErrors:
    """Of the recovered path against the requested one. All but the first are CamI2V's sums over the frames."""

    rotation_degrees: float
    """The mean over the frames."""
    rot_err: float
    """In radians."""
    trans_err: float
    cam_mc: float


@dataclass(frozen=True)
class CameraPaths:
    """Positions in the first camera's axes, each path divided by its own longest."""

    frames: list[int]
    """Where the camera was looked for."""
    lost: list[int]
    """Those of `frames` at which it was not found, and is taken to have stood still."""
    requested: list[list[float]]
    recovered: list[list[float]]
    rotation_degrees: list[float]
    """The error at each of `frames`."""
    standing_still: CameraErrors
    """What a frozen clip would get."""


@dataclass(frozen=True)
class Summary:
    name: str
    score: float | None
    """The mean over the pairs that moved or changed, by their weights and by the header's rule for unmatched ones."""
    matched_score: float | None
    """The same without the unmatched pairs."""
    unmatched: int
    static: int
    motion: float | None
    _: KW_ONLY
    parallax: float | None = None
    """The mean over the matched pairs, each times its `scale`."""
    travel: float | None = None
    """The length of the view's path, in working pixels."""
    camera: CameraErrors | None = None
    """None without cameras."""

    @staticmethod
    def of(name: str, pairs: Sequence[PairScore], header: Header) -> "Summary":
        ok, unmatched, static = ([p for p in pairs if p.status == status] for status in ("ok", "unmatched", "static"))
        total = sum(pair.counted_score * _weight([pair]) for pair in ok)
        # Pairs by motion are static only where a whole stretch is, and what moves elsewhere has been measured in full.
        outvoting = sum(pair.weight is None for pair in static)
        score = header.mean(total, _weight(ok), _weight(unmatched), outvoting)
        motions = [pair.motion for pair in pairs if pair.motion is not None]
        deep = [pair for pair in ok if pair.parallax is not None]
        parallax = sum((pair.parallax or 0) * pair.scale * _weight([pair]) for pair in deep)
        return Summary(
            name,
            score,
            total / _weight(ok) if ok and score is not None else None,
            len(unmatched),
            len(static),
            median(motions) if motions else None,
            parallax=parallax / _weight(deep) if deep else None,
        )


@dataclass(frozen=True)
class SequenceScore(Summary):
    pairs: list[PairScore] = field(repr=False)
    frames: list[str] = field(repr=False)
    """The frames' names."""
    outliers: list[str] | None
    """The frames that disagree with the rest. None unless all pairs were scored."""
    pairing: str = "neighbours"
    revisits: list[Revisit] = field(default_factory=list)
    """They are looked for only when pairing by motion."""
    failure: str | None = None
    """Why `compare` counts it as 1, if it does."""
    camera_paths: CameraPaths | None = field(default=None, repr=False)

    @property
    def mostly_static(self) -> bool:
        return self.static == len(self.pairs) if self.pairing == "motion" else 2 * self.static > len(self.pairs)

    @property
    def curve(self) -> list[PairScore]:
        """A pair for each position. By motion that is each step, with the shortest pair over it or else the nearest."""
        if self.pairing != "motion":
            return self.pairs

        def distance(step: int, pair: PairScore) -> tuple[float, int]:
            beside = max(pair.first - step, step + 1 - pair.second, 0)
            return beside + len(self.frames) * bool(beside and pair.score is None), pair.second - pair.first

        return [min(self.pairs, key=partial(distance, step)) for step in range(len(self.frames) - 1)]

    @property
    def is_flat(self) -> bool:
        """Whether the view moves, but only as a picture of a picture would."""
        return self.parallax is not None and self.parallax < min(FLAT, _FLAT_SHARE * (self.motion or 0) * self._scale)

    @property
    def _scale(self) -> float:
        return median(pair.scale for pair in self.pairs)

    def to_dict(self) -> dict[str, Any]:
        return {
            **vars(self),
            "pairs": [pair.to_dict() for pair in self.pairs],
            "revisits": list(map(asdict, self.revisits)),
            "camera": self.camera and asdict(self.camera),
            "camera_paths": self.camera_paths and asdict(self.camera_paths),
        }

    @staticmethod
    def from_dict(document: dict[str, Any]) -> "SequenceScore":
        """Of one without cameras."""
        pairs, revisits = [PairScore(**p) for p in document["pairs"]], [Revisit(**r) for r in document["revisits"]]
        return SequenceScore(**{**document, "pairs": pairs, "revisits": revisits})


def _weight(pairs: Sequence[PairScore]) -> float:
    return sum(1 if pair.weight is None else pair.weight for pair in pairs)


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
