"""Where the camera comes back to an earlier view, and how the colours have changed there."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter

from covis.consistency.motion import Motion
from covis.consistency.results import ErrorMap
from covis.consistency.spacing import DISTANCE
from covis.geometry.frame import Frame

_MOST, _SEARCHED = 3, 200  # Returns that are reported, and frames that are searched for them.
_AWAY = 3 * DISTANCE  # How far the view must have gone in between.
_BACK = DISTANCE  # How near the summed flow must come again.
_ALIKE = 0.6  # The thumbnails' correlation at a return.
_DIP = 0.5  # By how much it must have fallen in between: a far sky looks alike all the way.
_LONGER = 0.5  # The correlation that an absence of the whole clip's length is worth: long ones test the most.
_DISTINCT = 0.15  # Two returns are the same if they end within this share of the clip.


@dataclass(frozen=True)
class Return:
    first: int
    second: int
    retraced: bool
    """Whether the motion leads back. If not, the frames only look alike, and it is no return unless they agree."""


def find_returns(motion: Motion) -> list[Return]:
    """By the summed flow, which finds a scene that has been replaced, and by looks, which close a full circle."""
    frames = np.unique(np.linspace(0, len(motion) - 1, _SEARCHED).round().astype(int))
    if not (frames := frames[~motion.blank[frames]]).size:
        return []
    looks = motion.thumbnails[frames] - gaussian_filter(motion.thumbnails[frames], (0, 4, 4))
    looks = looks.reshape(len(frames), -1) / (np.linalg.norm(looks, axis=(1, 2))[:, None] + 1e-9)
    later, alike = frames[:, None] < frames, looks @ looks.T
    apart = np.stack([motion.displacement(frame, frames) for frame in frames])
    breaks = np.cumsum([0, *~motion.followed])[frames]
    unbroken = breaks[:, None] == breaks

    away = np.maximum.accumulate(apart * later, axis=1) >= _AWAY
    retraced = away & unbroken & (apart <= _BACK)
    dip = alike - np.minimum.accumulate(np.where(later, alike, 1), axis=1)
    candidate = later & (retraced | ((away | ~unbroken) & (alike > _ALIKE) & (dip > _DIP)))
    merit = np.where(candidate, alike + _LONGER * (frames - frames[:, None]) / len(motion), -np.inf)
    found: list[Return] = []
    while len(found) < _MOST and np.isfinite(merit.max()):
        i, j = np.unravel_index(merit.argmax(), merit.shape)
        found.append(Return(int(frames[i]), int(frames[j]), bool(retraced[i, j])))
        merit[:, np.abs(frames - frames[j]) <= _DISTINCT * len(motion)] = -np.inf
    return sorted(found, key=lambda each: each.second)


def colour_drift(frames: Sequence[Frame], maps: Sequence[ErrorMap]) -> float:
    """CIE76's ΔE between the mean colours of what both frames show or, without `maps`, of all their content."""
    shown = [found.overlap for found in maps] or [frame.content for frame in frames]
    first, second = (
        cv2.mean(cv2.cvtColor(frame.array(), cv2.COLOR_RGB2Lab), mask.astype(np.uint8))
        for frame, mask in zip(frames, shown, strict=True)
    )
    return float(np.linalg.norm(np.subtract(first, second)))
