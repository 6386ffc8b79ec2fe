"""Cameras as files describe them, and frames with their cameras."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float

from covis.formats.frames import Frame
from covis.geometry.camera import Camera
from covis.runtime.errors import CovisError

Distortion = Callable[[Float[np.ndarray, "n 2"]], Float[np.ndarray, "n 2"]]
"""From the pixels of the pinhole camera to the pixels of the real lens."""


@dataclass(frozen=True)
class CameraEntry:
    name: str | None
    """The image's file name, if the format stores one."""
    camera: Camera
    distortion: Distortion | None = None
    folder: Path | None = None
    """Where the images are, if the format says."""


@dataclass(frozen=True)
class View:
    """A frame and its camera. The camera may describe the same picture at another size, and is scaled to fit."""

    frame: Frame
    camera: Camera

    def __post_init__(self) -> None:
        frame, camera = self.frame, self.camera
        if not frame.has_shape_of(camera.width, camera.height):
            raise CovisError(
                f"{frame.name} is {frame.width}×{frame.height} but its camera is {camera.width}×{camera.height}: "
                "the image was cropped or rotated"
            )
        object.__setattr__(self, "camera", camera.resized(frame.width, frame.height))

    def within(self, long_side: int) -> "View":
        return View(self.frame.within(long_side), self.camera)
