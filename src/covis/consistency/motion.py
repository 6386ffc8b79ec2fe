"""How the view moves through a clip, from one pass of the tracker. Distances are in pixels at a short side of 256."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import cv2
import numpy as np
from jaxtyping import Bool, Float
from scipy.spatial import KDTree

from covis.geometry.camera import homogenise, pixel_centres
from covis.geometry.frame import Frame
from covis.matching.key_frames import Tracked, shared_corners, track_video

UNIT_SIDE = 256
"""The short side at which motion is stated, so that the choice of pairs does not depend on the working size."""
_NODES = pixel_centres(8, 8).reshape(-1, 2) / 8  # Where the flow is summed, in shares of the width and the height.
_NEAREST = 5  # A node moves by the median of so many corners.
MOTION_QUANTILE = 0.75  # Of the view: a still sky, or the subject of an orbit, must not hide that the rest moves.
_FEW = 15
_SURVIVING = 0.15  # A step that keeps a smaller share of the corners was not followed. A watermark keeps some.
_BLANK = 2 / 255  # The standard deviation of a frame that shows nothing.
_LEG = 8.0
_GLANCE = 32  # The side of a thumbnail.


@dataclass(frozen=True, eq=False)
class Motion:
    flow: Float[np.ndarray, "frames nodes 2"]
    """Summed from the first frame, at fixed places. Shake and the tracker's noise cancel in it, and unlike a long
    track it does not favour the slow corners, which stay longest in view."""
    followed: Bool[np.ndarray, " steps"]
    """Whether the tracker kept up from each frame to the next. If not, there is a cut, a collapse or a wide step."""
    blank: Bool[np.ndarray, " frames"]
    thumbnails: Float[np.ndarray, "frames 32 32"]

    @staticmethod
    def of(frames: Iterable[Frame]) -> "Motion":
        spreads, thumbnails = [], []

        def glanced() -> Iterator[Frame]:
            for frame in frames:
                colours = frame.array() if frame.pixels.is_floating_point() else frame.pixels.permute(1, 2, 0).numpy()
                small = cv2.resize(colours, (_GLANCE, _GLANCE), interpolation=cv2.INTER_AREA)
                small = small / np.float32(255 if small.dtype == np.uint8 else 1)
                spreads.append(float(small.std((0, 1)).max()))
                thumbnails.append(small.mean(2))
                yield frame

        steps = [_step(*pair) for pair in pairwise(track_video(glanced(), longest_stride=1))]
        blank = np.array(spreads) < _BLANK
        followed = np.array([step is not None for step in steps], bool) & ~blank[:-1] & ~blank[1:]
        flow = np.cumsum([0 * _NODES if step is None else step for step in (None, *steps)], axis=0)
        return Motion(flow, followed, blank, np.array(thumbnails))

    def __len__(self) -> int:
        return len(self.blank)

    def displacement(self, first: int | np.ndarray, second: int | np.ndarray) -> Float[np.ndarray, "*pairs"]:
        """How far the view has moved between frames. Steps that were not followed add nothing."""
        return self.length_of(self.flow[second] - self.flow[first])

    def affine(self, first: int, second: int, shape: tuple[int, int]) -> Float[np.ndarray, "3 3"]:
        """A rough map from one frame to another, in the pixels of frames of this shape."""
        places = _NODES * shape[::-1]
        moved = places + (self.flow[second] - self.flow[first]) * min(shape) / UNIT_SIDE
        return np.vstack([np.linalg.lstsq(homogenise(places), moved, rcond=None)[0].T, [0, 0, 1]])

    @staticmethod
    def length_of(flow: Float[np.ndarray, "*pairs nodes 2"]) -> Float[np.ndarray, "*pairs"]:
        rank = round(MOTION_QUANTILE * (len(_NODES) - 1))
        return np.partition(np.hypot(flow[..., 0], flow[..., 1]), rank, axis=-1)[..., rank]

    @cached_property
    def steps(self) -> Float[np.ndarray, " steps"]:
        return self.displacement(np.arange(len(self) - 1), np.arange(1, len(self)))

    @cached_property
    def travel(self) -> float:
        """The length of the view's path, in legs that are too long for shake and noise to add to it."""
        total, start = 0.0, 0
        for frame in range(1, len(self)):
            if (leg := float(self.displacement(start, frame))) >= _LEG or frame == len(self) - 1:
                total, start = total + leg, frame
        return total


def _step(first: Tracked, second: Tracked) -> Float[np.ndarray, "nodes 2"] | None:
    size = np.array(first.size) * UNIT_SIDE / min(first.size)
    matches = shared_corners(first, second) * size
    if len(matches) < max(_FEW, _SURVIVING * len(first.numbers)):
        return None
    nearest = KDTree(matches[:, 0]).query(_NODES * size, _NEAREST)[1]
    return np.median((matches[:, 1] - matches[:, 0])[nearest], axis=1)
