"""A guessed backdrop, for new views that look where no photo did, or through a gap between surface and guess."""

from dataclasses import replace

import numpy as np
import torch
from scipy.special import softmax

from covis.geometry.camera import pixel_centres
from covis.geometry.gaussians import Gaussians
from covis.splatting.init.points import round_gaussians
from covis.splatting.training_data import TrainingData

_COUNT, _GLANCE = 600, 8
_SHARPNESS = 15  # Colours are mixed over about 1/√this radians.
_PAST = np.radians(25)  # How far it reaches past photos that all face one way.


def with_backdrop(data: TrainingData, gaussians: Gaussians) -> Gaussians:
    """A sphere behind everything, in the blurred colours of the nearest directions that were photographed."""
    if any(view.frame.is_cut_out for view in data.views):
        return gaussians
    grid, ones = pixel_centres(_GLANCE, _GLANCE).reshape(-1, 2), np.ones(_GLANCE**2)
    rays = np.concatenate([c.resized(_GLANCE, _GLANCE).unproject(grid, ones) - c.position for c in data.cameras])
    seen = np.concatenate([view.frame.resized(_GLANCE, _GLANCE).array().reshape(-1, 3) for view in data.views])
    heights, turns = np.linspace(-1, 1, _COUNT), np.arange(_COUNT) * np.pi * (3 - np.sqrt(5))
    sphere = np.column_stack([np.sqrt(1 - heights**2) * f(turns) for f in (np.cos, np.sin)] + [heights])
    cosines = sphere @ rays.T / np.linalg.norm(rays, axis=1)
    kept = data.all_round | (cosines.max(1) > np.cos(_PAST))
    sphere, colours = sphere[kept], softmax(_SHARPNESS * cosines[kept], axis=1) @ seen
    centre = np.mean([camera.position for camera in data.cameras], axis=0)
    reach = np.quantile(np.linalg.norm(gaussians.means.numpy() - centre, axis=1), 0.9995)
    radius = 1.5 * max(reach, 2 * data.extent)
    sizes = np.full(len(sphere), 0.8 * radius * np.sqrt(4 * np.pi / _COUNT))
    backdrop = round_gaussians(centre + radius * sphere, colours, sizes, opacity=0.95)
    return Gaussians.join(gaussians, replace(backdrop, sh_rest=torch.zeros(len(sphere), *gaussians.sh_rest.shape[1:])))
