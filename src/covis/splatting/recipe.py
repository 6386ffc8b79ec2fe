"""A recipe is data over the one training loop."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Float
from torch import Tensor

from covis.geometry.camera import Camera
from covis.geometry.gaussians import Gaussians
from covis.geometry.view import View
from covis.splatting.init.dense import DenseInit
from covis.splatting.model import GaussianModel
from covis.splatting.raster.layout import MIN_ALPHA
from covis.splatting.raster.render import Rendering, render
from covis.splatting.training_data import TrainingData

PERIOD = 100
"""Strategies edit the Gaussians every this many steps, and a run is saved as often."""


@dataclass
class Step:
    """One step of training, as losses and strategies see it."""

    data: TrainingData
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
    cutoff: float = MIN_ALPHA
    gains: Sequence[Float[Tensor, " n"] | None] = ()
    """By which dropout multiplies each model's opacities."""
    renderings: Sequence[Rendering] = ()
    """Of the training view, one for each model."""

    @property
    def share(self) -> float:
        return self.number / self.total

    def render(
        self, model: GaussianModel, camera: Camera, gains: Float[Tensor, " n"] | None = None, **options: Any
    ) -> Rendering:
        """With this step's background and colours. `options` are further arguments of `render`."""
        options |= {"background": self.background, "sh_degree": self.sh_degree, "cutoff": self.cutoff}
        return render(model.gaussians, camera, opacity_gains=gains, **options)


Loss = Callable[[Step], Float[Tensor, ""] | float]
"""Its result is added to the loss."""


class Strategy:
    """Adds, removes or changes Gaussians. All strategies gather before any edits, so any can be combined.

    class PruneUnseen(Strategy):
        def after_backward(self, step):
            step.models[0].gather("sightings", step.renderings[0].visible.float())

        def after_update(self, step):
            if step.number % 100 == 0:
                step.models[0].edit(step.models[0].statistics.pop("sightings") > 0)
    """

    def before_backward(self, step: Step) -> None:
        """Ask here for gradients to be retained."""

    def after_backward(self, step: Step) -> None:
        """Read the renderings here, and keep what is needed in the models' `statistics`. Do not edit the models."""

    def after_update(self, step: Step) -> None:
        """Edit the models here. Another strategy may have done so already, so the renderings' rows may not fit."""


@dataclass(frozen=True)
class Recipe:
    """How to train. The defaults are a plain baseline: a dense start, and the photometric loss alone.

    covis.splat("photos", "out", recipe=Recipe(steps=500, losses=[DepthSmoothness(0.3)]))
    """

    init: Callable[[TrainingData], Gaussians] = field(default=DenseInit(budget=100_000))
    steps: int = 1000
    rates: Mapping[str, float] = field(default_factory=dict)
    """Learning rates, by the names of the tensors of `Gaussians`. Those left out are `default_rates`."""
    final_rate_shares: Mapping[str, float] = field(default_factory=dict)
    """These rates fall log-linearly to this share of their start."""
    models: int = 1
    """Trained side by side; the first is the result."""
    sh_degree: int = 3
    sh_interval: float = 0.05
    """The share of the run after which each further degree starts."""
    sh_every: int = 1
    """The view-dependent colours learn on one step in this many. They are most of a Gaussian's numbers."""
    coarse_share: float = 0.0
    """This first share of the run trains at half the resolution."""
    small_every: int = 0
    """Afterwards, one step in this many trains at about the smallest size that splats are shown at. Renderers widen
    Gaussians by a fixed part of a pixel, so a splat trained at one size alone is too dense when drawn smaller."""
    cutoff: float = MIN_ALPHA
    """`render`'s, until the last tenth of the run."""
    betas: tuple[float, float] = 0.9, 0.999
    """Adam's."""
    ssim_share: float = 0.2
    dropout: tuple[float, float] = 0.0, 0.0
    """The share of the Gaussians hidden on each step, in the first half of the run and in the second."""
    confirmed_dropout: float = 1.0
    """That share is multiplied by this for the Gaussians that lie on a surface which the stereo measured."""
    random_background: bool = False
    exposure: bool = False
    """Whether to learn each photo's exposure and white balance."""
    losses: Sequence[Callable[[TrainingData, Gaussians], Loss]] = ()
    """Each is built from the training data and the starting Gaussians."""
    strategies: Sequence[Strategy] = ()
    finish: Callable[[TrainingData, Gaussians], Gaussians] | None = None
    """Applied to the trained Gaussians."""


def default_rates(data: TrainingData) -> dict[str, float]:
    """The centres' is a share of a pixel's footprint, so that the scene's units do not matter."""
    rates = {"log_scales": 0.04, "quaternions": 3e-3, "opacity_logits": 0.05, "sh_dc": 1e-2, "sh_rest": 5e-4}
    return {"means": 0.6 * data.pixel_size, **rates}
