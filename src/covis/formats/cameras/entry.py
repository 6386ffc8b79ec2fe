"""Cameras as files describe them."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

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
    folder: Path | None = None
    """Where the images are, if the format says."""
