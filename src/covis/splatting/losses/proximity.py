"""CoMapGS's proximity loss: a classifier of the starting cloud pulls stray Gaussians back, most where one view sees."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from scipy.spatial import KDTree
from torch import Tensor, nn

from covis.geometry.camera import inside
from covis.geometry.gaussians import Gaussians
from covis.runtime.progress import track
from covis.splatting.raster.layout import DEPTH
from covis.splatting.raster.render import Rendering
from covis.splatting.recipe import Loss, Step
from covis.splatting.training_data import TrainingData

Classifier = Callable[[Float[Tensor, "n 3"]], Float[Tensor, " n"]]
Weights = Callable[[int, Rendering], Float[Tensor, " n"]]
"""Of each Gaussian, from the index of a training view and its rendering."""
_WIDTH, _STEPS, _BATCH = 64, 1000, 2048
_STRAYS = 0.01  # The share of the cloud that may lie outside what the classifier calls near.
_REFRESH = 10  # Steps between two runs of the classifier. The centres move far less than it resolves meanwhile.
_TANGENTS = "tangents for the proximity loss"


@dataclass(frozen=True)
class Proximity:
    inside_weight: bool = True
    """Weigh centres in the frame by 1 / (covisibility + 1). Otherwise they all weigh 1."""
    outside_weight: bool = True
    """Weigh centres outside the frame by the scene score. Otherwise they weigh nothing."""

    def __call__(self, data: TrainingData, start: Gaussians) -> Loss:
        nearness = train_classifier(start.means.cpu(), start.means.device)
        weights = self.weights(data, start.means.device)

        def loss(step: Step) -> Tensor:
            terms = []
            for model, drawn in zip(step.models, step.renderings, strict=True):
                means = model.gaussians.means
                if step.number % _REFRESH == 1 or _TANGENTS not in model.statistics:
                    model.statistics[_TANGENTS] = _tangents(nearness, means)
                tangents = model.statistics[_TANGENTS]
                remoteness = (tangents[:, :3] * means).sum(1) + tangents[:, 3]
                terms.append((weights(step.index, drawn) * remoteness).mean())
            return torch.stack(terms).sum()

        return loss

    def weights(self, data: TrainingData, device: str | torch.device = "cpu") -> Weights:
        outside = max(0, (data.scene_score - 0.7) / 0.3) * self.outside_weight
        maps = [
            torch.from_numpy(1 / (counts * self.inside_weight + 1)).to(device, torch.float32)
            for counts in data.covisibility
        ]

        def weigh(index: int, drawn: Rendering) -> Float[Tensor, " n"]:
            weights, screen = maps[index], drawn.screen.detach()
            pixels = screen[:, :2] * (len(weights) / len(drawn.alpha))
            within = inside(pixels, *weights.shape) & (screen[:, DEPTH] > 0)
            columns, rows = pixels.where(within[:, None], 0).long().unbind(1)
            return weights[rows, columns].where(within, outside)

        return weigh


def _tangents(nearness: Classifier, means: Float[Tensor, "n 3"]) -> Float[Tensor, "n 4"]:
    """The slopes and the offset of the linear function that 1 − `nearness` is around each centre."""
    means = means.detach().requires_grad_()
    remoteness = 1 - nearness(means)
    (slopes,) = torch.autograd.grad(remoteness.sum(), means)
    return torch.stack([*slopes.T, remoteness - (slopes * means).sum(1)]).detach().T


def train_classifier(points: Float[Tensor, "n 3"], device: str | torch.device = "cpu") -> Classifier:
    """A frozen three-layer MLP: 1 on the cloud, and towards 0 from 2 % of its diagonal away.

    It must be flat on the cloud. Photos hold a depth only weakly, so even a slight slope drags true surfaces along.
    """
    low, high = torch.from_numpy(np.quantile(points.numpy(), [0.01, 0.99], axis=0)).float()
    diagonal = float((high - low).norm())
    centre, half = (low + high) / 2, ((high - low) / 2).clamp(min=0.05 * diagonal)
    generator = torch.Generator().manual_seed(0)
    candidates = centre + 1.2 * half * (2 * torch.rand(max(2 * len(points), 20_000), 3, generator=generator) - 1)
    gaps = KDTree(points.numpy()).query(candidates.numpy(), distance_upper_bound=0.02 * diagonal, workers=-1)[0]
    clear = torch.from_numpy(np.isinf(gaps))
    negatives = candidates[clear] if clear.any() else centre + 2 * (candidates - centre)

    sizes = (3, _WIDTH), (_WIDTH, _WIDTH), (_WIDTH, 1)
    first, second, third = layers = [nn.utils.skip_init(nn.Linear, *size) for size in sizes]
    for layer in layers:
        for tensor in layer.parameters():
            nn.init.normal_(tensor, std=math.sqrt(2 / layer.in_features), generator=generator)
    network = nn.Sequential(first, nn.ReLU(inplace=True), second, nn.ReLU(inplace=True), third, nn.Flatten(0))
    optimiser = torch.optim.Adam(network.parameters(), lr=3e-3, fused=True)
    labels = torch.cat([torch.ones(_BATCH), torch.zeros(_BATCH)])
    for _ in track(range(_STEPS), "Training the proximity classifier"):
        batch = torch.cat(
            [part[torch.randint(len(part), (_BATCH,), generator=generator)] for part in (points, negatives)]
        )
        optimiser.zero_grad()
        F.binary_cross_entropy_with_logits(network((batch - centre) / half), labels).backward()
        optimiser.step()
    edge = float(np.quantile(network.requires_grad_(False)((points - centre) / half).numpy(), _STRAYS))
    network.to(device)
    centre, half = centre.to(device), half.to(device)
    return lambda positions: (2 * (network((positions - centre) / half) - edge).sigmoid()).clamp(max=1)
