"""SSIM as the sparse-view benchmarks define it, fused with L1 and with their gradient.

The window is an 11×11 Gaussian with σ = 1.5, images are in [0, 1], and borders are padded with zeros.
"""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float, Float32
from torch import Tensor
from torch.autograd.function import once_differentiable

from covis.geometry.arrays import Plane
from covis.runtime.errors import CovisError
from covis.runtime.kernels import inlined, parallel_kernel, share_of
from covis.runtime.lanes import Lanes, absolute, store, total, where
from covis.runtime.wide import WIDTH, aligned, counting_from, load, load_first, spread, store_first

Image = Float[Tensor, "channels height width"]
Planes = Float32[np.ndarray, "channels height width"]
Scratch = Float32[np.ndarray, "lines stride"]

_RADIUS = 5
_TAPS = 2 * _RADIUS + 1
_bell = np.exp(-(np.arange(-_RADIUS, _RADIUS + 1) ** 2) / (2 * 1.5**2))
_WINDOW = tuple((_bell / _bell.sum()).astype(np.float32))
_C1, _C2 = 0.01**2, 0.03**2
_RING = 16  # Rows kept for the vertical pass: a power of two that holds the window.
# A scratch holds a line of each of four moments and three slopes, after one vector of zeros, and then their rings.
_MOMENTS, _BLURRED = 4, 7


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
        context.gradient, (_, height, width) = torch.empty_like(image), image.shape
        bands, losses = min(torch.get_num_threads(), height), np.zeros(height)
        scratches = aligned(bands, (1 + _RING) * _BLURRED, -(-width // WIDTH) * WIDTH + 3 * WIDTH)
        planes = image.detach().numpy(), reference.numpy()
        _compare(bands, *planes, ssim_share, scratches, context.gradient.numpy(), losses)
        return image.new_tensor(losses.sum())

    @staticmethod
    @once_differentiable
    def backward(context: Any, d_loss: Tensor) -> tuple[Tensor | None, ...]:
        return context.gradient * d_loss, None, None


@inlined
def _ring_line(scratch: Scratch, plane: int, y: int) -> int:
    return ((1 + (y & _RING - 1)) * _BLURRED + plane) * scratch.shape[1]


@inlined
def _push_lines(scratch: Scratch, first: int, last: int, y: int, width: int) -> None:
    """Blur these planes' lines along the row, into their rings."""
    for plane in range(first, last):
        source, target = plane * scratch.shape[1] + WIDTH, _ring_line(scratch, plane, y)
        for x in range(0, width, WIDTH):
            at = source + x
            result = _WINDOW[_RADIUS] * load(scratch, at)
            for tap in range(1, _RADIUS + 1):
                result += _WINDOW[_RADIUS + tap] * (load(scratch, at - tap) + load(scratch, at + tap))
            store(scratch, target + x, result)


@inlined
def _blur_column(scratch: Scratch, plane: int, y: int, x: int) -> Lanes:
    result = _WINDOW[_RADIUS] * load(scratch, _ring_line(scratch, plane, y) + x)
    for tap in range(1, _RADIUS + 1):
        above, below = _ring_line(scratch, plane, y - tap), _ring_line(scratch, plane, y + tap)
        result += _WINDOW[_RADIUS + tap] * (load(scratch, above + x) + load(scratch, below + x))
    return result


@inlined
def _compare_band(
    image: Plane,
    reference: Plane,
    top: int,
    bottom: int,
    l1_weight: float,
    ssim_weight: float,
    scratch: Scratch,
    gradient: Plane,
    losses: Float[np.ndarray, " height"],
) -> None:
    """Rows stream through two blurs, so that everything stays in cache: row y is read, then row y − 5 gets its SSIM
    and the derivatives by the blurred moments, then row y − 10 gets its gradient."""
    (height, width), stride = image.shape, scratch.shape[1]
    for at in range(0, _BLURRED * stride, WIDTH):
        store(scratch, at, spread(0))
    for y in range(top - 2 * _RADIUS, bottom + 2 * _RADIUS):
        for x in range(0, width, WIDTH):
            at, count = y * width + x, (width - x) * (0 <= y < height)
            a, b = load_first(image, at, count), load_first(reference, at, count)
            moments = a, b, a * a + b * b, a * b
            for plane in range(_MOMENTS):
                store(scratch, plane * stride + WIDTH + x, moments[plane])
        _push_lines(scratch, 0, _MOMENTS, y, width)

        middle = y - _RADIUS
        if middle < top - _RADIUS:
            continue
        dissimilarity = spread(0)
        for x in range(0, width, WIDTH):
            a, b = _blur_column(scratch, 0, middle, x), _blur_column(scratch, 1, middle, x)
            squares, product = _blur_column(scratch, 2, middle, x), _blur_column(scratch, 3, middle, x)
            light, light_norm = 2 * a * b + _C1, a * a + b * b + _C1
            detail, detail_norm = 2 * (product - a * b) + _C2, squares - (a * a + b * b) + _C2
            counted = counting_from(x) < width * (0 <= middle < height)
            inverse = where(counted, 1 / (light_norm * detail_norm), 0)
            value = light * detail * inverse
            dissimilarity += where(counted, 1 - value, 0)
            at = _MOMENTS * stride + WIDTH + x
            store(scratch, at, inverse * (b * (detail - light) - a * value * (detail_norm - light_norm)))
            store(scratch, at + stride, value * light_norm * inverse)
            store(scratch, at + 2 * stride, light * inverse)
        _push_lines(scratch, _MOMENTS, _BLURRED, middle, width)
        if top <= middle < bottom:
            losses[middle] += ssim_weight * total(dissimilarity)

        done = middle - _RADIUS
        if done < top:
            continue
        distance = spread(0)
        for x in range(0, width, WIDTH):
            at = done * width + x
            a, b = load_first(image, at, width - x), load_first(reference, at, width - x)
            slope = _blur_column(scratch, 4, done, x) - a * _blur_column(scratch, 5, done, x)
            slope += b * _blur_column(scratch, 6, done, x)
            distance += absolute(a - b)
            l1_slope = where(a > b, l1_weight, where(a < b, -l1_weight, 0))
            store_first(gradient, at, width - x, l1_slope - 2 * ssim_weight * slope)
        losses[done] += l1_weight * total(distance)


@parallel_kernel
def _compare(
    worker: int,
    workers: int,
    image: Planes,
    reference: Planes,
    ssim_share: float,
    scratches: Float32[np.ndarray, "bands lines stride"],
    gradient: Planes,
    losses: Float[np.ndarray, " height"],
) -> None:
    """Adds each row's loss to `losses`."""
    l1_weight, ssim_weight = (1 - ssim_share) / image.size, ssim_share / image.size
    (top, bottom), scratch = share_of(len(losses), worker, workers), scratches[worker]
    for c in range(len(image)):
        _compare_band(image[c], reference[c], top, bottom, l1_weight, ssim_weight, scratch, gradient[c], losses)
