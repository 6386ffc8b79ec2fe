"""A splat should look the same when it is drawn larger. Left alone, Gaussians become needles that need 3DGS's fixed
screen blur to be seen at all."""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from covis.geometry.gaussians import Gaussians
from covis.splatting.raster.layout import SCREEN_BLUR
from covis.splatting.recipe import Loss, Step
from covis.splatting.training_data import TrainingData

_BLUR = SCREEN_BLUR / 9 + 1 / 12  # Like drawing at three times the size and reducing, in a ninth of the time.
_EVERY = 13  # It costs a second rendering. The number shares no factor with the other periods.


@dataclass(frozen=True)
class Magnification:
    """The squared difference between the two pictures, on steps at the full resolution."""

    weight: float

    def __call__(self, data: TrainingData, start: Gaussians) -> Loss:
        def loss(step: Step) -> Tensor | float:
            if step.number % _EVERY or step.view.camera.width != data.cameras[step.index].width:
                return 0.0
            large = step.render(step.models[0], step.view.camera, step.gains[0], blur=_BLUR, antialiased=True)
            return self.weight * _EVERY * F.mse_loss(large.colour, step.renderings[0].colour)

        return loss
