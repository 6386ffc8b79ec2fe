"""Hiding some Gaussians on each step, so that no picture rests on a few of them."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from covis.runtime.device import upload
from covis.splatting.model import GaussianModel
from covis.splatting.recipe import Recipe, Step
from covis.splatting.training_data import TrainingData

_CONFIRMED = "confirmed by stereo"
_EVERY = 50  # Steps between two looks at where the Gaussians have moved.
_ON_SURFACE = 0.03  # Of the depth.


def dropout_gains(recipe: Recipe, step: Step, model: GaussianModel) -> Float[Tensor, " n"] | None:
    """For the opacities: zero for the hidden Gaussians, and enough for the rest to make up for them."""
    share, means = recipe.dropout[step.share > 0.5], model.gaussians.means.detach()
    if not share:
        return None
    if recipe.confirmed_dropout == 1:
        return _gains(len(means), share, step.random)
    if step.number % _EVERY == 1 or _CONFIRMED not in model.statistics:
        model.statistics[_CONFIRMED] = confirmed(means, step.data)
    shares: Sequence[float] = share * recipe.confirmed_dropout, share
    few, many = (upload(_gains(len(means), part, step.random), means.device) for part in shares)
    return many.lerp(few, model.statistics[_CONFIRMED].float())


def confirmed(points: Float[Tensor, "n 3"], data: TrainingData) -> Bool[Tensor, " n"]:
    """Which points lie on a surface that the stereo measured in some view."""
    found = torch.zeros(len(points), dtype=torch.bool, device=points.device)
    for camera, measured in zip(data.cameras, data.depths, strict=True):
        projection = upload((camera.intrinsics @ camera.world_to_camera[:3]).astype(np.float32), points.device)
        x, y, z = torch.addmm(projection[:, 3:], projection[:, :3], points.T)
        # Points outside the frame read its border of NaN.
        depth = upload(np.pad(measured.depth, 1, constant_values=np.nan), points.device)
        row, column = (
            (v / z + 1).nan_to_num().clamp(0, n - 1).long() for v, n in zip((y, x), depth.shape, strict=True)
        )
        found |= (depth.take(row * depth.shape[1] + column) - z).abs() < _ON_SURFACE * z
    return found


def _gains(count: int, share: float, random: np.random.Generator) -> Float[Tensor, " count"]:
    """A stretch of one long table, which is quicker than drawing a number for each Gaussian."""
    table = _table(share, 2 ** (count.bit_length() + 1))
    return table[(start := int(random.integers(len(table) - count))) : start + count]


@lru_cache(maxsize=2)
def _table(share: float, count: int) -> Float[Tensor, " count"]:
    return torch.from_numpy((np.random.default_rng(0).random(count, np.float32) >= share) / np.float32(1 - share))
