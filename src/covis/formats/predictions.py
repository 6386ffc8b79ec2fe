"""The results.npz that Depth Anything 3 exports: a depth map and a camera for each image, in the order it was given."""

from pathlib import Path

import numpy as np
from jaxtyping import Float

from covis.formats.cameras.entry import CameraEntry, describing
from covis.geometry.camera import Camera
from covis.runtime.errors import reading

_DOUBTED = 0.05  # Its confidence has no fixed scale, so this share of each map, the least sure, counts as unknown.


def read_predicted_depths(path: Path) -> Float[np.ndarray, "images height width"]:
    """NaN where unknown."""
    with reading(path, "predicted depths"), np.load(path) as arrays:
        depths = _part(arrays, "depth").astype(np.float32)
        if "conf" in arrays:
            confidence = _part(arrays, "conf")
            depths = np.where(confidence < np.quantile(confidence, _DOUBTED, (1, 2), keepdims=True), np.nan, depths)
        return depths


def read_predicted_cameras(path: Path) -> list[CameraEntry]:
    """`extrinsics` are world to camera, and `intrinsics` are in the pixels of the depth maps."""
    with reading(path, "predicted cameras"), np.load(path) as arrays:
        entries, (_, height, width) = [], _part(arrays, "depth").shape
        for row, (pose, k) in enumerate(zip(_part(arrays, "extrinsics"), _part(arrays, "intrinsics"), strict=True)):
            with describing(f"image {row}"):
                pose = np.vstack([pose[:3], [0, 0, 0, 1]])
                entries.append(CameraEntry(None, Camera(width, height, k[0, 0], k[1, 1], k[0, 2], k[1, 2], pose)))
        return entries


def _part(arrays: np.lib.npyio.NpzFile, name: str) -> np.ndarray:
    if name not in arrays or (part := arrays[name]).ndim != 3 or not part.size:
        raise ValueError(f"it has no {name!r} with one matrix for each image")
    return part
