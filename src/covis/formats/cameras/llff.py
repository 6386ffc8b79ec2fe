"""LLFF's poses_bounds.npy."""

from pathlib import Path

import numpy as np

from covis.formats.cameras.entry import CameraEntry, describing
from covis.geometry.camera import Camera
from covis.runtime.errors import reading


def read_llff(path: Path) -> list[CameraEntry]:
    """The depth bounds are not read: they were computed with the test images."""
    with reading(path, "LLFF poses"):
        rows = np.load(path, mmap_mode="r")
        if rows.ndim != 2 or rows.shape[1] != 17 or not len(rows):
            raise ValueError(f"its shape is {rows.shape}, not N × 17")
        entries = []
        for row, columns in enumerate(rows[:, :15].reshape(-1, 3, 5).swapaxes(1, 2)):
            down, right, backwards, position, (height, width, focal) = columns
            with describing(f"row {row}"):
                lens = Camera(round(width), round(height), focal, focal, width / 2, height / 2)
                entries.append(CameraEntry(None, lens.placed(np.stack([right, down, -backwards]), position)))
        return entries
