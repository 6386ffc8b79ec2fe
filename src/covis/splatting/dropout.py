"""Hiding some Gaussians on each step, so that no picture rests on a few of them."""

from functools import lru_cache

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from covis.runtime.device import upload
from covis.splatting.confirmation import by_confirmation
from covis.splatting.model import GaussianModel
from covis.splatting.recipe import Recipe, Step


def dropout_gains(recipe: Recipe, step: Step, model: GaussianModel) -> Float[Tensor, " n"] | None:
    """For the opacities: zero for the hidden Gaussians, and enough for the rest to make up for them."""
    share, means = recipe.dropout[step.share > 0.5], model.gaussians.means
    if not share:
        return None
    if recipe.confirmed_dropout == 1:
        return _gains(len(means), share, step.random)
    few, many = (_gains(len(means), part, step.random) for part in (share * recipe.confirmed_dropout, share))
    return torch.as_tensor(by_confirmation(step, model, upload(few, means.device), upload(many, means.device)))


def _gains(count: int, share: float, random: np.random.Generator) -> Float[Tensor, " count"]:
    """A stretch of one long table, which is quicker than drawing a number for each Gaussian."""
    table = _table(share, 2 ** (count.bit_length() + 1))
    return table[(start := int(random.integers(len(table) - count))) : start + count]


@lru_cache(maxsize=2)
def _table(share: float, count: int) -> Float[Tensor, " count"]:
    return torch.from_numpy((np.random.default_rng(0).random(count, np.float32) >= share) / np.float32(1 - share))
