"""A 3×3 convolution in a quarter of the multiplications: F(4×4, 3×3) of Lavin and Gray (2016). A lane is a channel."""

import numpy as np
import torch
from jaxtyping import Float, Float32
from torch import Tensor, nn

from covis.runtime.kernels import inlined, kernel
from covis.runtime.lanes import WIDTH, Lanes, load, spread, store

Maps = Float32[np.ndarray, "height width channels"]
Spectra = Float32[np.ndarray, "tiles 36 channels"]

_SPREAD = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_TILES = 128  # At a time, so that their spectra stay in cache.
_LEAST_PIXELS = 64 * 64  # Smaller maps do not repay transforming the weights, which are too large to keep.


class Conv3x3(nn.Conv2d):
    """Channels come in multiples of eight. With AVX-512, oneDNN's plain convolution is faster."""

    use_winograd = torch.backends.cpu.get_cpu_capability() != "AVX512"

    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__(inputs, outputs, 3, padding=1, bias=bias)

    def forward(self, maps: Float[Tensor, "batch inputs h w"]) -> Float[Tensor, "batch outputs h w"]:
        plain = self.use_winograd and maps.is_cpu and maps.dtype == torch.float32 and not torch.is_grad_enabled()
        if not plain or len(maps) != 1 or maps[0, 0].numel() < _LEAST_PIXELS:
            return super().forward(maps)
        spectrum = torch.from_numpy(np.kron(_SPREAD, _SPREAD)).float() @ self.weight.reshape(-1, 9).T
        source = maps[0].movedim(0, -1).contiguous()
        result = source.new_empty(*source.shape[:2], self.out_channels)
        bias = torch.zeros(self.out_channels) if self.bias is None else self.bias.detach()
        tiles = -(-source.shape[0] // 4) * -(-source.shape[1] // 4)
        # A row of padding keeps a tile's 36 values, and the tiles, out of each other's cache sets.
        before, after = (source.new_zeros(_TILES, 37, width + 16) for width in (self.in_channels, self.out_channels))
        operand, product = before[:, :36, :-16].transpose(0, 1), after[:, :36, :-16].transpose(0, 1)
        for first in range(0, tiles, _TILES):
            count = min(_TILES, tiles - first)
            _to_spectra(source.numpy(), first, before[:count].numpy())
            for own, weights, out in zip(operand, spectrum.view(36, -1, self.in_channels).mT, product, strict=True):
                torch.mm(own[:count], weights, out=out[:count])
            _from_spectra(after[:count].numpy(), bias.numpy(), first, result.numpy())
        return result.movedim(-1, 0)[None]


@inlined
def _six(values: np.ndarray, at: int, step: int) -> tuple[Lanes, ...]:
    a, b, c = load(values, at), load(values, at + step), load(values, at + 2 * step)
    return a, b, c, load(values, at + 3 * step), load(values, at + 4 * step), load(values, at + 5 * step)


@inlined
def _analyse(d: tuple[Lanes, ...]) -> tuple[Lanes, ...]:
    p, q, r, s = d[4] - 4 * d[2], d[3] - 4 * d[1], d[4] - d[2], 2 * (d[3] - d[1])
    return 4 * d[0] - 5 * d[2] + d[4], p + q, p - q, r + s, r - s, 4 * d[1] - 5 * d[3] + d[5]


@inlined
def _synthesise(m: tuple[Lanes, ...]) -> tuple[Lanes, ...]:
    p, q, r, s = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    return m[0] + p + r, q + 2 * s, p + 4 * r, q + 8 * s + m[5]


@kernel
def _to_spectra(maps: Maps, first: int, spectra: Spectra) -> None:
    height, width, channels = maps.shape
    across, (rows, stride) = -(-width // 4), spectra.shape[1:]
    block = np.empty((6, 6, WIDTH), np.float32)
    for tile in range(len(spectra)):
        top, left = (first + tile) // across * 4 - 1, (first + tile) % across * 4 - 1
        for channel in range(0, channels, WIDTH):
            for y in range(6):
                for x in range(6):
                    inside = 0 <= top + y < height and 0 <= left + x < width
                    at = ((top + y) * width + left + x) * channels + channel
                    store(block, (6 * y + x) * WIDTH, load(maps, at) if inside else spread(0))
            for x in range(6):
                column = _analyse(_six(block, x * WIDTH, 6 * WIDTH))
                for y in range(6):
                    store(block, (6 * y + x) * WIDTH, column[y])
            for y in range(6):
                row = _analyse(_six(block, 6 * y * WIDTH, WIDTH))
                for x in range(6):
                    store(spectra, (tile * rows + 6 * y + x) * stride + channel, row[x])


@kernel
def _from_spectra(spectra: Spectra, bias: Float32[np.ndarray, " channels"], first: int, maps: Maps) -> None:
    height, width, channels = maps.shape
    across, (rows, stride) = -(-width // 4), spectra.shape[1:]
    block = np.empty((4, 6, WIDTH), np.float32)
    for tile in range(len(spectra)):
        top, left = (first + tile) // across * 4, (first + tile) % across * 4
        for channel in range(0, channels, WIDTH):
            for x in range(6):
                column = _synthesise(_six(spectra, (tile * rows + x) * stride + channel, 6 * stride))
                for y in range(4):
                    store(block, (6 * y + x) * WIDTH, column[y])
            for y in range(min(4, height - top)):
                row = _synthesise(_six(block, 6 * y * WIDTH, WIDTH))
                for x in range(min(4, width - left)):
                    store(maps, ((top + y) * width + left + x) * channels + channel, row[x] + load(bias, channel))
