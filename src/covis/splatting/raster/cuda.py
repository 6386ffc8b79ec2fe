"""The same rasteriser on a CUDA GPU, through gsplat."""

from functools import cache

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from covis.geometry.gaussians import Gaussians
from covis.runtime.device import choose_device, upload, warn_once
from covis.runtime.errors import CovisError, first_line
from covis.splatting.raster.gsplat_build import load_gsplat
from covis.splatting.raster.layout import Optics

_TILE = 16
_PARTS = 2, 3, 1, 4  # Centre, conic, opacity, and colour with depth.


def splatting_device(name: str | torch.device | None = None) -> torch.device:
    """Where to draw: on a CUDA GPU that gsplat can use, or else on the CPU. A CUDA GPU that is named must work."""
    device = choose_device(name)
    if device.type != "cuda":
        return torch.device("cpu")
    if name is not None and (reason := obstacle(device)):
        raise CovisError(f"cannot splat on {name}: {reason}. Without --device, splatting falls back to the CPU")
    return device if can_draw(device) else torch.device("cpu")


def can_draw(device: torch.device) -> bool:
    """Whether gsplat runs on this CUDA GPU. If not, it says why, once."""
    if reason := obstacle(device):
        warn_once(f"Splatting runs on the CPU: {reason}.")
    return not reason


@cache
def obstacle(device: torch.device) -> str | None:
    """Why gsplat cannot run on this CUDA GPU, or None if it can."""
    try:
        load_gsplat()
    except CovisError as error:
        return str(error)
    import gsplat

    try:  # Kernels that were built for another card load well, and fail only when they run.
        ones = torch.ones(1, 1, 3, dtype=torch.float32, device=device)
        gsplat.spherical_harmonics(0, ones[0], ones).sum().item()
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        return f"gsplat's kernels do not run on this GPU: {first_line(error)}"
    return None


def draw(
    gaussians: Gaussians, gains: Float[Tensor, " n"], optics: Optics
) -> tuple[
    Float[Tensor, "4 height width"], Float[Tensor, "height width"], Float[Tensor, "n columns"], Bool[Tensor, " n"]
]:
    """Colour on black with depth, alpha, the projected Gaussians, and which of them are visible.

    Most scenes take longer to queue than to draw, so this makes few calls, and waits for the GPU only once: when
    gsplat counts the entries of its tiles.
    """
    import gsplat

    camera, near, sh_degree, blur, antialiased, _ = optics
    g, size = gaussians, (camera.width, camera.height)
    turn = np.eye(4)
    turn[:3, :3] = camera.rotation
    packed = np.concatenate([turn, camera.intrinsics, camera.position], axis=None).astype(np.float32)
    pose, lens, position = upload(packed, gains.device).split([16, 9, 3])
    offsets, opacities = g.means - position, g.opacity_logits.sigmoid() * gains
    # gsplat wants its near plane on the host. It also drops what is transparent, which serves as well.
    ahead = (offsets.detach() * pose[8:11]).sum(1) > near
    radii, centres, depths, conics, compensations = gsplat.fully_fused_projection(
        offsets,
        None,
        g.quaternions,
        g.log_scales.exp(),
        pose.view(1, 4, 4),
        lens.view(1, 3, 3),
        *size,
        eps2d=blur,
        calc_compensations=antialiased,
        near_plane=0.0,
        far_plane=torch.finfo(torch.float32).max,
        opacities=(opacities.detach() * ahead).nan_to_num_(),
    )
    if antialiased:
        opacities = opacities * compensations.squeeze(0).nan_to_num()
    visible = radii[0].all(-1)
    harmonics = torch.cat([g.sh_dc[:, None], g.sh_rest], dim=1)
    colours = (gsplat.spherical_harmonics(sh_degree, offsets, harmonics, visible) + 0.5).relu()
    columns = centres.squeeze(0), conics.squeeze(0), opacities[:, None], colours, depths.T
    screen = torch.cat(columns, dim=1).where(visible[:, None], 0)  # gsplat leaves the rest uninitialised.

    tiles = [-(-side // _TILE) for side in size]
    _, keys, entries = gsplat.isect_tiles(centres, radii, depths, _TILE, *tiles)
    starts = gsplat.isect_offset_encode(keys, 1, *tiles)
    centres, conics, opacities, values = screen[None].split(_PARTS, dim=2)
    planes, alpha = gsplat.rasterize_to_pixels(
        centres, conics, values, opacities.squeeze(2), *size, _TILE, starts, entries
    )
    return planes.squeeze(0).movedim(-1, 0), alpha.view(size[::-1]), screen, visible
