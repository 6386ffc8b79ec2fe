"""What every camera file is read into."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from covis.geometry.camera import Camera

Distortion = Callable[[Float[np.ndarray, "n 2"]], Float[np.ndarray, "n 2"]]
"""From the pixels of the pinhole camera to the pixels of the real lens."""


@dataclass(frozen=True)
class CameraEntry:
    name: str | None
    """The image's file name, if the format stores one."""
    camera: Camera
    distortion: Distortion | None = None
