"""A frame as the built-in stereo holds it. Each part is computed once, when it is first needed."""

from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from covis.geometry.arrays import Mask
from covis.matching.keypoints import Keypoints
from covis.matching.texture import WINDOW, Texture

_CORNERS = 600
_OUTLINE_WEIGHT = 0.05


@dataclass(frozen=True, eq=False)
class PreparedFrame:
    image: Float[np.ndarray, "height width 3"]
    mask: Mask
    texture: Texture
    tokens: Keypoints | None
    """A network's patch features, for a first guess at large motion."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.image.shape[0], self.image.shape[1]

    def share_of_texture(self, weights: Float[np.ndarray, "height width"] | Mask) -> float:
        """The mean of `weights` over the textured content. Flat areas match anything, and an outline against the
        background matches any similar outline, so they prove little."""
        interior = cv2.erode(self.mask.view(np.uint8), np.ones((WINDOW + 2, WINDOW + 2), np.uint8))
        texture = np.maximum(interior, np.float32(_OUTLINE_WEIGHT) * self.mask) * self.texture.strength
        return float((texture * weights).sum() / max(texture.sum(), 1))

    @cached_property
    def coarse(self) -> "PreparedFrame":
        return self.reduced(3)

    def reduced(self, factor: float) -> "PreparedFrame":
        if factor == 1:
            return self
        size = max(int(self.shape[1] / factor), 1), max(int(self.shape[0] / factor), 1)
        image = cv2.resize(self.image, size, interpolation=cv2.INTER_AREA)
        mask = cv2.resize(self.mask.view(np.uint8), size, interpolation=cv2.INTER_NEAREST_EXACT).view(bool)
        return PreparedFrame(image, mask, Texture.of(image), None)

    @cached_property
    def digest(self) -> bytes:
        return blake2b(self.image.tobytes() + self.mask.tobytes()).digest()

    @cached_property
    def grey(self) -> UInt8[np.ndarray, "height width"]:
        return cv2.normalize(self.texture.grey, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)

    @cached_property
    def detail(self) -> UInt8[np.ndarray, "height width"]:
        """Grey without its local brightness and contrast."""
        band = cv2.GaussianBlur(self.texture.grey, (0, 0), 0.8) - cv2.GaussianBlur(self.texture.grey, (0, 0), 4)
        band /= np.sqrt(cv2.GaussianBlur(band * band, (0, 0), 4) + 0.01**2)
        return (128.5 + 45 * band).clip(0, 255).astype(np.uint8)

    @cached_property
    def corners(self) -> Float[np.ndarray, "n 2"]:
        spacing = max(np.sqrt(self.mask.sum() / _CORNERS) * 0.6, 3)
        found = cv2.goodFeaturesToTrack(
            self.detail, _CORNERS, 0.03, spacing, mask=self.mask.view(np.uint8), blockSize=5
        )
        return np.empty((0, 2), np.float32) if found is None else found[:, 0] + 0.5

    @cached_property
    def hull(self) -> Float[np.ndarray, "n 2"] | None:
        """The convex outline of the content, if it lies wholly inside the frame."""
        if self.mask.sum() != self.mask[1:-1, 1:-1].sum() or not self.mask.any():
            return None
        return cv2.convexHull(cv2.findNonZero(self.mask.view(np.uint8))).reshape(-1, 2) + 0.5

    @cached_property
    def sift(self) -> Keypoints:
        return Keypoints.sift(self.grey, self.mask)
