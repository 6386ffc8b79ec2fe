"""A splat coloured by how many views saw each part of it."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
import torch
from jaxtyping import UInt8

from covis.geometry.camera import Camera, inside
from covis.geometry.gaussians import SH_DC, Gaussians
from covis.report.depth_pictures import expected_depth
from covis.splatting.raster.render import render

Map = UInt8[np.ndarray, "height width"]
PALETTE = cv2.applyColorMap(np.arange(256, dtype=np.uint8), cv2.COLORMAP_VIRIDIS).reshape(256, 3)[:, ::-1]
LEGEND = "Yellow: all views see it. Purple: one does. Grey: outside every photo."
_UNSEEN = 128


def paint_covisibility(gaussians: Gaussians, views: Sequence[tuple[Camera, Map]]) -> Gaussians:
    """Each Gaussian takes its level from the view in which it lies closest to the drawn surface."""
    colours = np.full((len(gaussians), 3), _UNSEEN, np.uint8)
    best = np.full(len(gaussians), np.inf)
    for lens, levels in views:
        camera = lens.resized(*levels.shape[::-1])
        pixels, depths = camera.project(gaussians.means.numpy())
        (framed,) = inside(pixels, *levels.shape).nonzero()
        x, y = pixels[framed].astype(int).T
        misfit = np.abs(expected_depth(render(gaussians, camera))[y, x] / depths[framed] - 1)
        closer = misfit < best[framed]
        best[framed[closer]], colours[framed[closer]] = misfit[closer], PALETTE[levels[y, x][closer]]
    return replace(gaussians, sh_dc=(torch.from_numpy(colours) / 255 - 0.5) / SH_DC, sh_rest=gaussians.sh_rest[:, :0])
