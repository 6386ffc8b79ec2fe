"""The dense prediction head of DUSt3R and MASt3R (after Ranftl et al. 2021)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from covis.networks.doubled_convolution import DoubledConvolution, Maps, Pixels, doubled

_WIDTHS = 96, 192, 384, 768
_FUSED = 256


class _Residual(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.conv2 = (nn.Conv2d(_FUSED, _FUSED, 3, padding=1) for _ in range(2))

    def forward(self, maps: Maps) -> Maps:
        return maps + self.conv2(self.conv1(maps.relu()).relu_())


class _Fusion(nn.Module):
    def __init__(self, has_skip: bool) -> None:
        super().__init__()
        self.resConfUnit1 = _Residual() if has_skip else nn.Identity()
        self.resConfUnit2 = _Residual()
        self.out_conv = nn.Conv2d(_FUSED, _FUSED, 1)

    def forward(self, level: Maps, coarser: Maps | None) -> Maps:
        """Whoever takes the result doubles it: a 1×1 convolution commutes with that, and costs a quarter before it."""
        if coarser is not None:
            level = doubled(coarser)[..., : level.shape[2], : level.shape[3]] + self.resConfUnit1(level)
        return self.out_conv(self.resConfUnit2(level))


class DptHead(nn.Module):
    def __init__(self, token_widths: Sequence[int]) -> None:
        super().__init__()
        resizers = (
            nn.ConvTranspose2d(_WIDTHS[0], _WIDTHS[0], 4, stride=4),
            nn.ConvTranspose2d(_WIDTHS[1], _WIDTHS[1], 2, stride=2),
            nn.Identity(),
            nn.Conv2d(_WIDTHS[3], _WIDTHS[3], 3, stride=2, padding=1),
        )
        self.act_postprocess = nn.ModuleList(
            nn.Sequential(nn.Conv2d(tokens, width, 1), resizer)
            for tokens, width, resizer in zip(token_widths, _WIDTHS, resizers, strict=True)
        )
        self.scratch = nn.ModuleDict()
        for level, width in enumerate(_WIDTHS, 1):
            self.scratch[f"layer{level}_rn"] = nn.Conv2d(width, _FUSED, 3, padding=1, bias=False)
            self.scratch[f"refinenet{level}"] = _Fusion(has_skip=level < 4)
        self.head = nn.ModuleDict(
            {"0": DoubledConvolution(_FUSED, 128), "2": DoubledConvolution(128, 128), "4": nn.Conv2d(128, 4, 1)}
        )

    def forward(self, levels: Sequence[Maps]) -> Float[Tensor, "batch 4 height width"]:
        fused = None
        for level in (4, 3, 2, 1):
            maps = self.act_postprocess[level - 1](levels[level - 1].contiguous(memory_format=torch.channels_last))
            fused = self.scratch[f"refinenet{level}"](self.scratch[f"layer{level}_rn"](maps), fused)
        return self.head["2"](self.head["0"](fused), self._outputs)

    def _outputs(self, pixels: Pixels) -> Pixels:
        last = self.head["4"]
        return F.linear(pixels.relu_(), last.get_parameter("weight").flatten(1), last.get_parameter("bias"))
