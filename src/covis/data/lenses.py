"""From what a real lens saw to what a pinhole camera would have."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from covis.formats.cameras.entry import CameraEntry
from covis.geometry.camera import Camera, pixel_centres
from covis.geometry.distortion import Distortion
from covis.geometry.frame import Frame
from covis.geometry.sampling import sample
from covis.geometry.view import View

_ZOOMS = np.arange(1, 1.5, 0.002).tolist()


def pinhole_camera(entry: CameraEntry) -> Camera:
    """Zoomed in just enough that every pixel has a source in the distorted image."""
    c = entry.camera
    if not entry.distortion:
        return c
    zoom = _zoom(entry.distortion, (c.width, c.height), (c.fx, c.fy), (c.cx, c.cy))
    return replace(c, fx=zoom * c.fx, fy=zoom * c.fy)


def pinhole_view(frame: Frame, entry: CameraEntry) -> View:
    """The frame, with its masks and depth, as `pinhole_camera` sees it."""
    view = View(frame, pinhole_camera(entry))
    if not entry.distortion:
        return view
    ideal, real = view.camera, entry.camera.resized(frame.width, frame.height)
    lenses = ((camera.fx, camera.fy, camera.cx, camera.cy) for camera in (ideal, real))
    sources = _sources(entry.distortion, frame.height, frame.width, *lenses)

    def resampled(plane: Tensor) -> Tensor:
        if plane.ndim == 3:
            return torch.from_numpy(sample(frame.array(), sources)).movedim(-1, 0)
        return torch.from_numpy(sample(plane.contiguous().numpy(), sources, nearest=plane is not frame.alpha))

    return View(replace(frame.map(resampled), focal=None), ideal)


@lru_cache(maxsize=2)
def _sources(
    distortion: Distortion, height: int, width: int, ideal: tuple[float, ...], real: tuple[float, ...]
) -> Float[np.ndarray, "height width 2"]:
    """Where the real lens shows each pixel. Lenses are fx, fy, cx and cy. Most photos share theirs with the last."""
    return distortion((pixel_centres(height, width) - ideal[2:]) / ideal[:2]) * real[:2] + real[2:]


@lru_cache(maxsize=64)
def _zoom(distortion: Distortion, *lens: tuple[float, float]) -> float:
    size, focal, centre = map(np.array, lens)
    rays = ((pixel_centres(9, 9) - 0.5) / 8 * size - centre) / focal
    fits = (z for z in _ZOOMS if (np.abs((distortion(rays / z) * focal + centre) / size - 0.5) <= 0.501).all())
    return next(fits, 1.0)
