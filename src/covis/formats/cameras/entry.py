"""Cameras as files describe them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from covis.formats.listing import natural_order
from covis.geometry.camera import Camera
from covis.geometry.distortion import Distortion
from covis.runtime.errors import CovisError, listed


@dataclass(frozen=True)
class CameraEntry:
    name: str | None
    """The image's file name, if the format stores one."""
    camera: Camera
    distortion: Distortion = field(default_factory=Distortion)
    folder: Path | None = None
    """Where the images are, if the format says."""
    mask: Path | None = None


@contextmanager
def describing(what: str) -> Iterator[None]:
    """Say which of a file's cameras is at fault."""
    try:
        yield
    except (CovisError, ValueError) as error:
        raise ValueError(f"{what}: {error}") from error


def tracked(poses: dict[str, np.ndarray], path: Path) -> list[str]:
    """The names with finite poses. Phones and scanners write NaN or infinity where they lost track."""
    lost = [name for name, pose in poses.items() if not np.isfinite(pose).all()]
    if len(lost) == len(poses):
        raise ValueError("it lists no image with a finite pose")
    if lost:
        logging.getLogger("covis").warning(f"In {path}, the pose of {listed(lost)} is not finite: left out.")
    return sorted(poses.keys() - lost, key=natural_order)
