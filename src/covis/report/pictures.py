"""Maps and images as pictures for people."""

import base64
from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import UInt8

from covis.consistency.results import ErrorMap
from covis.formats.images import jpeg_bytes
from covis.geometry.arrays import RgbImage

HEAT: UInt8[np.ndarray, "256 3"] = cv2.applyColorMap(np.arange(256, dtype=np.uint8), cv2.COLORMAP_INFERNO).reshape(
    256, 3
)[:, ::-1]
NOT_COMPARED = np.array([70, 100, 130])


def error_levels(found: ErrorMap) -> UInt8[np.ndarray, "height width"]:
    """255 stands for an error of 1 or more."""
    return (found.error.clip(0, 1) * 255).round().astype(np.uint8)


def error_picture(image: RgbImage, found: ErrorMap) -> RgbImage:
    """The error in heat colours over the dimmed frame. What was not compared is slate blue."""
    colours = np.where(found.overlap[..., None], HEAT[error_levels(found)], NOT_COMPARED)
    return (0.8 * colours + 0.2 * image.mean(-1, keepdims=True)).astype(np.uint8)


def side_by_side(pictures: Sequence[RgbImage]) -> RgbImage:
    height = max(len(picture) for picture in pictures)
    return np.hstack([np.pad(p, ((0, height - len(p)), (0, 4), (0, 0)), constant_values=255) for p in pictures])[:, :-4]


def reduced(picture: UInt8[np.ndarray, "height width *channels"], long_side: int) -> UInt8[np.ndarray, "..."]:
    factor = min(long_side / max(picture.shape[:2]), 1)
    size = [max(round(factor * side), 1) for side in picture.shape[1::-1]]
    return cv2.resize(picture, size, interpolation=cv2.INTER_AREA)


def data_url(picture: RgbImage) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(jpeg_bytes(picture, 85)).decode()
