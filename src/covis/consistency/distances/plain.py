"""MEt3R's distances."""

import operator
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from covis.consistency.aligners.interface import Aligned
from covis.consistency.distances.interface import Distance
from covis.consistency.filters import Planes, resize
from covis.quality.lpips import Lpips
from covis.quality.psnr import decibels

_BLOCK = 1 << 19  # Values compared at once, so that they stay in cache.


def cosine_distance(first: Planes, second: Planes, epsilon: float = 1e-5) -> Planes:
    rows = max(_BLOCK // first[:, 0].numel(), 1)
    cosines = [
        torch.linalg.vecdot(a, b, dim=0)
        / (torch.linalg.vector_norm(a, dim=0) * torch.linalg.vector_norm(b, dim=0) + epsilon)
        for a, b in zip(first.split(rows, dim=1), second.split(rows, dim=1), strict=True)
    ]
    return 1 - torch.cat(cosines)[None]


def cosine(epsilon: float) -> Distance:
    return Distance(partial(_cosine, epsilon))


def lpips(weights: Path | None) -> Distance:
    return Distance(partial(_lpips, Lpips.alexnet(weights)))


def _cosine(epsilon: float, aligned: Aligned) -> Planes:
    return resize(cosine_distance(aligned.own[0], aligned.other[0], epsilon), aligned.mask.shape)


def _lpips(network: Lpips, aligned: Aligned) -> Planes:
    return network.map(2 * aligned.own[0] - 1, 2 * aligned.other[0] - 1)


def _colour_distance(aligned: Aligned) -> Planes:
    return _root(_squared_error(aligned))


def _squared_error(aligned: Aligned) -> Planes:
    return (aligned.own[0] - aligned.other[0]).square().mean(0, keepdim=True)


def _root(values: Tensor) -> Tensor:
    return values.clamp(min=1e-20).sqrt()  # The root of zero has no gradient.


def _ssim(aligned: Aligned) -> Planes:
    from torchmetrics.functional.image import structural_similarity_index_measure  # Slow to import.

    return structural_similarity_index_measure(aligned.own[0][None], aligned.other[0][None], return_full_image=True)[1][
        0
    ]


COLOUR_DISTANCES = {
    "mse": Distance(_squared_error, as_error=_root),
    "rmse": Distance(_colour_distance),
    "psnr": Distance(_squared_error, finish=decibels, as_error=_root, higher_is_better=True),
    "ssim": Distance(_ssim, as_error=partial(operator.sub, 1), higher_is_better=True),
}
