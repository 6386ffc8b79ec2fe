"""FSGS (Zhu et al. 2024): rendered depth must correlate with a depth model's, in training and in pseudo views."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from covis.geometry.gaussians import Gaussians
from covis.splatting.pseudo import pseudo_cameras
from covis.splatting.recipe import Loss, Step
from covis.splatting.training_data import TrainingData

Map = Float[Tensor, "height width"]


@dataclass(frozen=True)
class DepthCorrelation:
    pseudo_weight: float
    pseudo_every: int

    def __call__(self, data: TrainingData, start: Gaussians) -> Loss:
        model, draw = data.depth_model, pseudo_cameras(data)
        assert model
        priors = [model.inverse_depth(view.frame.image).to(start.means.device) for view in data.views]

        def loss(step: Step) -> Tensor:
            prior, depth = priors[step.index], step.renderings[0].depth
            mismatch = torch.minimum(_decorrelation(-prior, depth), _decorrelation(1 / (prior + 200), depth))
            total = (0.05 if step.share <= 0.95 else 0.001) * mismatch
            if 0.2 < step.share < 0.95 and step.number % self.pseudo_every == 0:
                drawn = step.render(step.models[0], draw(step.random))
                ramp = min(1, (step.share - 0.2) / 0.05)
                total = total + ramp * self.pseudo_weight * _decorrelation(
                    -model.inverse_depth(drawn.colour).to(depth.device), drawn.depth
                )
            return total

        return loss


def _decorrelation(first: Map, second: Map) -> Float[Tensor, ""]:
    """1 − Pearson's correlation."""
    return 1 - F.cosine_similarity(
        (first - first.mean()).flatten(), (second - second.mean()).flatten(), dim=0, eps=1e-12
    )
