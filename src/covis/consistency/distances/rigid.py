"""The distance of the `rigid` preset."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from covis.consistency.aligners.interface import Aligned
from covis.consistency.distances.plain import cosine_distance
from covis.consistency.filters import Planes, blur, pool, resize, unpool
from covis.geometry.camera import pixel_centres

_CELL = 4  # Windows are summed over cells of this many pixels.
_FLAT = 0.1  # Detail with less energy than this, where the frame's mean is 1, counts as flat.
_UNRELATED = 0.55  # The cosine distance of DINO's tokens at which the content is wholly different.
_HALF_SLIP = 0.8  # The misalignment, in pixels, that costs half of the most that one can cost.
_MAX_SLIP_ERROR = 0.5
_STEEPNESS = 3  # Outlines and thin structures change the tokens a little everywhere; a fault changes a few a lot.
_DEPTH_WINDOW, _SLIP_WINDOW = 1.0, 2.5  # In cells: over which the depth, and the slip, are taken to be constant.
_FAINT_ALONG, _FAINT_ACROSS = 0.001, 0.02  # Energies of the detail's slope under which a shift is not believed.


def rigid_error(aligned: Aligned) -> Planes:
    """From 0 to 1: the content changed, or it is the same but not where a rigid scene would put it."""
    slip = slip_of(aligned).square().sum(0, keepdim=True)
    slipped = _MAX_SLIP_ERROR * slip**2 / (slip**2 + _HALF_SLIP**4)
    return in_pixels(1 - (1 - change_of(aligned)) * (1 - slipped), aligned)


def in_pixels(cells: Planes, aligned: Aligned) -> Planes:
    return unpool(cells, _CELL, aligned.mask.shape)


def change_of(aligned: Aligned) -> Float[Tensor, "1 rows columns"]:
    """For each cell, from 0 to 1, how far the two frames show different things."""
    (tokens, detail), (other_tokens, other_detail) = aligned.own, aligned.other
    fine = _detail_distance(detail, other_detail, aligned.mask.to(detail)[None])
    coarse = resize(cosine_distance(tokens, other_tokens), fine.shape[1:])
    # Either distance alone has a floor on real pairs: DINO's from its token grid, the detail's from thin structures.
    return (coarse / _UNRELATED).clamp(0, 1) ** _STEEPNESS * (fine.clamp(0, 0.999) + 0.001).sqrt()


def _detail_distance(first: Planes, second: Planes, mask: Planes) -> Planes:
    """The cosine distance of the detail in a small window, with a constant added so that flat matches flat."""
    moments = torch.cat([first * first, second * second, first * second, mask]) * mask
    sums = blur(pool(moments, _CELL), 1.0)
    own, other, shared = (sums[:3] / (sums[3] + 1e-6) + _FLAT).split(1)
    return 1 - shared * (own * other).rsqrt()


def slip_of(aligned: Aligned) -> Float[Tensor, "2 rows columns"]:
    """For each cell, how many pixels in x and y the content lies from where the other frame puts it.

    It is one Lucas-Kanade step over a wide window, in which occlusion and noise cancel and a deformation does not.
    """
    first, second = aligned.own[1], aligned.other[1]
    mean = F.pad((first + second) / 2, (1, 1, 1, 1), mode="replicate")
    x, y = (mean[:, 1:-1, 2:] - mean[:, 1:-1, :-2]) / 2, (mean[:, 2:, 1:-1] - mean[:, :-2, 1:-1]) / 2
    change, mask = second - first, aligned.mask.to(first)
    energy = blur(pool((first * first + second * second) / 2, _CELL), 0.5) + _FLAT
    moments = pool(torch.cat([x * x, x * y, y * y, x * change, y * change]) * mask, _CELL) / energy
    if aligned.epipole is None or not aligned.epipole.any():
        xx, xy, yy, xc, yc = blur(moments, _SLIP_WINDOW)
        xx, yy = xx + _FAINT_ACROSS, yy + _FAINT_ACROSS
        return torch.stack([yy * xc - xy * yc, xx * yc - xy * xc]) / (xx * yy - xy * xy)

    # Along an epipolar line, a shift is only an error of the stereo's depth. It is solved for in small windows and
    # taken out, so that a slanted edge at the wrong depth does not read as a slip across the line.
    lines = aligned.epipole[:2] - aligned.epipole[2] * _CELL * pixel_centres(*moments.shape[1:])
    u, v = F.normalize(moments.new_tensor(lines), dim=-1, eps=1e-30).unbind(-1)
    xx, xy, yy, xc, yc = blur(moments, _DEPTH_WINDOW)
    along, mixed = u * u * xx + 2 * u * v * xy + v * v * yy, u * v * (xx - yy) + (v * v - u * u) * xy
    share = mixed / (along + _FAINT_ALONG)
    left = torch.stack([v * xc - u * yc - share * (u * xc + v * yc), xx + yy - along - share * mixed])
    pull, firmness = blur(left, _SLIP_WINDOW)
    return pull / (firmness + _FAINT_ACROSS) * torch.stack([v, -u])
