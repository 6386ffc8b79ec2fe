"""Which frames of a sequence are compared, and which frames stand out."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from covis.consistency.results import PairScore
from covis.runtime.errors import CovisError
from covis.runtime.limits import MAX_HELD_FRAMES, require_at_most

Mode = Literal["motion", "neighbours", "first", "all"]


@dataclass(frozen=True)
class Pairing:
    mode: Mode | None = None
    """None leaves the choice to the frames, unless there is a gap."""
    gap: int | None = None

    def __post_init__(self) -> None:
        if self.step < 1 or (self.step > 1 and self.mode not in (None, "neighbours")):
            raise CovisError("the gap must be 1 or more, and applies only to pairing by neighbours")
        require_at_most(self.step, MAX_HELD_FRAMES, "the gap")

    @property
    def step(self) -> int:
        return 1 if self.gap is None else self.gap

    def count(self, frames: int) -> int:
        if self.mode == "all":
            require_at_most(frames, MAX_HELD_FRAMES, "frames to compare in all pairs")
            return frames * (frames - 1) // 2
        return max(frames - self.step, 0)

    def __call__[Item](self, items: Iterable[Item]) -> Iterator[tuple[tuple[int, Item], tuple[int, Item]]]:
        """Numbered pairs from one pass over `items`, holding only those that are still needed. Not by motion."""
        held: deque[tuple[int, Item]] = deque()
        for current in enumerate(items):
            if self.mode in ("first", "all"):
                yield from ((earlier, current) for earlier in held)
            elif len(held) == self.step:
                yield held.popleft(), current
            if self.mode != "first" or not held:
                held.append(current)
                require_at_most(len(held), MAX_HELD_FRAMES, "frames to compare in all pairs")


def find_outliers(pairs: Sequence[PairScore], frames: int) -> list[int]:
    """Frames whose best partners agree with them far worse than is usual in the sequence.

    Only the best partners count, because distant frames of a long path disagree with every frame. From five frames
    up it is the second best, so that two odd frames cannot vouch for each other.
    """
    scores = np.full((frames, frames), np.inf)
    for pair in pairs:
        if pair.status != "static":
            scores[pair.first, pair.second] = scores[pair.second, pair.first] = pair.counted_score
    best = np.sort(scores, axis=1)[:, int(frames >= 5)]
    known = np.isfinite(best)
    if not known.any():
        return []
    usual = np.median(best[known])
    limit = min(max(2 * usual, usual + 5 * np.median(np.abs(best[known] - usual))), (usual + 1) / 2)
    return np.flatnonzero(known & (best > limit)).tolist()
