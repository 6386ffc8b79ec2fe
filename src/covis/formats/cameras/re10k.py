"""RealEstate10K's camera files: a video's address, then a line for each frame."""

import re
from pathlib import Path

import numpy as np
from jaxtyping import Float

from covis.formats.cameras.entry import CameraEntry, describing
from covis.geometry.camera import Camera
from covis.runtime.errors import reading

_HEIGHT = 360


def is_re10k(path: Path) -> bool:
    """Datasets also keep captions and notes in .txt files."""
    if path.suffix.lower() != ".txt" or not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(re.search(rb"^\s*\d+([ \t]+[-+.\deE]+){18}\s*$", file.read(4096), re.MULTILINE))


def read_re10k(path: Path) -> list[CameraEntry]:
    """In file order, named by timestamp."""
    with reading(path, "RealEstate10K cameras"):
        rows = [words for words in map(str.split, path.read_text(encoding="utf-8-sig").splitlines()) if words]
        rows = rows[1:] if rows and len(rows[0]) == 1 else rows
        if {len(row) for row in rows} != {19}:
            raise ValueError("each frame needs a line of 19 numbers")
        entries = []
        for name, *numbers in rows:
            with describing(f"frame {name}"):
                fx, fy, cx, cy, _, _, *pose = map(float, numbers)
                entries.append(CameraEntry(name, normalised_camera(fx, fy, cx, cy, np.reshape(pose, (3, 4)))))
        return entries


def normalised_camera(fx: float, fy: float, cx: float, cy: float, world_to_camera: Float[np.ndarray, "3 4"]) -> Camera:
    """From intrinsics in units of the frame's sides. The frame gets the shape that makes its pixels square."""
    unit = Camera(1, 1, fx, fy, cx, cy, np.vstack([world_to_camera, [0, 0, 0, 1]]))
    return unit.resized(round(_HEIGHT * fy / fx), _HEIGHT)
