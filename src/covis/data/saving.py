"""Views as a posed scene on disk."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from covis.formats.cameras import colmap
from covis.formats.images import write_image
from covis.geometry.frame import Frame, to_bytes
from covis.geometry.view import View


def scene_files(names: Sequence[str] | None) -> list[str]:
    """What to claim before `write_scene`, given the names of any images."""
    model = ["sparse/", *(f"sparse/0/{name}" for name in colmap.FILES)]
    return model if names is None else [*model, "images/", *(f"images/{name}" for name in names)]


def write_scene(
    folder: Path, views: Sequence[View], with_images: bool, points: colmap.SparsePoints | None = None
) -> None:
    """A COLMAP model in sparse/0, and perhaps its pictures in images, with any masks in masks."""
    for frame in (view.frame for view in views if with_images):
        write_image(folder / "images" / frame.name, _with_alpha(frame))
        if frame.keep is not None:
            write_image(folder / "masks" / f"{frame.name}.png", frame.keep * np.uint8(255))
    colmap.write_colmap(folder / "sparse" / "0", {view.frame.name: view.camera for view in views}, points)


def stems(names: Sequence[str]) -> list[str]:
    """File names for pictures of these images. Where two would be the same, they gain their index."""
    plain = [Path(name).stem for name in names]
    uses = Counter(plain)
    return [stem if uses[stem] == 1 else f"{stem}-{index}" for index, stem in enumerate(plain)]


def _with_alpha(frame: Frame) -> np.ndarray:
    if frame.alpha is None:
        return to_bytes(frame.image)
    return to_bytes(torch.cat([frame.over(torch.zeros(3)) / frame.alpha.clamp(min=1e-6), frame.alpha[None]]))
