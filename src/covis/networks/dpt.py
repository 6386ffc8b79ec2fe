"""The dense prediction head of DUSt3R and MASt3R (after Ranftl et al. 2021)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from covis.networks.winograd import Conv3x3

Maps = Float[Tensor, "batch channels height width"]
_WIDTHS = 96, 192, 384, 768
_FUSED = 256


def _doubled(maps: Maps) -> Maps:
    return F.interpolate(maps, scale_factor=2, mode="bilinear", align_corners=True)


class _Residual(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.conv2 = (Conv3x3(_FUSED, _FUSED) for _ in range(2))

    def forward(self, maps: Maps) -> Maps:
        return maps + self.conv2(self.conv1(maps.relu()).relu_())


class _Fusion(nn.Module):
    def __init__(self, has_skip: bool) -> None:
        super().__init__()
        self.resConfUnit1 = _Residual() if has_skip else nn.Identity()
        self.resConfUnit2 = _Residual()
        self.out_conv = nn.Conv2d(_FUSED, _FUSED, 1)

    def forward(self, level: Maps, coarser: Maps | None) -> Maps:
        if coarser is not None:
            level = coarser[..., : level.shape[2], : level.shape[3]] + self.resConfUnit1(level)
        # A 1×1 convolution commutes with resizing, and costs a quarter as much before it.
        return _doubled(self.out_conv(self.resConfUnit2(level)))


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
            self.scratch[f"layer{level}_rn"] = Conv3x3(width, _FUSED, bias=False)
            self.scratch[f"refinenet{level}"] = _Fusion(has_skip=level < 4)
        self.head = nn.Sequential(
            Conv3x3(_FUSED, 128),
            nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True),
            Conv3x3(128, 128),
            nn.ReLU(inplace=True),
            nn.Conv2d(128, 4, 1),
        )

    def forward(self, levels: Sequence[Maps]) -> Float[Tensor, "batch 4 height width"]:
        fused = None
        for level in (4, 3, 2, 1):
            maps = self.act_postprocess[level - 1](levels[level - 1].contiguous(memory_format=torch.channels_last))
            fused = self.scratch[f"refinenet{level}"](self.scratch[f"layer{level}_rn"](maps), fused)
        return self.head(fused)
