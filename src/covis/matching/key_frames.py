"""Which frames of a video, or of a long run of photos, are worth placing, and the corners tracked between them.

A tracked corner cannot jump to the next tile of a floor, as a matched one can.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice, pairwise
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float, Int, UInt8

from covis.geometry.camera import inside, pixel_centres
from covis.geometry.frame import Frame
from covis.geometry.sampling import sample
from covis.matching.keypoints import Matches, Pair, grey_of, turn_in_cell
from covis.matching.links import CELLS, Link

TRACKING_SIDE = 640
"""Frames are tracked within this long side."""
_CORNERS = 500
_SPACING = 1 / 64  # Between corners, in long sides.
_ROUND_TRIP = 0.5  # Pixels by which a corner may miss its start when it is tracked back.
_STRIDE_MOTION, _LONGEST_STRIDE = 0.016, 4  # Slow frames are skipped: each step of tracking adds drift.
_LOST_SHARE = 0.1  # If fewer corners survive a step, they did so by luck.
_LOST_MOTION = 0.1  # In long sides: what such a step counts for.
_RESTOCK = 0.85  # New corners are sought when this share of the last stock is left.
_LEAST_STEP = 0.004  # In long sides. Frames closer than this show nothing new.
_WEAK = 28  # If the tracks between two key frames cover fewer cells, another is added between them.
_PATCH = pixel_centres(7, 7).reshape(-1, 2) * 1.5 - 5.25
_LIKENESS = 0.75  # A corner is dropped once it correlates less with how it began: it has slid, or gone out of sight.
_REACH = 3  # Tracks link key frames up to this far apart. Beyond that they have drifted.
_FEW = 15


class KeyFrames(NamedTuple):
    indices: list[int]
    tracks: dict[Pair, Matches]
    """By places in `indices`. Positions are in shares of the width and the height."""


@dataclass(frozen=True, eq=False)
class Tracked:
    index: int
    size: tuple[int, ...]
    numbers: Int[np.ndarray, " n"]
    positions: Float[np.ndarray, "n 2"]
    """In shares of the width and the height."""
    motion: float
    """Since the last tracked frame, in long sides."""
    sharpness: float


def key_frames(frames: Iterable[Frame], count: int, most: int) -> KeyFrames:
    """Up to `count` frames in even steps of motion, so that a pause gets no more than a sweep: the sharpest of each
    step. More are added, up to `most` in all, where the tracks from one to the next are weak."""
    tracked = list(track_video(frames, _LONGEST_STRIDE))
    travelled = np.cumsum([frame.motion for frame in tracked])
    sharpness = np.array([frame.sharpness for frame in tracked])

    def sharpest(place: float, leeway: float, among: range) -> int:
        gaps = np.abs(travelled[among] - place)
        near = np.array(among)[gaps <= gaps.min() + leeway]
        return int(near[np.argmax(sharpness[near])])

    @cache
    def strength(i: int, j: int) -> int:
        return Link(shared_corners(tracked[i], tracked[j]) * tracked[i].size, max(tracked[i].size) / CELLS).strength

    steps = np.linspace(0, travelled[-1], int(np.clip(travelled[-1] / _LEAST_STEP + 1, 2, count)))
    chosen = sorted({sharpest(place, 0.3 * steps[1], range(len(tracked))) for place in steps})
    while len(chosen) < most:
        gaps = [(i, j) for i, j in pairwise(chosen) if j > i + 1 and strength(i, j) < _WEAK]
        if not gaps:
            break
        i, j = min(gaps, key=lambda gap: (strength(*gap), gap[0] - gap[1]))
        span = travelled[j] - travelled[i]
        chosen = sorted([*chosen, sharpest(travelled[i] + span / 2, 0.15 * span, range(i + 1, j))])
    return linked([tracked[index] for index in chosen])


def every_frame(frames: Iterable[Frame]) -> KeyFrames:
    return linked(list(track_video(frames, 1)))


def linked(keys: Sequence[Tracked]) -> KeyFrames:
    pairs = [(i, j) for j in range(len(keys)) for i in range(max(j - _REACH, 0), j)]
    tracks = {(i, j): found for i, j in pairs if len(found := shared_corners(keys[i], keys[j])) >= _FEW}
    return KeyFrames([key.index for key in keys], tracks)


def shared_corners(first: Tracked, second: Tracked) -> Matches:
    _, here, there = np.intersect1d(first.numbers, second.numbers, assume_unique=True, return_indices=True)
    return np.stack([first.positions[here], second.positions[there]], axis=1).astype(np.float64)


def track_video(frames: Iterable[Frame], longest_stride: int) -> Iterator[Tracked]:
    """Lucas-Kanade from frame to frame, with new corners wherever the old ones have gone."""
    numbers, corners, patches = np.empty(0, int), np.empty((0, 2), np.float32), np.empty((0, len(_PATCH)), np.float32)
    stream, previous = enumerate(frames), None
    stride, last, issued, stock = 1, 0, 0, 0
    while ahead := list(islice(stream, stride)):
        sharpness, index, grey, content = max(map(_prepared, ahead[-2:]), key=lambda prepared: prepared[:2])
        motion = 0.0
        if previous is not None:
            kept, moved = _follow(previous, grey, corners)
            lost = kept.sum() < max(_FEW, _LOST_SHARE * len(kept))
            kept[kept] = content[tuple(moved[kept, ::-1].astype(int).T)]
            kept &= ((_patches(grey, moved) * patches).sum(1) > _LIKENESS) & ~lost
            moves = np.linalg.norm(moved - corners, axis=1)[kept] / max(grey.shape)
            # A camera that circles a subject holds it still, so the motion is that of the faster corners.
            motion = float(np.quantile(moves, 0.75)) if kept.any() else _LOST_MOTION
            numbers, corners, patches = numbers[kept], moved[kept], patches[kept]
            stride = int(np.clip(_STRIDE_MOTION * (index - last) / max(motion, 1e-9), 1, longest_stride))
        if len(corners) <= _RESTOCK * stock:
            new = _new_corners(grey, content, corners)
            numbers, corners = np.append(numbers, issued + np.arange(len(new))), np.vstack([corners, new])
            patches = np.vstack([patches, _patches(grey, new)])
            issued, stock = issued + len(new), len(corners)
        size = grey.shape[::-1]
        yield Tracked(index, size, numbers, (corners + 0.5) / np.array(size, np.float32), motion, sharpness)
        previous, last = grey, index


def _prepared(numbered: tuple[int, Frame]) -> tuple[float, int, UInt8[np.ndarray, "height width"], np.ndarray]:
    """A frame's sharpness, index, grey image and content."""
    frame = numbered[1].within(TRACKING_SIDE)
    grey = grey_of(frame)
    return float(cv2.meanStdDev(cv2.Laplacian(grey, cv2.CV_16S))[1][0, 0]), numbered[0], grey, frame.content


