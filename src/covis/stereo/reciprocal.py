"""MASt3R's reciprocal matching of dense descriptors."""

import torch
from jaxtyping import Float, Int
from torch import Tensor

Descriptors = Float[Tensor, "height width channels"]
_ROUNDS = 10
_BLOCK = 1 << 22


def reciprocal_matches(first: Descriptors, second: Descriptors, step: int = 8) -> Int[Tensor, "n 2"]:
    """Flat pixel indices of mutual nearest neighbours, reached from a grid of seeds in the first image; sorted."""
    grid = torch.arange(first.shape[:2].numel(), device=first.device).view(first.shape[:2])
    a, b = first.flatten(0, 1), second.flatten(0, 1)
    here = grid[step // 2 :: step, step // 2 :: step].flatten()
    previous, found = torch.full_like(here, -1), []
    for _ in range(_ROUNDS):
        there = _nearest(a[here], b)
        back = here.clone()
        back[there != previous] = _nearest(b[there[there != previous]], a)
        found.append(torch.stack([here, there], dim=1)[back == here])
        here, previous = back[back != here], there[back != here]
    return torch.cat(found).unique(dim=0)


def two_way_matches(first: Descriptors, second: Descriptors, step: int = 8) -> Int[Tensor, "n 2"]:
    return torch.cat([reciprocal_matches(first, second, step), reciprocal_matches(second, first, step).flip(1)]).unique(
        dim=0
    )


def _nearest(queries: Float[Tensor, "n channels"], pool: Float[Tensor, "m channels"]) -> Int[Tensor, " n"]:
    return torch.cat([(block @ pool.T).argmax(1) for block in queries.split(max(_BLOCK // len(pool), 16))])
