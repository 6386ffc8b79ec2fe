"""A 3×3 convolution of a map that is first doubled in size, in a quarter of the multiplications.

Mixing channels commutes with resizing. So each of the nine taps mixes them on the small map, and then an output pixel
is a weighted sum of six rows of six of those results.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Float, Int
from torch import Tensor, nn

from covis.networks.transformer import linear

Maps = Float[Tensor, "batch channels height width"]
Pixels = Float[Tensor, "*pixels channels"]
_BAND = 32  # Output rows at a time, so that the nine results stay in cache.


def doubled(maps: Maps) -> Maps:
    return F.interpolate(maps, scale_factor=2, mode="bilinear", align_corners=True)


class DoubledConvolution(nn.Conv2d):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, padding=1)

    def forward(self, maps: Maps, then: Callable[[Pixels], Pixels] = lambda pixels: pixels) -> Maps:
        """`then` is applied to each pixel of the result, which is then never held whole."""
        if not maps.is_cpu or len(maps) != 1:  # A GPU is faster with the one large call.
            return then(super().forward(doubled(maps)).movedim(1, -1)).movedim(-1, 1)
        pixels, weight = maps[0].movedim(0, -1), rearrange(self.weight, "o i y x -> (x y o) i").contiguous()
        (height, width), outputs = pixels.shape[:2], self.out_channels
        columns, column_weights = _terms(width)
        bands = []
        for rows, row_weights in zip(*(table.split(_BAND) for table in _terms(height)), strict=True):
            first, last = int(rows.min()) // 3, int(rows.max()) // 3
            mixed = linear(pixels[first : last + 1], weight).view(-1, 3 * outputs)
            wide = _sums(mixed, 3 * width * torch.arange(last + 1 - first)[:, None, None] + columns, column_weights)
            places = ((rows[:, None] // 3 - first) * 2 * width + torch.arange(2 * width)[:, None]) * 3
            band = _sums(wide.view(-1, outputs), places + rows[:, None] % 3, row_weights[:, None])
            bands.append(then(band.add_(self.get_parameter("bias"))))
        return torch.cat(bands).movedim(-1, 0)[None]


def _terms(size: int) -> tuple[Int[Tensor, "doubled 6"], Float[Tensor, "doubled 6"]]:
    """Along one axis: what each output reads, as 3 × its source's place + the tap, and with which weights."""
    doubling = F.interpolate(torch.eye(size)[None], scale_factor=2, mode="linear", align_corners=True)[0]
    weights, terms = rearrange(F.pad(doubling, (1, 1)).unfold(1, 3, 1), "source out tap -> out (source tap)").topk(6)
    return torch.where(weights > 0, terms, terms[:, :1]), weights


def _sums(table: Pixels, rows: Int[Tensor, "height width 6"], weights: Float[Tensor, "*broadcast 6"]) -> Pixels:
    each = weights.expand(rows.shape).flatten(0, 1)
    return F.embedding_bag(rows.flatten(0, 1), table, mode="sum", per_sample_weights=each).unflatten(0, rows.shape[:2])
