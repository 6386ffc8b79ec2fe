"""SSIM as the sparse-view benchmarks define it, fused with L1 and with their gradient.

The window is an 11×11 Gaussian with σ = 1.5, images are in [0, 1], and borders are padded with zeros.
"""

from functools import lru_cache
from typing import Any

import numba
import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float, Float32
from numba import prange
from torch import Tensor
from torch.autograd.function import once_differentiable

from covis.geometry.arrays import Plane
from covis.runtime.errors import CovisError
from covis.runtime.kernels import inlined, kernel, parallel_kernel
from covis.runtime.lanes import WIDTH, Lanes, absolute, counting_from, load, spread, store, total, where

Image = Float[Tensor, "channels height width"]
Planes = Float32[np.ndarray, "channels height width"]

_RADIUS = 5
_TAPS = 2 * _RADIUS + 1
_bell = np.exp(-(np.arange(-_RADIUS, _RADIUS + 1) ** 2) / (2 * 1.5**2))
_WINDOW = tuple((_bell / _bell.sum()).astype(np.float32))
_C1, _C2 = 0.01**2, 0.03**2
_RING = 16  # Rows kept for the vertical pass: a power of two that holds the window.


def ssim(image: Image, reference: Image) -> Float[Tensor, ""]:
    return 1 - photometric_loss(image, reference, ssim_share=1.0)


def photometric_loss(image: Image, reference: Image, ssim_share: float = 0.2) -> Float[Tensor, ""]:
    """(1 − ssim_share)·L1 + ssim_share·(1 − SSIM), with gradients to `image` only."""
    if image.shape != reference.shape or image.ndim != 3:
        raise CovisError(f"cannot compare images of shapes {tuple(image.shape)} and {tuple(reference.shape)}")
    device = image.device if image.is_cuda else "cpu"
    image, reference = (tensor.to(device, torch.float32).contiguous() for tensor in (image, reference.detach()))
    return _PhotometricLoss.apply(image, reference, ssim_share)


def compare_in_torch(image: Image, reference: Image, ssim_share: float) -> tuple[Float[Tensor, ""], Image]:
    """The loss and its gradient, for a GPU. It is `_compare_band`'s algebra, which takes half of autograd's calls."""
    a, b, squares, product = _blur(image, reference, image.square().addcmul_(reference, reference), image * reference)
    mixed, own = 2 * a * b, a.square().addcmul_(b, b)
    light, light_norm = mixed + _C1, own + _C1
    detail, detail_norm = (_C2 - mixed).add_(product, alpha=2), (squares - own).add_(_C2)
    inverse = (light_norm * detail_norm).reciprocal_()
    by_product = light * inverse
    value = by_product * detail
    by_means = (detail - light).mul_(b).addcmul_(a * value, light_norm - detail_norm).mul_(inverse)
    by_means, by_squares, by_product = _blur(by_means, value / detail_norm, by_product)
    slope = by_means.addcmul_(image, by_squares, value=-1).addcmul_(reference, by_product)
    difference, count = image - reference, image.numel()
    gradient = difference.sign().mul_((1 - ssim_share) / count).sub_(slope, alpha=2 * ssim_share / count)
    return difference.abs_().lerp_(1 - value, ssim_share).mean(), gradient


def _blur(*images: Image) -> tuple[Image, ...]:
    """Each plane is a group of its own, so torch uses its own float32 kernel. cuDNN's would round to TF32."""
    planes = torch.cat(images)[None]
    count = planes.shape[1]
    taps = _taps(count, planes.device)
    with torch.autocast(planes.device.type, enabled=False):
        planes = F.conv2d(planes, taps.view(count, 1, 1, _TAPS), padding=(0, _RADIUS), groups=count)
        planes = F.conv2d(planes, taps.view(count, 1, _TAPS, 1), padding=(_RADIUS, 0), groups=count)
    return planes[0].chunk(len(images))


@lru_cache(maxsize=8)
def _taps(planes: int, device: torch.device) -> Float[Tensor, "planes taps"]:
    return torch.from_numpy(np.tile(_WINDOW, (planes, 1))).to(device)


class _PhotometricLoss(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, image: Tensor, reference: Tensor, ssim_share: float) -> Tensor:
        if image.is_cuda:
            value, context.gradient = compare_in_torch(image, reference, ssim_share)
            return value
        context.gradient = torch.empty_like(image)
        bands = min(numba.get_num_threads(), image.shape[1])
        loss = _compare(image.detach().numpy(), reference.numpy(), ssim_share, bands, context.gradient.numpy())
        return image.new_tensor(loss)

    @staticmethod
    @once_differentiable
    def backward(context: Any, d_loss: Tensor) -> tuple[Tensor | None, ...]:
        return context.gradient * d_loss, None, None


@inlined
def _blur_row(line: np.ndarray, at: int) -> Lanes:
    """`line` is padded by the window's radius, so the window starts at `at`."""
    result = _WINDOW[_RADIUS] * load(line, at + _RADIUS)
    for tap in range(_RADIUS):
        result += _WINDOW[tap] * (load(line, at + tap) + load(line, at + _TAPS - 1 - tap))
    return result


