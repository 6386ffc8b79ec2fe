"""A loss whose gradient repairs. The score's own does not: noise that fools its features lowers it too."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from covis.consistency.aligners.interface import Aligned
from covis.consistency.filters import Planes, blur

_SOUND, _FAULTY = 0.03, 0.15  # Errors up to which a pixel is left alone, and from which it is pulled in full.
_SPREAD = 2.0  # Pixels. The error map rounds a fault's corners off.
_SOFT = 0.02  # Colour differences under this are mostly resampling, and pull less.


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
            grid, mask = 2 * aligned.places[None] - 1, aligned.mask.to(own)
            target = F.grid_sample(other[None], grid, "bicubic", "border", align_corners=False)[0]
            fault = ((blur(error[None], _SPREAD) - _SOUND) / (_FAULTY - _SOUND)).clamp(0, 1) * mask
            # The exposure may differ, and is read from the sound pixels.
            own_level, target_level = (
                (image * (mask - fault)).sum((1, 2), keepdim=True) + 1 for image in (own, target)
            )
            target = (target * own_level / target_level).clamp(0, 1)
        difference = F.smooth_l1_loss(own, target, reduction="none", beta=_SOFT).mean(0, keepdim=True)
        losses.append((fault * difference).sum() / mask.sum().clamp(min=1))
    return torch.stack(losses).mean()
