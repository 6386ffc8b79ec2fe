"""A recipe is data over the one training loop."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float
from torch import Tensor

from covis.formats.posed import View
from covis.geometry.camera import Camera
from covis.geometry.gaussians import Gaussians
from covis.splatting.evidence import Evidence
from covis.splatting.field import Field
from covis.splatting.raster.render import Rendering, render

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
    fields: Sequence[Field]
    sh_degree: int
    background: Float[Tensor, "3"] | None
    random: np.random.Generator
    renderings: Sequence[Rendering] = ()
    """Of the training view, one for each field."""

    @property
    def share(self) -> float:
        return self.number / self.total

    def render(self, field: Field, camera: Camera, gains: Float[Tensor, " n"] | None = None) -> Rendering:
        return render(
            field.gaussians, camera, background=self.background, sh_degree=self.sh_degree, opacity_gains=gains
        )


Term = Callable[[Step], Float[Tensor, ""] | float]
"""Its result is added to the loss."""


class Growth:
    """Hooks round the backward pass."""

    def before_backward(self, step: Step) -> None:
        pass

    def after_update(self, step: Step) -> None:
        """Runs with no gradients recorded, and may edit the fields."""


@dataclass(frozen=True)
class Recipe:
    start: Callable[[Evidence], Gaussians]
    steps: int
    rates: Mapping[str, float]
    """Learning rates, by the names of the tensors of `Gaussians`."""
    final_rate_shares: Mapping[str, float] = field(default_factory=dict)
    """These rates fall log-linearly to this share of their start."""
    fields: int = 1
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
    terms: Sequence[Callable[[Evidence, Gaussians], Term]] = ()
    """Each is built from the evidence and the starting Gaussians."""
    growth: Sequence[Callable[[Evidence], Growth]] = ()
    finish: Callable[[Evidence, Gaussians], Gaussians] | None = None
    """Applied to the trained Gaussians."""
