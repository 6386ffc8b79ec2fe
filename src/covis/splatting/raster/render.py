"""The rasteriser as a differentiable function of the Gaussians."""

from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from covis.geometry.camera import Camera
from covis.geometry.gaussians import Gaussians
from covis.runtime.ambient import full_precision
from covis.runtime.device import upload
from covis.runtime.errors import CovisError
from covis.runtime.limits import MAX_RENDER_SIDE, require_at_most
from covis.splatting.raster import cpu, cuda
from covis.splatting.raster.layout import MIN_ALPHA, SCREEN_BLUR, Optics

_NEAR_SHARE = 0.05
_NEAR_SAMPLES = 512  # Enough to estimate a quantile of the distances.


@dataclass(frozen=True)
class Rendering:
    colour: Float[Tensor, "3 height width"]
    depth: Float[Tensor, "height width"]
    """Σ z·α·T. Divide by `alpha` for the expected depth."""
    alpha: Float[Tensor, "height width"]
    screen: Float[Tensor, "n columns"]
    """The projected Gaussians. The first two columns are their centres, in pixels, and the tenth is their depth. On a
    GPU, the rows of those that are not visible are zero."""
    visible: Bool[Tensor, " n"]


@full_precision()
def render(
    gaussians: Gaussians,
    camera: Camera,
    *,
    background: Float[Tensor, "3"] | None = None,
    sh_degree: int = 3,
    near: float | None = None,
    opacity_gains: Float[Tensor, " n"] | None = None,
    blur: float = SCREEN_BLUR,
    antialiased: bool = False,
    cutoff: float = MIN_ALPHA,
) -> Rendering:
    """Draw `gaussians` on black, or on `background`, with gradients to all their tensors.

    `sh_degree` is an upper limit. `near` defaults to 5 % of the distance that a tenth of the Gaussians lie within.
    `opacity_gains` multiply the opacities. They and the background get no gradient. `blur` is the variance, in
    px², that is added to each Gaussian on the screen; if `antialiased`, its opacity falls as its area grows. To save
    time, the CPU skips the blocks of pixels in which a Gaussian's alpha stays below `cutoff`.

    Gaussians on a CUDA GPU are drawn there if gsplat can run, and all others on the CPU.
    """
    require_at_most(max(camera.width, camera.height), MAX_RENDER_SIDE, "the longer side of a rendered image")
    on_gpu = gaussians.means.is_cuda and cuda.can_draw(gaussians.means.device)
    device = gaussians.means.device if on_gpu else torch.device("cpu")
    gaussians = gaussians.map(lambda tensor: tensor.to(device, torch.float32))
    gains = torch.ones(len(gaussians), device=device) if opacity_gains is None else opacity_gains
    gains = upload(gains.detach().float(), device)
    _check_shapes(gaussians, gains)
    plane = _near_plane(gaussians, camera) if near is None else near
    draw = _draw_on_gpu if on_gpu else _draw_on_cpu
    optics = Optics(camera, plane, min(sh_degree, gaussians.sh_degree), blur, antialiased, cutoff)
    return draw(gaussians, gains, optics, background)


def _draw_on_gpu(gaussians: Gaussians, gains: Tensor, optics: Optics, background: Tensor | None) -> Rendering:
    if not len(gaussians):  # gsplat divides by their number.
        drawn = _draw_on_cpu(gaussians.map(Tensor.cpu), gains.cpu(), optics, background)
        return Rendering(*(tensor.to(gains.device) for tensor in vars(drawn).values()))
    planes, alpha, screen, visible = cuda.draw(gaussians, gains, optics)
    colour, depth = planes.split([3, 1])
    if background is not None:
        colour = colour.addcmul(1 - alpha, upload(background.detach().float(), gains.device)[:, None, None])
    return Rendering(colour, depth.squeeze(0), alpha, screen, visible)


def _draw_on_cpu(gaussians: Gaussians, gains: Tensor, optics: Optics, background: Tensor | None) -> Rendering:
    return Rendering(*cpu.draw(gaussians, gains, optics, background))


def _check_shapes(gaussians: Gaussians, gains: Tensor) -> None:
    """The kernels check no bounds."""
    n = len(gaussians)
    shapes = [tuple(tensor.shape) for tensor in (gains, *gaussians.tensors().values())]
    if not any(shapes == [(n,), (n, 3), (n, 3), (n, 4), (n,), (n, 3), (n, bands, 3)] for bands in (0, 3, 8, 15)):
        raise CovisError(f"the Gaussians' tensors have shapes that do not fit together: {shapes[1:]}")


def _near_plane(gaussians: Gaussians, camera: Camera) -> float | Float[Tensor, ""]:
    """On the Gaussians' device, so that a GPU is not waited for."""
    sample = gaussians.means.detach()[:: len(gaussians) // _NEAR_SAMPLES + 1]
    distances = (sample - upload(camera.position, sample.device)).norm(dim=1).sort().values
    return _NEAR_SHARE * distances[len(distances) // 10] if len(distances) else 1.0
