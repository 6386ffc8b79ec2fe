"""Losses beside the photometric one. Each is built from the training data and the starting Gaussians."""

from collections.abc import Callable

from covis.geometry.gaussians import Gaussians
from covis.splatting.losses.proximity import Proximity
from covis.splatting.losses.smoothness import DepthSmoothness
from covis.splatting.recipe import Loss
from covis.splatting.training_data import TrainingData

LOSSES: dict[str, Callable[[TrainingData, Gaussians], Loss]] = {
    "proximity": Proximity(),
    "smoothness": DepthSmoothness(0.3),
}
"""What `--losses` can add to any recipe."""
