"""The same rasteriser on a CUDA GPU, through gsplat."""

import logging
import sys
from contextlib import redirect_stdout
from functools import cache
from importlib import import_module

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from covis.geometry.camera import Camera
from covis.geometry.gaussians import Gaussians
from covis.runtime.device import choose_device
from covis.runtime.errors import CovisError, first_line, import_extra
from covis.splatting.raster.layout import CONIC_XX, DEPTH, OPACITY, RED, SCREEN_BLUR

_TILE = 16


def splatting_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or else a CUDA GPU, if gsplat can run on it; otherwise the CPU."""
    device = choose_device(name)
    return device if device.type == "cuda" and gsplat_works() else torch.device("cpu")


@cache
def gsplat_works() -> bool:
    """If not, it says why, once."""
    try:
        with redirect_stdout(sys.stderr):  # gsplat compiles its kernels on first use, and prints as it does.
            import_extra("gsplat", "cuda", "splatting on a GPU")
            if import_module("gsplat.cuda._backend")._C is None:
                raise CovisError("gsplat found no CUDA toolkit (nvcc) to compile its kernels with")
    except (CovisError, RuntimeError, OSError, ImportError) as error:
        logging.getLogger("covis").warning(f"Splatting runs on the CPU: {first_line(error)}.")
        return False
    return True


def draw(
    gaussians: Gaussians, gains: Float[Tensor, " n"], camera: Camera, near: float, sh_degree: int
) -> tuple[Float[Tensor, "5 height width"], Float[Tensor, "n columns"], Bool[Tensor, " n"]]:
    """The planes on black, the projected Gaussians, and which of them are visible."""
    import gsplat

    g, size = gaussians, (camera.width, camera.height)
    pose, lens, position = map(g.means.new_tensor, (camera.world_to_camera, camera.intrinsics, camera.position))
    opacities = g.opacity_logits.sigmoid() * gains
    radii, centres, depths, conics, _ = gsplat.fully_fused_projection(
        g.means,
        None,
        g.quaternions,
        g.log_scales.exp(),
        pose[None],
        lens[None],
        *size,
        eps2d=SCREEN_BLUR,
        near_plane=near,
        far_plane=torch.finfo().max,
        opacities=opacities.detach(),
    )
    visible = (radii[0] > 0).all(-1)
    harmonics = torch.cat([g.sh_dc[:, None], g.sh_rest], dim=1)
    colours = (gsplat.spherical_harmonics(sh_degree, g.means - position, harmonics) + 0.5).clamp(min=0)
    screen = torch.cat([centres[0], conics[0], opacities[:, None], colours, depths[0, :, None]], dim=1)
    screen = screen.where(visible[:, None], 0)  # gsplat leaves the rest uninitialised.

    rows, tiles = screen[None], [-(-side // _TILE) for side in size]
    _, keys, entries = gsplat.isect_tiles(rows[..., :CONIC_XX], radii, rows[..., DEPTH], _TILE, *tiles)
    starts = gsplat.isect_offset_encode(keys, 1, *tiles)
    planes, alpha = gsplat.rasterize_to_pixels(
        rows[..., :CONIC_XX],
        rows[..., CONIC_XX:OPACITY],
        rows[..., RED:],
        rows[..., OPACITY],
        *size,
        _TILE,
        starts,
        entries,
    )
    return torch.cat([planes[0], alpha[0]], dim=-1).movedim(-1, 0), screen, visible
