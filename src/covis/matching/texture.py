"""Local statistics of an image, for correlating its windows."""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Float, Float32

from covis.geometry.arrays import Plane

Quads = Float32[np.ndarray, "height width 4"]
WINDOW = 5
_CONTRAST = 0.2
_FAINT = 0.01**2


@dataclass(frozen=True, eq=False)
class Texture:
    """An image in the forms that the sweep reads."""

    grey: Plane
    """With zero mean and a fixed contrast, so that exposure does not matter."""
    mean: Plane
    variance: Plane
    bilinear: Quads
    colours: Quads

    @property
    def strength(self) -> Plane:
        """From 0 where the image is flat to 1 where it has texture to match."""
        return self.variance / (self.variance + np.float32(_FAINT))

    @staticmethod
    def of(image: Float[np.ndarray, "height width 3"]) -> "Texture":
        grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        grey = (grey - grey.mean()) * np.float32(_CONTRAST / max(grey.std(), 0.02))
        mean, square = (cv2.blur(x, (WINDOW, WINDOW), borderType=cv2.BORDER_REPLICATE) for x in (grey, grey * grey))
        padded = np.pad(grey, (0, 1), mode="edge")
        by_x, by_y = np.diff(padded, axis=1), np.diff(padded, axis=0)
        bilinear = cv2.merge([grey, by_x[:-1], by_y[:, :-1], np.diff(by_x, axis=0)])
        return Texture(
            grey, mean, np.maximum(square - mean * mean, 0), bilinear, cv2.cvtColor(image, cv2.COLOR_RGB2RGBA)
        )
