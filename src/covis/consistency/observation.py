"""A frame to be scored, with whatever else is known about it."""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Bool, Float

from covis.geometry.camera import Camera
from covis.geometry.frame import Frame
from covis.geometry.view import View
from covis.runtime.errors import CovisError
from covis.runtime.limits import MAX_SCORE_PIXELS, require_at_most


@dataclass(frozen=True, eq=False)
class Observation:
    """The camera, depth and mask may describe the frame at any size."""

    frame: Frame
    camera: Camera | None = None
    depth: Float[np.ndarray, "height width"] | None = None
    """Camera z; zero or NaN where unknown."""
    keep: Bool[np.ndarray, "height width"] | None = None
    """False on what to ignore."""

    def __post_init__(self) -> None:
        if self.depth is not None and self.camera is None:
            raise CovisError("depths need cameras")

    def resized(self, short_side: int) -> "Observation":
        factor = short_side / min(self.frame.width, self.frame.height)
        pixels = round(self.frame.width * factor) * round(self.frame.height * factor)
        require_at_most(pixels, MAX_SCORE_PIXELS, f"pixels in {self.frame.name} at size {short_side}")
        camera = self.camera and View(self.frame, self.camera).camera
        frame = self.frame.scaled(factor)
        return Observation(
            frame,
            camera and camera.resized(frame.width, frame.height),
            None if self.depth is None else _fitted(self.depth, frame, "depth"),
            None if self.keep is None else _fitted(self.keep, frame, "mask") > 0.5,
        )


def _fitted(values: np.ndarray, frame: Frame, kind: str) -> Float[np.ndarray, "height width"]:
    if values.ndim != 2 or not values.size or not frame.has_shape_of(values.shape[1], values.shape[0]):
        raise CovisError(
            f"the {kind} of {frame.name} has the shape {values.shape}: it must be height × width, like the frame"
        )
    return cv2.resize(values.astype(np.float32), (frame.width, frame.height), interpolation=cv2.INTER_NEAREST_EXACT)
