"""FeatUp's stack of joint bilateral upsamplers (Fu et al. 2024), as matrix products over tiles.

A stage resizes bicubically and then applies a different 7×7 filter at each pixel. Both are linear in the features, so
they fold into one matrix for each tile of 8×8 output pixels, which reads 12×12 source pixels. That needs no custom
kernel, on any device, and has gradients.
"""

from pathlib import Path

import torch
import torch.nn.functional as F
from einops import einsum, rearrange
from jaxtyping import Float
from torch import Tensor, nn

from covis.networks.weights import Published, read_tensors

Pixels = Float[Tensor, "height width channels"]
_RADIUS, _TAPS = 3, 7
_TILE, _READ = 8, 12
_GPU_TILES = 1024  # All of a 256×256 image, in about 0.5 GB.
_FOLDER = "https://marhamilresearch4.blob.core.windows.net/feature-upsampling-public/pretrained/"
_SHA256 = {  # As other projects pin them. None is known for the checkpoints with no ChannelNorm.
    "dino16": "407dff491058280abfbf38647e9365bf6397bc53d03b13251ed5a6715ef8d1b2",
    "dinov2": "438dad4dedb3c3ba4b7fa13d1c8eb465dafd323dadc039afd04b15178ea7b38c",
}


def featup_tensors(backbone: str, use_norm: bool, local: Path | None) -> tuple[dict[str, Tensor], Path]:
    """The checkpoint that was trained for `backbone`, with its ChannelNorm or with none."""
    path = Published(
        f"{_FOLDER}{'' if use_norm else 'no_norm/'}{backbone}_jbu_stack_cocostuff.ckpt",
        sha256=_SHA256.get(backbone) if use_norm else None,
        local_copy="pass a local copy with --featup-weights",
        shares_name=not use_norm and backbone in _SHA256,
    ).path(local)
    return read_tensors(path), path


def _pointwise(inputs: int, outputs: int) -> nn.ModuleDict:
    return nn.ModuleDict({"0": nn.Conv2d(inputs, outputs, 1), "3": nn.Conv2d(outputs, outputs, 1)})


def _linear(convolution: nn.Module, pixels: Pixels) -> Pixels:
    return F.linear(pixels, convolution.get_parameter("weight").flatten(1), convolution.get_parameter("bias"))


def _through(layers: nn.ModuleDict, pixels: Pixels) -> Pixels:
    return _linear(layers["3"], F.gelu(_linear(layers["0"], pixels)))


