"""Guessed content past the frames' edges."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F

from covis.geometry.gaussians import Gaussians
from covis.runtime.progress import track
from covis.splatting.init.points import lift
from covis.splatting.init.sight_lines import before_anything, cleared
from covis.splatting.raster.render import render
from covis.splatting.training_data import TrainingData
from covis.stereo.filling import smooth

_CELLS, _MARGIN = 84, 25  # Coarse cells along a frame's long side, and added on every side.
_SAMPLES = 3
_BEHIND = 1.7  # A guess that is too near hides real surfaces from other views.


def with_margins(data: TrainingData, trained: Gaussians) -> Gaussians:
    """Look through each camera with a wider frame, and fill what is empty from the surfaces around it.

    It comes after training, which would paint plain walls on these distant guesses and let the walls fade.
    """
    scene = trained
    # With cameras all round, a guess among them would block other views, so it goes behind the scene.
    nearest = 1.3 * np.quantile(data.depth_sample, 0.98) if data.all_round else 0
    blocks = before_anything(data.capture, trained.means.numpy())
    for view in track([view for view in data.views if not view.frame.is_cut_out], "Filling past the edges"):
        factor = _CELLS / max(view.frame.width, view.frame.height)
        coarse = view.camera.resized(
            max(round(view.frame.width * factor), 1), max(round(view.frame.height * factor), 1)
        )
        width, height = coarse.width + 2 * _MARGIN, coarse.height + 2 * _MARGIN
        camera = replace(coarse, width=width, height=height, cx=coarse.cx + _MARGIN, cy=coarse.cy + _MARGIN)
        drawn = render(scene, camera.resized(width * _SAMPLES, height * _SAMPLES))
        *sums, alpha = F.avg_pool2d(torch.cat([drawn.colour, drawn.depth[None], drawn.alpha[None]]), _SAMPLES).numpy()
        known = alpha > 0.7
        if known.any():
            *colour, depth = (smooth(plane / np.maximum(alpha, 1e-6), known, None, reach=5) for plane in sums)
            guesses = lift(camera, _BEHIND * depth.clip(min=nearest), np.dstack(colour), ~known, size=0.8, opacity=0.9)
            guesses = cleared(guesses, camera, blocks)
            scene = Gaussians.join(scene, replace(guesses, sh_rest=torch.zeros(len(guesses), *scene.sh_rest.shape[1:])))
    return scene
