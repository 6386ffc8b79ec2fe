"""A frame to be scored, with its camera if that is known."""

from dataclasses import dataclass

from covis.geometry.camera import Camera
from covis.geometry.frame import Frame
from covis.geometry.view import View
from covis.runtime.errors import CovisError
from covis.runtime.limits import MAX_SCORE_PIXELS, require_at_most


@dataclass(frozen=True, eq=False)
class Observation:
    """The camera may describe the frame at any size."""

    frame: Frame
    camera: Camera | None = None

    def __post_init__(self) -> None:
        if self.frame.depth is not None and self.camera is None:
            raise CovisError("depths need cameras")

    def resized(self, short_side: int) -> "Observation":
        factor = short_side / min(self.frame.width, self.frame.height)
        pixels = round(self.frame.width * factor) * round(self.frame.height * factor)
        require_at_most(pixels, MAX_SCORE_PIXELS, f"pixels in {self.frame.name} at size {short_side}")
        camera = self.camera and View(self.frame, self.camera).camera
        frame = self.frame.scaled(factor)
        return Observation(frame, camera and camera.resized(frame.width, frame.height))
