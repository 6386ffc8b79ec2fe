"""What every kind of stereo provides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
from jaxtyping import Float

from covis.geometry.arrays import Mask
from covis.geometry.camera import Camera
from covis.geometry.frame import Frame
from covis.geometry.view import View
from covis.matching.keypoints import Matches
from covis.runtime.progress import track

Status = Literal["ok", "static", "unmatched"]
PairMatches = Mapping[tuple[int, int], Matches]
"""Candidate matches by the two views' indices, the lower first, in the pixels of those views. Some may be wrong."""

STATIC_MOTION = 0.5
"""Below this median displacement, in pixels, the view did not move."""


@dataclass(frozen=True)
class Warp:
    """Where each pixel of one view lies in another, if the scene is rigid."""

    positions: Float[np.ndarray, "height width 2"]
    """Defined everywhere: where nothing matched, the surfaces around the pixel are continued."""
    valid: Mask
    """The pixel is content, not background, and lands inside the other frame."""
    occluded: Mask
    """Another surface is known to be seen at that place."""
    confidence: Float[np.ndarray, "height width"]
    """From 0 to 1; above 0 only where both directions agree and the two views look alike."""
    epipole: Float[np.ndarray, "3"] | None = None
    """In this view, if the positions were searched for along the lines through it."""

    @property
    def covisible(self) -> Mask:
        return self.valid & ~self.occluded


@dataclass(frozen=True)
class Match:
    status: Status
    warps: tuple[Warp, Warp] | None = None
    """From the first view to the second, and back. None if unmatched."""
    motion: float | None = None
    """The median displacement, in pixels."""


@dataclass(frozen=True)
class DepthMap:
    depth: Float[np.ndarray, "height width"]
    """Camera z. NaN where no other view confirms it."""
    seen_by: dict[int, Mask]
    """By the index of each nearby view: the pixels that it holds a match for."""
    keypoints: Float[np.ndarray, "n 3"]
    """The x, y and depth of sparse matches, less those that an earlier view holds."""


class Stereo[Encoding](Protocol):
    def encode(self, frame: Frame, tokens: Float[np.ndarray, "channels rows columns"] | None = None) -> Encoding:
        """All the work that depends on one frame alone. `tokens` are patch features that the caller already has."""

    def match(self, first: Encoding, second: Encoding, cameras: tuple[Camera, Camera] | None = None) -> Match: ...

    def depths(
        self, views: Sequence[Encoding], cameras: Sequence[Camera], matches: PairMatches | None = None
    ) -> list[DepthMap]:
        """Of `matches`, those that fit the cameras start the search. Without any, the stereo finds its own."""


def posed_depths(stereo: Stereo, views: Sequence[View], matches: PairMatches | None = None) -> list[DepthMap]:
    """Each view's depth, where another view confirms it. Given `matches`, no keypoints are matched again."""
    encoded = [stereo.encode(view.frame) for view in track(views, "Encoding views")]
    return stereo.depths(encoded, [view.camera for view in views], matches)