@inlined
def _blur_column(ring: np.ndarray, plane: int, y: int, x: int) -> Lanes:
    stride, at = ring.shape[1] * ring.shape[2], plane * ring.shape[2] + x
    result = _WINDOW[_RADIUS] * load(ring, y % _RING * stride + at)
    for tap in range(_RADIUS):
        above, below = (y - _RADIUS + tap) % _RING, (y + _RADIUS - tap) % _RING
        result += _WINDOW[tap] * (load(ring, above * stride + at) + load(ring, below * stride + at))
    return result


@inlined
def _push_row(lines: np.ndarray, ring: np.ndarray, y: int, width: int) -> None:
    planes, stride = ring.shape[1:]
    for plane in range(planes):
        for x in range(0, width, WIDTH):
            store(ring, (y % _RING * planes + plane) * stride + x, _blur_row(lines, plane * stride + x))


@inlined
def _copy_row(source: Plane, y: int, lines: np.ndarray, plane: int, start: int) -> None:
    target = lines[plane, start:]
    if 0 <= y < len(source):
        for x in range(source.shape[1]):
            target[x] = source[y, x]
    else:
        for x in range(source.shape[1]):
            target[x] = 0


@kernel
def _compare_band(
    image: Plane, reference: Plane, top: int, bottom: int, l1_weight: float, ssim_weight: float, gradient: Plane
) -> float:
    """Rows stream through two blurs, so that everything stays in cache: row y is read, then row y − 5 gets its SSIM
    and the derivatives by the blurred moments, then row y − 10 gets its gradient."""
    height, width = image.shape
    stride = (width + _TAPS) // WIDTH * WIDTH + 2 * WIDTH
    moments, moment_ring = np.zeros((4, stride), np.float32), np.zeros((_RING, 4, stride), np.float32)
    slopes, slope_ring = np.zeros((3, stride), np.float32), np.zeros((_RING, 3, stride), np.float32)
    row = np.zeros((2, stride), np.float32)
    loss = 0.0
    for y in range(top - 2 * _RADIUS, bottom + 2 * _RADIUS):
        _copy_row(image, y, moments, 0, _RADIUS)
        _copy_row(reference, y, moments, 1, _RADIUS)
        for x in range(_RADIUS, _RADIUS + width, WIDTH):
            a, b = load(moments, x), load(moments, stride + x)
            store(moments, 2 * stride + x, a * a + b * b)
            store(moments, 3 * stride + x, a * b)
        _push_row(moments, moment_ring, y, width)

        middle = y - _RADIUS
        if middle < top - _RADIUS:
            continue
        dissimilarity = spread(0)
        for x in range(0, width, WIDTH):
            a, b = _blur_column(moment_ring, 0, middle, x), _blur_column(moment_ring, 1, middle, x)
            squares, product = _blur_column(moment_ring, 2, middle, x), _blur_column(moment_ring, 3, middle, x)
            light, light_norm = 2 * a * b + _C1, a * a + b * b + _C1
            detail, detail_norm = 2 * (product - a * b) + _C2, squares - (a * a + b * b) + _C2
            counted = counting_from(x) < (width if 0 <= middle < height else 0)
            inverse = where(counted, 1 / (light_norm * detail_norm), 0)
            value = light * detail * inverse
            dissimilarity += where(counted, 1 - value, 0)
            store(slopes, _RADIUS + x, inverse * (b * (detail - light) - a * value * (detail_norm - light_norm)))
            store(slopes, stride + _RADIUS + x, value * light_norm * inverse)
            store(slopes, 2 * stride + _RADIUS + x, light * inverse)
        _push_row(slopes, slope_ring, middle, width)
        if top <= middle < bottom:
            loss += ssim_weight * total(dissimilarity)

        done = middle - _RADIUS
        if done < top:
            continue
        _copy_row(image, done, row, 0, 0)
        _copy_row(reference, done, row, 1, 0)
        distance = spread(0)
        for x in range(0, width, WIDTH):
            a, b = load(row, x), load(row, stride + x)
            slope = _blur_column(slope_ring, 0, done, x) - a * _blur_column(slope_ring, 1, done, x)
            slope += b * _blur_column(slope_ring, 2, done, x)
            distance += absolute(a - b)
            l1_slope = where(a > b, l1_weight, where(a < b, -l1_weight, 0))
            store(row, x, where(counting_from(x) < width, l1_slope - 2 * ssim_weight * slope, 0))
        for x in range(width):
            gradient[done, x] = row[0, x]
        loss += l1_weight * total(distance)
    return loss


@parallel_kernel
def _compare(image: Planes, reference: Planes, ssim_share: float, bands: int, gradient: Planes) -> float:
    channels, height, _ = image.shape
    l1_weight, ssim_weight = (1 - ssim_share) / image.size, ssim_share / image.size
    loss = 0.0
    for band in prange(bands):
        top, bottom = np.int64(band) * height // bands, (np.int64(band) + 1) * height // bands
        for channel in range(channels):
            loss += _compare_band(
                image[channel], reference[channel], top, bottom, l1_weight, ssim_weight, gradient[channel]
            )
    return loss