def _taps(size: int, like: Tensor) -> Float[Tensor, "tiles 8 7 12"]:
    """Along one axis: how each tap of each output pixel's filter reads its tile's source pixels."""
    doubling = F.interpolate(torch.eye(size)[None, None], (2 * size, size), mode="bicubic")[0]
    padded = F.pad(doubling, (0, 0, _RADIUS, _RADIUS), mode="reflect")[0]
    padded = F.pad(padded, (_TILE // 2, _READ, 0, -2 * size % _TILE))
    windows = padded.unfold(0, _TAPS, 1).unflatten(0, (-1, _TILE))
    return torch.stack([window[:, tile * _TILE // 2 :][:, :_READ].mT for tile, window in enumerate(windows)]).to(like)


def _tiles(pixels: Pixels, side: int, step: int) -> Float[Tensor, "rows columns side side channels"]:
    return pixels.unfold(0, side, step).unfold(1, side, step).movedim(2, -1)


class _Stage(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.range_temp, self.sigma_spatial = nn.Parameter(torch.zeros(())), nn.Parameter(torch.ones(()))
        self.range_proj, self.fixup_proj = _pointwise(3, 32), _pointwise(_TAPS**2 + 3, _TAPS**2)

    def forward(self, source: Pixels, image: Float[Tensor, "3 height width"]) -> Pixels:
        height, width = 2 * source.shape[0], 2 * source.shape[1]
        extra = (0, 0, 0, -width % _TILE, 0, -height % _TILE)
        guide = F.adaptive_avg_pool2d(image, (height, width)).movedim(0, -1)
        keys = _through(self.range_proj, guide)
        around = F.pad(F.pad(keys.movedim(-1, 0), (_RADIUS,) * 4, mode="reflect").movedim(0, -1), extra)
        sources = F.pad(source, (0, 0, _TILE // 2, _TILE // 2 + extra[3] // 2, _TILE // 2, _TILE // 2 + extra[5] // 2))
        across = _taps(source.shape[1], source)
        rows = (
            _tiles(F.pad(guide, extra), _TILE, _TILE),
            _tiles(F.pad(keys, extra), _TILE, _TILE),
            _tiles(around, _TILE + 2 * _RADIUS, _TILE),
            sources.unfold(0, _READ, _TILE // 2).movedim(-1, 2),
            _taps(source.shape[0], source),
        )

        def upsample(
            guides: Tensor, queries: Tensor, neighbours: Tensor, strip: Tensor, down: Tensor
        ) -> Float[Tensor, "8 tiles 8 channels"]:
            filters = self._filters(guides, queries, neighbours)
            filters = einsum(
                einsum(filters, across, "t y x a b, t x b j -> t y x a j"), down, "t y x a j, y a i -> t y x i j"
            )
            # Column by column, a tile's source pixels are one run of the strip, so overlapping tiles need no copies.
            read = strip.flatten(0, 1).unfold(0, _READ**2, _READ * _TILE // 2).mT
            mixed = rearrange(filters, "t y x i j -> t (y x) (j i)") @ read
            return rearrange(mixed, "t (y x) c -> y t x c", y=_TILE)

        if source.is_cuda:  # A GPU spends its time on the calls, so it takes many rows in each.
            result = torch.vmap(upsample, chunk_size=max(_GPU_TILES // len(across), 1))(*rows).flatten(0, 1)
        else:  # One row of tiles at a time stays in cache.
            result = source.new_empty(height + extra[5], len(across), _TILE, source.shape[2])
            for row, parts in enumerate(zip(*rows, strict=True)):
                result[row * _TILE : (row + 1) * _TILE] = upsample(*parts)
        return result.flatten(1, 2)[:height, :width]

    def _filters(
        self,
        guides: Float[Tensor, "tiles 8 8 3"],
        queries: Float[Tensor, "tiles 8 8 32"],
        neighbours: Float[Tensor, "tiles 14 14 32"],
    ) -> Float[Tensor, "tiles 8 8 7 7"]:
        likeness = einsum(queries, neighbours, "t y x c, t i j c -> t y x i j").unfold(3, _TAPS, 1).unfold(4, _TAPS, 1)
        likeness = rearrange(likeness.diagonal(dim1=1, dim2=3).diagonal(dim1=1, dim2=2), "t a b y x -> t y x (a b)")
        offsets = torch.linspace(-1, 1, _TAPS, device=likeness.device).to(likeness).square()
        nearness = torch.exp(-(offsets[:, None] + offsets).flatten() / (2 * self.sigma_spatial**2))
        filters = (likeness * self.range_temp.exp().clamp(1e-4, 1e4)).softmax(-1) * nearness
        filters = filters / filters.sum(-1, keepdim=True).clamp(min=1e-7)
        return (filters + 0.1 * _through(self.fixup_proj, torch.cat([filters, guides], dim=-1))).unflatten(
            -1, (_TAPS, _TAPS)
        )


class FeatUp(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.up1, self.up2, self.up3, self.up4 = (_Stage() for _ in range(4))
        self.fixup_proj = nn.ModuleDict({"1": nn.Conv2d(channels, channels, 1)})

    def forward(
        self, tokens: Float[Tensor, "channels rows columns"], image: Float[Tensor, "3 height width"]
    ) -> Float[Tensor, "channels 16*rows 16*columns"]:
        # The closing 1×1 convolution commutes with the filters, so it runs on the tokens. Only its bias waits.
        closing, pixels = self.fixup_proj["1"], tokens.movedim(0, -1)
        pixels = pixels + 0.1 * F.linear(pixels, closing.get_parameter("weight").flatten(1))
        for stage in (self.up1, self.up2, self.up3, self.up4):
            pixels = stage(pixels, image)
        return pixels.add_(0.1 * closing.get_parameter("bias")).movedim(-1, 0)
