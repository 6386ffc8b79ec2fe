"""Which frames each call of the model is given, and which it makes."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

_VIEWS = 5
"""In each training example, and so the most in a call."""


@dataclass(frozen=True)
class Call:
    contexts: tuple[int, ...]
    """The input, then perhaps a generated frame. Poses are relative to the last."""
    targets: tuple[int, ...]


def autoregressive(frames: Sequence[int], source: int) -> list[Call]:
    """The four frames nearest to the input, then outwards in threes, each three from the frame before them."""
    first = sorted(sorted(frames, key=lambda frame: abs(frame - source))[: _VIEWS - 1])
    calls = [Call((source,), tuple(first))]
    for side in ([f for f in frames if f > source], [f for f in reversed(frames) if f < source]):
        for start in range(len(set(side) & set(first)), len(side), _VIEWS - 2):
            contexts = (source, side[start - 1]) if start else (source,)
            calls.append(Call(contexts, tuple(side[start : start + _VIEWS - 2])))
    return calls


def anchored(frames: Sequence[int], source: int, count: int) -> list[Call]:
    """Anchors spread along the path, then the rest in threes, each three from the anchor nearest to its last."""
    anchors = [frames[place] for place in _anchor_places(len(frames), min(count, len(frames)))]
    rest = sorted(set(frames) - set(anchors))
    calls = autoregressive(anchors, source)
    for start in range(0, len(rest), _VIEWS - 2):
        targets = tuple(rest[start : start + _VIEWS - 2])
        after = bisect_left(anchors, targets[-1])
        nearest = min(anchors[max(after - 1, 0) : after + 1], key=lambda anchor: abs(anchor - targets[-1]))
        calls.append(Call((source, nearest), targets))
    return calls


def _anchor_places(length: int, count: int) -> list[int]:
    """The paper's multiples of a stride, unless they would collide or leave more than a stride bare at the end."""
    stride, left_over = divmod(length, count)
    if stride > max(left_over, 1):
        return [min(number * stride, length - 1) for number in range(1, count + 1)]
    return [number * length // count - 1 for number in range(1, count + 1)]


def batched(calls: Sequence[Call], batch: int) -> Iterator[list[Call]]:
    """Groups of calls that have one shape, and need only frames of earlier groups."""
    depths: dict[int, int] = {}
    for call in calls:
        depths |= dict.fromkeys(call.targets, 1 + max(depths.get(frame, 0) for frame in call.contexts))

    def kind(call: Call) -> tuple[int, int, int]:
        return depths[call.targets[0]], len(call.contexts), len(call.targets)

    for _, alike in groupby(sorted(calls, key=kind), kind):
        group = list(alike)
        yield from (group[start : start + batch] for start in range(0, len(group), batch))
