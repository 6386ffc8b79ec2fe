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


class BuiltinStereo:
    def encode(self, frame: Frame, tokens: Float[np.ndarray, "channels rows columns"] | None = None) -> PreparedFrame:
        image, mask = frame.array(), frame.content
        return PreparedFrame(image, mask, Texture.of(image), None if tokens is None else Keypoints.grid(tokens, mask))

    def match(self, first: PreparedFrame, second: PreparedFrame, cameras: tuple[Camera, Camera] | None = None) -> Match:
        if first.digest <= second.digest:
            return match_pair(first, second, cameras)
        # Always working in the same order makes the result exactly symmetric.
        found = match_pair(second, first, cameras and cameras[::-1])
        return Match(found.status, found.warps and found.warps[::-1], found.motion)

    def depths(
        self, views: Sequence[PreparedFrame], cameras: Sequence[Camera], matches: PairMatches | None = None
    ) -> list[DepthMap]:
        return estimate_depths(views, cameras, matches)