def _follow(
    first: UInt8[np.ndarray, "height width"],
    second: UInt8[np.ndarray, "height width"],
    corners: Float[np.ndarray, "n 2"],
) -> tuple[np.ndarray, Float[np.ndarray, "n 2"]]:
    """Which corners make the round trip, and where they are in the second frame."""
    if not len(corners) or first.shape != second.shape:
        return np.zeros(len(corners), bool), corners
    settings = {"winSize": (16, 16), "maxLevel": 3, "minEigThreshold": 1e-5}
    moved, found, _ = cv2.calcOpticalFlowPyrLK(first, second, corners, None, **settings)
    back, returned, _ = cv2.calcOpticalFlowPyrLK(second, first, moved, None, **settings)
    close = np.linalg.norm(back - corners, axis=1) < _ROUND_TRIP
    return (found & returned)[:, 0].astype(bool) & close & inside(moved, *second.shape), moved


def _patches(
    grey: UInt8[np.ndarray, "height width"], corners: Float[np.ndarray, "n 2"]
) -> Float[np.ndarray, "n samples"]:
    """With zero mean and unit length."""
    if not len(corners):
        return np.empty((0, len(_PATCH)), np.float32)
    patches = sample(grey, np.nan_to_num(corners)[:, None] + 0.5 + _PATCH).astype(np.float32)
    patches -= patches.mean(1, keepdims=True)
    return patches / (np.linalg.norm(patches, axis=1, keepdims=True) + 1e-6)


def _new_corners(
    grey: UInt8[np.ndarray, "height width"], content: np.ndarray, old: Float[np.ndarray, "n 2"]
) -> Float[np.ndarray, "n 2"]:
    """Away from the old ones, with the regions of the frame taking turns."""
    spacing, free = max(round(_SPACING * max(grey.shape)), 3), content.astype(np.uint8)
    for x, y in old.astype(int).tolist():
        cv2.circle(free, (x, y), spacing, 0, -1)
    found = cv2.goodFeaturesToTrack(grey, 0, 3e-4, spacing, mask=free, blockSize=7)
    found = np.empty((0, 2), np.float32) if found is None else found[:, 0]
    turns = turn_in_cell(np.vstack([old, found]), max(grey.shape) / 4)[len(old) :]
    return found[np.argsort(turns, kind="stable")[: _CORNERS - len(old)]]
