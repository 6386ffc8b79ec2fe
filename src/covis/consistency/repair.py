"""Losses whose gradients repair. The score's own does not: noise that fools its features lowers it too."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from covis.consistency.aligners.interface import Aligned
from covis.consistency.filters import Planes, blur, read_at
from covis.consistency.resection import misses_of_outer_scene
from covis.consistency.three_views import Tracks, shared_by_neighbours

_SOUND, _FAULTY = 0.03, 0.15  # Errors up to which a pixel is left alone, and from which it is pulled in full.
_SPREAD = 2.0  # Pixels. The error map rounds a fault's corners off.
_SOFT = 0.02  # Colour differences under this are mostly resampling, and pull less.
_REAL_MISS = 0.2  # Pixels. Real footage misses by as much, and is left alone.
_HALF_COST = 2.0  # The miss, in pixels, that costs half of the most that one can cost.
_WINDOW = 4.0  # Pixels, over which a track's place is read.
_FAINT = 1e-5  # The squared slope under which a shift is not believed.


def repair_loss(
    images: Sequence[Planes], directions: Sequence[Aligned], errors: Sequence[Float[Tensor, "height width"]]
) -> Float[Tensor, ""]:
    """From 0 to 1: where the error map finds a fault, how far each image's colours are from the other's, warped to it.

    The warped image is a fixed target, so two images gain nothing by fading or blurring together.
    """
    losses = []
    for own, other, aligned, error in zip(images, images[::-1], directions, errors, strict=True):
        assert aligned.places is not None
        with torch.no_grad():
            target, mask = _read(other, aligned.places), aligned.mask.to(own)
            fault = ((blur(error[None], _SPREAD) - _SOUND) / (_FAULTY - _SOUND)).clamp(0, 1) * mask
            # The exposure may differ, and is read from the sound pixels.
            own_level, target_level = (
                (image * (mask - fault)).sum((1, 2), keepdim=True) + 1 for image in (own, target)
            )
            target = (target * own_level / target_level).clamp(0, 1)
        difference = F.smooth_l1_loss(own, target, reduction="none", beta=_SOFT).mean(0, keepdim=True)
        losses.append((fault * difference).sum() / mask.sum().clamp(min=1))
    return torch.stack(losses).mean()


def straightening_loss(images: Sequence[Planes], tracks: Tracks) -> Float[Tensor, ""]:
    """From 0 to 1: how far the tracks through three images lie from where a rigid scene has them.

    Unlike a pair, three views see a deformation in every direction. The cameras are held fixed.
    """
    middle, first, last = (_shifts(image, corners) for image, corners in zip(images, tracks, strict=True))
    misses = misses_of_outer_scene(tracks, (images[0].shape[2], images[0].shape[1]))
    # The neighbours only say whether a track counts. To move it by their miss would be no descent, and drifts.
    shared = middle.new_tensor(shared_by_neighbours(tracks, misses)).norm(dim=-1)
    errors = middle.new_tensor(misses) + torch.stack([middle - (first + last) / 2, last - first])
    squared = errors.square().sum(-1)
    return ((1 - _REAL_MISS / shared.clamp(min=_REAL_MISS)) * squared / (squared + _HALF_COST**2)).mean()


def _shifts(image: Planes, corners: Float[np.ndarray, "n 2"]) -> Float[Tensor, "n 2"]:
    """Zeros, whose gradient is how each corner moves as the pixels change: a Lucas-Kanade step from the image."""
    smooth = blur(image, 1.0)
    y, x = torch.gradient(smooth.detach(), dim=(1, 2))
    change = smooth.detach() - smooth
    moments = blur(torch.stack([x * x, x * y, y * y, x * change, y * change]).mean(1), _WINDOW)
    xx, xy, yy, xc, yc = read_at(moments, image.new_tensor(corners / image.shape[:0:-1])[None])[:, 0]
    xx, yy = xx + _FAINT, yy + _FAINT
    return torch.stack([yy * xc - xy * yc, xx * yc - xy * xc], dim=-1) / (xx * yy - xy * xy)[:, None]


def _read(image: Planes, places: Float[Tensor, "height width 2"]) -> Planes:
    return F.grid_sample(image[None], 2 * places[None] - 1, "bicubic", "border", align_corners=False)[0]
