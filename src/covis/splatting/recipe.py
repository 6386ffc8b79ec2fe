"""A recipe is data over the one training loop."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float
from torch import Tensor

from covis.geometry.camera import Camera
from covis.geometry.gaussians import Gaussians
from covis.geometry.view import View
from covis.splatting.model import GaussianModel
from covis.splatting.raster.render import Rendering, render
from covis.splatting.training_data import TrainingData

PERIOD = 100
"""Strategies start their statistics afresh every this many steps, so a run can be saved there."""


@dataclass
class Step:
    """One step of training, as loss terms and growth strategies see it."""

    number: int
    """From 1."""
    total: int
    index: int
    view: View
    """The training view of that index, at this step's resolution."""
    models: Sequence[GaussianModel]
    sh_degree: int
    background: Float[Tensor, "3"] | None
    random: np.random.Generator
    renderings: Sequence[Rendering] = ()
    """Of the training view, one for each model."""

    @property
    def share(self) -> float:
        return self.number / self.total

    def render(self, model: GaussianModel, camera: Camera, gains: Float[Tensor, " n"] | None = None) -> Rendering:
        return render(
            model.gaussians, camera, background=self.background, sh_degree=self.sh_degree, opacity_gains=gains
        )


Loss = Callable[[Step], Float[Tensor, ""] | float]
"""Its result is added to the loss."""


class Strategy:
    """Hooks round the backward pass."""

    def before_backward(self, step: Step) -> None:
        pass

    def after_update(self, step: Step) -> None:
        """Runs with no gradients recorded, and may edit the models."""


@dataclass(frozen=True)
class Recipe:
    init: Callable[[TrainingData], Gaussians]
    steps: int
    rates: Mapping[str, float]
    """Learning rates, by the names of the tensors of `Gaussians`."""
    final_rate_shares: Mapping[str, float] = field(default_factory=dict)
    """These rates fall log-linearly to this share of their start."""
    models: int = 1
    """Trained side by side; the first is the result."""
    sh_degree: int = 3
    sh_interval: float = 0.05
    """The share of the run after which each further degree starts."""
    coarse_share: float = 0.0
    """This first share of the run trains at half the resolution."""
    ssim_share: float = 0.2
    dropout: tuple[float, float] = 0.0, 0.0
    """The share of the Gaussians hidden on each step, in the first half of the run and in the second."""
    random_background: bool = False
    losses: Sequence[Callable[[TrainingData, Gaussians], Loss]] = ()
    """Each is built from the data and the starting Gaussians."""
    strategies: Sequence[Callable[[TrainingData], Strategy]] = ()
    finish: Callable[[TrainingData, Gaussians], Gaussians] | None = None
    """Applied to the trained Gaussians."""
