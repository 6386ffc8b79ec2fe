"""A dense start: every view's surfaces, measured where views overlap and guessed where they do not."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from covis.geometry.arrays import Plane
from covis.geometry.camera import inside, pixel_centres
from covis.geometry.gaussians import Gaussians
from covis.geometry.sampling import sample
from covis.runtime.device import threaded_map
from covis.splatting.init.completion import complete_depths
from covis.splatting.init.points import lift
from covis.splatting.init.sight_lines import Blocks, before_the_subject, cleared
from covis.splatting.training_data import TrainingData

_FINEST, _TRIAL = 2.0, 8.0  # Pixels between Gaussians.
_SAME_SURFACE = 0.02
_SIZE, _OPACITY = 0.6, 0.15
_SCATTER, _INFORMED_SCATTER = 0.05, 0.015  # Of a guessed depth: from the surfaces around, and from a depth map.


@dataclass(frozen=True)
class DenseInit:
    budget: int
    """About the most Gaussians to place in the frames."""
    single_view: bool = True
    """Also where no second view confirms the depth."""

    def __call__(self, data: TrainingData) -> Gaussians:
        depths = complete_depths(data) if self.single_view else [found.depth for found in data.depths]
        blocks = before_the_subject(data.capture)

        def place(spacing: float) -> Gaussians:
            return Gaussians.join(
                *threaded_map(lambda index: _lift_view(data, depths, index, spacing, blocks), range(len(depths)))
            )

        return place(max(_TRIAL * math.sqrt(len(place(_TRIAL)) / self.budget), _FINEST))


def _lift_view(data: TrainingData, depths: Sequence[Plane], index: int, spacing: float, blocks: Blocks) -> Gaussians:
    """The surfaces that no earlier view has placed."""
    view, found = data.views[index], data.depths[index]
    size = math.ceil(view.frame.width / spacing), math.ceil(view.frame.height / spacing)
    pixels = pixel_centres(*size[::-1]) * np.divide((view.frame.width, view.frame.height), size)
    depth = sample(depths[index], pixels, nearest=True)
    chosen = np.isfinite(depth) & sample(view.frame.content, pixels)
    points = view.camera.unproject(pixels, depth)
    for other in (other for other in found.seen_by if other < index):
        there, z = data.views[other].camera.project(points)
        same = np.abs(sample(depths[other], there, nearest=True) - z) < _SAME_SURFACE * z
        chosen &= ~(same & inside(there, *depths[other].shape))
    # Faint Gaussians, with the guesses scattered along their rays, leave training a choice of depths.
    guessed = np.isnan(sample(found.depth, pixels, nearest=True))
    informed = data.has_depth_prior(view)
    scatter = np.random.default_rng(index).normal(0, _INFORMED_SCATTER if informed else _SCATTER, depth.shape)
    depth, camera = depth * np.exp(guessed * scatter), view.camera.resized(*size)
    image = cv2.resize(view.frame.array(), size, interpolation=cv2.INTER_AREA)
    doubted = guessed & (not informed and not view.frame.is_cut_out)
    sure, guesses = (lift(camera, depth, image, chosen & part, _SIZE, _OPACITY) for part in (~doubted, doubted))
    return Gaussians.join(sure, cleared(guesses, camera, blocks))
