"""CoR-GS (Zhang et al. 2024): two models must agree on a view that neither has a photo of."""

from dataclasses import dataclass

from torch import Tensor

from covis.geometry.gaussians import Gaussians
from covis.quality.ssim import photometric_loss
from covis.splatting.pseudo import pseudo_cameras
from covis.splatting.recipe import Loss, Step
from covis.splatting.training_data import TrainingData


@dataclass(frozen=True)
class CoRegularisation:
    begins: float
    """As a share of the run."""

    def __call__(self, data: TrainingData, start: Gaussians) -> Loss:
        draw = pseudo_cameras(data)

        def loss(step: Step) -> Tensor | float:
            if step.share < self.begins:
                return 0.0
            camera = draw(step.random)
            first, second = (step.render(model, camera).colour for model in step.models)
            return photometric_loss(first, second) + photometric_loss(second, first)

        return loss
