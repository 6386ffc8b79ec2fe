"""The central square of a picture, and of its camera."""

import numpy as np
import torch
from jaxtyping import UInt8
from PIL import Image
from torch import Tensor

from covis.geometry.camera import Camera
from covis.geometry.frame import Frame, to_bytes


def _covering(width: int, height: int, size: int) -> tuple[int, int, int, int]:
    """The smallest resized picture that covers the square, and the square's corner in it."""
    width, height = (round(side * size / min(width, height)) for side in (width, height))
    return width, height, (width - size) // 2, (height - size) // 2


def square_pixels(frame: Frame, size: int) -> UInt8[Tensor, "3 size size"]:
    """With Lanczos's filter on 8-bit pixels, as the released model's training images were made."""
    width, height, left, top = _covering(frame.width, frame.height, size)
    pixels = to_bytes(frame.pixels) if frame.pixels.is_floating_point() else frame.pixels.movedim(0, -1).numpy()
    resized = np.array(Image.fromarray(pixels).resize((width, height), Image.Resampling.LANCZOS))
    return torch.from_numpy(resized[top : top + size, left : left + size].copy()).movedim(-1, 0)


def square_camera(camera: Camera, size: int) -> Camera:
    width, height, left, top = _covering(camera.width, camera.height, size)
    return camera.resized(width, height).square(left, top)
