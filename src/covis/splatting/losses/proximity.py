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
_WIDTH, _STEPS, _BATCH = 64, 1000, 2048


@dataclass(frozen=True)
class Proximity:
    inside_weight: bool = True
    """Weigh centres in the frame by 1 / (covisibility + 1). Otherwise they all weigh 1."""
    outside_weight: bool = True
    """Weigh centres outside the frame by the scene score. Otherwise they weigh nothing."""

    def __call__(self, data: TrainingData, start: Gaussians) -> Loss:
        nearness = train_classifier(start.means.cpu(), start.means.device)

        def loss(step: Step) -> Tensor:
            parts = zip(step.models, step.renderings, strict=True)
            return torch.stack(
                [
                    (self.weights(data, step.index, drawn) * (1 - nearness(f.gaussians.means))).mean()
                    for f, drawn in parts
                ]
            ).sum()

        return loss

    def weights(self, data: TrainingData, index: int, drawn: Rendering) -> Float[Tensor, " n"]:
        counts, screen = data.covisibility[index], drawn.screen.detach().cpu().numpy()
        pixels = screen[:, :2] * np.float32(len(counts) / len(drawn.alpha))
        within = inside(pixels, *counts.shape) & (screen[:, DEPTH] > 0)
        weights = np.full(len(screen), max(0, (data.scene_score - 0.7) / 0.3) * self.outside_weight, np.float32)
        columns, rows = pixels[within].astype(int).T
        weights[within] = 1 / (counts[rows, columns] + 1) if self.inside_weight else 1
        return torch.from_numpy(weights).to(drawn.screen.device)


def train_classifier(points: Float[Tensor, "n 3"], device: str | torch.device = "cpu") -> Classifier:
    """A frozen three-layer MLP: near 1 on the cloud, near 0 from 2 % of its diagonal away."""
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
    network.requires_grad_(False).to(device)
    centre, half = centre.to(device), half.to(device)
    return lambda positions: network((positions - centre) / half).sigmoid()
