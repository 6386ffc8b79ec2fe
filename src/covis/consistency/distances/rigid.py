"""The distance of the `rigid` preset."""

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float

from covis.consistency.aligners.interface import Aligned
from covis.consistency.distances.plain import cosine_distance
from covis.consistency.filters import Planes, blur, pool, resize, unpool
from covis.geometry.camera import pixel_centres

_CELL = 4  # Windows are summed over cells of this many pixels.
_FLAT = 0.1  # Detail with less energy than this, where the frame's mean is 1, counts as flat.
_UNRELATED = 0.625  # The cosine distance of DINO's tokens at which the content is wholly different.
_HALF_SLIP = 0.75  # The misalignment, in pixels, that costs half of the most that one can cost.
_MAX_SLIP_ERROR = 0.5


def rigid_error(aligned: Aligned) -> Planes:
    """From 0 to 1: the content changed, or it is the same but not where a rigid scene would put it."""
    (tokens, detail), (other_tokens, other_detail) = aligned.own, aligned.other
    mask = aligned.mask.to(detail)[None]
    fine, slip = (
        _detail_distance(detail, other_detail, mask),
        _squared_slip(detail, other_detail, mask, aligned.epipole),
    )
    coarse = resize(cosine_distance(tokens, other_tokens), fine.shape[1:])
    # Either distance alone has a floor on real pairs: DINO's from its token grid, the detail's from thin structures.
    changed = (coarse / _UNRELATED).clamp(0, 1).square() * (fine.clamp(0, 0.999) + 0.001).sqrt()
    slipped = _MAX_SLIP_ERROR * slip**2 / (slip**2 + _HALF_SLIP**4)
    return unpool(1 - (1 - changed) * (1 - slipped), _CELL, aligned.mask.shape)


def _detail_distance(first: Planes, second: Planes, mask: Planes) -> Planes:
    """The cosine distance of the detail in a small window, with a constant added so that flat matches flat."""
    moments = torch.cat([first * first, second * second, first * second, mask]) * mask
    sums = blur(pool(moments, _CELL), 1.0)
    own, other, shared = (sums[:3] / (sums[3] + 1e-6) + _FLAT).split(1)
    return 1 - shared * (own * other).rsqrt()


def _squared_slip(first: Planes, second: Planes, mask: Planes, epipole: Float[np.ndarray, "3"] | None) -> Planes:
    """One Lucas-Kanade step over a wide window, in which occlusion and noise cancel and a deformation does not."""
    mean = F.pad((first + second) / 2, (1, 1, 1, 1), mode="replicate")
    x, y = (mean[:, 1:-1, 2:] - mean[:, 1:-1, :-2]) / 2, (mean[:, 2:, 1:-1] - mean[:, :-2, 1:-1]) / 2
    change = second - first
    weight = mask / (blur((first * first + second * second) / 2, 2.0) + _FLAT)
    moments = torch.cat([x * x, x * y, y * y, x * change, y * change]) * weight
    xx, xy, yy, xc, yc = blur(pool(moments, _CELL), 2.5).split(1)
    xx, yy = xx + 0.03, yy + 0.03
    slip = torch.cat([yy * xc - xy * yc, xx * yc - xy * xc]) / (xx * yy - xy * xy)
    if epipole is None or not epipole.any():
        return slip.square().sum(0, keepdim=True)
    # Along an epipolar line, a slip is only an error of the stereo's depth.
    lines = F.normalize(
        slip.new_tensor(epipole[:2] - epipole[2] * _CELL * pixel_centres(*slip.shape[1:])), dim=-1, eps=1e-30
    )
    return (slip[0] * lines[..., 1] - slip[1] * lines[..., 0]).square()[None]
