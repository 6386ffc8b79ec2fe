"""Users' masks and depths, from files or arrays."""

from pathlib import Path

import numpy as np
from torch import Tensor

from covis.formats.images import read_depth_image, read_image
from covis.runtime.errors import reading

MapSource = Path | np.ndarray | Tensor


def read_depth(source: MapSource) -> np.ndarray:
    if not isinstance(source, Path):
        return _as_array(source)
    if source.suffix.lower() == ".png":
        return read_depth_image(source)
    with reading(source, "a depth map"):
        return _as_array(np.load(source, mmap_mode="r").squeeze())


def read_mask(source: MapSource) -> np.ndarray:
    """Masks are saved as 0 and 255, as 0 and 1, or as transparency."""
    if isinstance(source, Path):
        frame = read_image(source, profile=False)
        source = frame.image.amax(0) if frame.mask is None else frame.mask
    values = _as_array(source)
    return values > values.max(initial=0) / 2


def _as_array(values: np.ndarray | Tensor) -> np.ndarray:
    return values.detach().float().cpu().numpy() if isinstance(values, Tensor) else np.array(values, np.float32)
