"""Pairs at equal displacement, spread over a clip, and the breaks that no pair may span."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from jaxtyping import Bool, Float

from covis.consistency.motion import Motion

DISTANCE = 16.0
"""How far the view moves within a pair, in pixels at a short side of 256: enough to show parallax, and little enough
for real footage to match."""
_PAIRS, _MORE_PAIRS, _LONG_TRAVEL = 8, 24, 128 * DISTANCE
_TESTED_STEPS = 8  # Of the steps that the tracker lost, so many are scored. Each stands for those around it.
_LEAST_BREAK = 1 / 16  # A cut has no length of its own, but spoils the pairs across it, up to this share of the clip.
_SCALES = 0.75, 4.0  # How far a score is extrapolated to the pairing distance. Errors saturate on wide steps.
_FAR_ENOUGH = 0.75 * DISTANCE  # Between two frames, where the choice of them is free.
_WIDER = 1.0  # Pixels of displacement that the whole clip's length is worth, where no pair reaches the distance.


@dataclass(frozen=True)
class Span:
    """A pair to be scored."""

    first: int
    second: int
    kind: Literal["followed", "lost", "blank"]
    length: float
    """The share of the clip that it stands for."""
    failed_length: float
    """The same, if it turns out to be unmatched."""
    third: int | None = None
    """Another frame for the tracks: as far again from the pair as it is long, or else halfway."""
    track_scale: float = 1.0
    """By how much the three frames fall short of twice the pair's displacement."""

    @property
    def frames(self) -> list[int]:
        return sorted([self.first, self.second] + ([] if self.third is None else [self.third]))


def spans(motion: Motion) -> list[Span]:
    """In order. Their lengths add up to 1."""
    steps, empty = len(motion) - 1, motion.blank[:-1] | motion.blank[1:]
    pairs = Counter(_followed_pairs(motion))
    sampled = Counter(stretch_of(motion, i) for i, _ in pairs.elements())
    share = float(motion.followed.mean()) / max(sum(end - start for start, end in sampled), 1)
    found = []
    for (i, j), count in pairs.items():
        start, end = stretch_of(motion, i)
        found.append(_followed(motion, i, j, share * (end - start) * count / sampled[start, end]))
    usual = np.median([j - i for i, j in pairs.elements()] or [1]) / steps
    least = min(float(usual), _LEAST_BREAK)

    for first, last in _runs(empty):
        length = (last - first) / steps
        found.append(Span(first, last, "blank", length, max(length, least)))

    lost = ~motion.followed & ~empty
    at_worst = np.zeros(steps)
    for first, last in _runs(lost):
        at_worst[first:last] = max(1 / steps, least / (last - first))
    for group in np.array_split(np.flatnonzero(lost), min(lost.sum(), _TESTED_STEPS)) if lost.any() else ():
        step = int(group[len(group) // 2])
        found.append(Span(step, step + 1, "lost", len(group) / steps, float(at_worst[group].sum())))
    return sorted(found, key=lambda span: (span.first, span.second))


def scale_for(displacement: float) -> float:
    """Errors grow about in proportion to motion, so a pair that falls short of the distance must not gain by it."""
    return float(np.clip(DISTANCE / max(displacement, 1e-9), *_SCALES))


def _followed_pairs(motion: Motion) -> Iterator[tuple[int, int]]:
    """From evenly spread places, half by time and half by travel, so that neither a pause nor a dash goes unseen."""
    if not (steps := np.flatnonzero(motion.followed)).size:
        return
    moves = motion.steps[steps] + 1e-6
    lengths = (1 / len(steps) + moves / moves.sum()) / 2
    most = _MORE_PAIRS if moves.sum() > _LONG_TRAVEL else _PAIRS
    count = min(math.ceil(motion.travel / DISTANCE) + len(_runs(motion.followed)), most)  # A short path needs fewer.
    last = None
    for place in (np.arange(count) + 0.5) / count:
        index = np.searchsorted(lengths.cumsum(), place)
        start, end = stretch_of(motion, steps[index])
        time = steps[index] + 1 - (lengths[: index + 1].sum() - place) / lengths[index]
        first, last = _pair_around(motion, time, start, end, last)
        yield first, last


def _pair_around(motion: Motion, time: float, start: int, end: int, last: int | None) -> tuple[int, int]:
    """The pair within `start` to `end` that comes nearest to the distance, with half of it before `time` if it can.

    It starts at `last`, where the pair before it ended, if that serves: the frame is then encoded only once.
    """
    step = min(int(time), end - 1)
    if last is not None and start <= last <= step:
        second = _reach(motion, motion.flow[last], np.arange(last + 1, end + 1), DISTANCE)
        if second > step and motion.displacement(last, second) >= _FAR_ENOUGH:
            return last, second
    here = motion.flow[step] + (time - step) * (motion.flow[step + 1] - motion.flow[step])
    first = _reach(motion, here, np.arange(step, start - 1, -1), DISTANCE / 2)
    second = _reach(motion, motion.flow[first], np.arange(step + 1, end + 1), DISTANCE)
    return _reach(motion, motion.flow[second], np.arange(step, start - 1, -1), DISTANCE), second


def _reach(motion: Motion, origin: Float[np.ndarray, "nodes 2"], frames: np.ndarray, distance: float) -> int:
    """Of the frames up to the first that is so far from `origin`, the nearest to that."""
    far = motion.length_of(motion.flow[frames] - origin)
    if (beyond := np.flatnonzero(far >= distance)).size:
        return int(frames[np.abs(far[: beyond[0] + 1] - distance).argmin()])
    return int(frames[(far + _WIDER * np.arange(len(frames)) / len(motion)).argmax()])


def _followed(motion: Motion, first: int, second: int, length: float) -> Span:
    """The third frame is chosen by distance alone. Were it halfway whenever there is a frame there, the tracks of a
    clip with a low frame rate would span twice as much."""
    start, end = stretch_of(motion, first)
    sides = (second, np.arange(second + 1, end + 1)), (first, np.arange(first - 1, start - 1, -1))
    beside = [_reach(motion, motion.flow[origin], frames, DISTANCE) for origin, frames in sides if frames.size]
    span = Span(first, second, "followed", length, length)
    if not (others := np.array([*beside, *range(first + 1, second)])).size:
        return span
    gaps = np.minimum(motion.displacement(first, others), motion.displacement(second, others))
    span = replace(span, third=int(others[gaps.clip(max=_FAR_ENOUGH).argmax()]))
    covered = motion.displacement(np.array(span.frames[:-1]), np.array(span.frames[1:])).sum()
    return replace(span, track_scale=float(np.clip(2 * motion.displacement(first, second) / max(covered, 1e-9), 1, 2)))


def stretch_of(motion: Motion, step: int) -> tuple[int, int]:
    """The first and last frame of the unbroken stretch that holds a followed step."""
    return next(run for run in _runs(motion.followed) if run[0] <= step < run[1])


def _runs(steps: Bool[np.ndarray, " steps"]) -> list[tuple[int, int]]:
    """The first and last frame of each run of true steps."""
    edges = np.flatnonzero(np.diff(steps, prepend=False, append=False))
    return [(first, last) for first, last in edges.reshape(-1, 2).tolist()]
