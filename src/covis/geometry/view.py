"""A frame with its camera."""

from dataclasses import dataclass

from covis.geometry.camera import Camera
from covis.geometry.frame import Frame
from covis.runtime.errors import CovisError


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
