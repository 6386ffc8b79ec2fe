"""The built-in stereo: verified rigid geometry and a dense sweep."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from covis.geometry.camera import Camera
from covis.geometry.frame import Frame
from covis.matching.keypoints import Keypoints
from covis.matching.prepared import PreparedFrame
from covis.matching.texture import Texture
from covis.stereo.interface import DepthMap, Match, PairMatches
from covis.stereo.multiview import estimate_depths
from covis.stereo.pairs import match_pair

_SMALLEST_SIDE = 128  # Soft frames are swept at half their size, but their content at no less than this squared.


class BuiltinStereo:
    """With `soft`, pairs are taken to have no detail finer than two pixels, and are swept in an eighth of the time."""

    def __init__(self, *, soft: bool = False) -> None:
        self._soft = soft

    def encode(self, frame: Frame, tokens: Float[np.ndarray, "channels rows columns"] | None = None) -> PreparedFrame:
        image, mask = frame.array(), frame.content
        return PreparedFrame(image, mask, Texture.of(image), None if tokens is None else Keypoints.grid(tokens, mask))

    def match(self, first: PreparedFrame, second: PreparedFrame, cameras: tuple[Camera, Camera] | None = None) -> Match:
        side = np.sqrt(min(first.mask.sum(), second.mask.sum()))
        reduction = float(np.clip(side / _SMALLEST_SIDE, 1, 2)) if self._soft else 1
        if first.digest <= second.digest:
            return match_pair(first, second, cameras, reduction)
        # Always working in the same order makes the result exactly symmetric.
        found = match_pair(second, first, cameras and cameras[::-1], reduction)
        return Match(found.status, found.warps and found.warps[::-1], found.motion)

    def depths(
        self, views: Sequence[PreparedFrame], cameras: Sequence[Camera], matches: PairMatches | None = None
    ) -> list[DepthMap]:
        return estimate_depths(views, cameras, matches)
