"""The rasteriser as a differentiable function of the Gaussians."""

from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.autograd.function import once_differentiable

from covis.geometry.camera import Camera
from covis.geometry.gaussians import Gaussians
from covis.runtime.ambient import full_precision
from covis.runtime.device import upload
from covis.runtime.errors import CovisError
from covis.runtime.limits import MAX_RENDER_SIDE, require_at_most
from covis.splatting.raster import cuda
from covis.splatting.raster.binning import Bins, bin_gaussians
from covis.splatting.raster.blending import Backdrop, blend, blend_backward
from covis.splatting.raster.layout import COLUMNS
from covis.splatting.raster.projection import PackedLens, pack_lens, project, project_backward

_NEAR_SHARE = 0.05
_NEAR_SAMPLES = 512  # Enough to estimate a quantile of the distances.


@dataclass(frozen=True)
class Rendering:
    colour: Float[Tensor, "3 height width"]
    depth: Float[Tensor, "height width"]
    """Σ z·α·T. Divide by `alpha` for the expected depth."""
    alpha: Float[Tensor, "height width"]
    screen: Float[Tensor, "n columns"]
    """The projected Gaussians. The first two columns are their centres, in pixels. On a GPU, the rows of
    those that are not visible are zero."""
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
) -> Rendering:
    """Draw `gaussians` on black, or on `background`, with gradients to all their tensors.

    `sh_degree` is an upper limit. `near` defaults to 5 % of the distance that a tenth of the Gaussians lie within.
    `opacity_gains` multiply the opacities. They and the background get no gradient. Gaussians on a CUDA GPU are
    drawn there if gsplat can run, and all others on the CPU.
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
    return draw(gaussians, gains, camera, plane, min(sh_degree, gaussians.sh_degree), background)


def _draw_on_gpu(
    gaussians: Gaussians, gains: Tensor, camera: Camera, near: float | Tensor, sh_degree: int, background: Tensor | None
) -> Rendering:
    if not len(gaussians):  # gsplat divides by their number.
        drawn = _draw_on_cpu(gaussians.map(Tensor.cpu), gains.cpu(), camera, near, sh_degree, background)
        return Rendering(*(tensor.to(gains.device) for tensor in vars(drawn).values()))
    planes, alpha, screen, visible = cuda.draw(gaussians, gains, camera, near, sh_degree)
    colour, depth = planes.split([3, 1])
    if background is not None:
        colour = colour.addcmul(1 - alpha, upload(background.detach().float(), gains.device)[:, None, None])
    return Rendering(colour, depth.squeeze(0), alpha, screen, visible)


def _draw_on_cpu(
    gaussians: Gaussians, gains: Tensor, camera: Camera, near: float | Tensor, sh_degree: int, background: Tensor | None
) -> Rendering:
    lens = pack_lens(camera, float(near), sh_degree)
    screen = _Project.apply(lens, gains, *gaussians.tensors().values())
    bins = bin_gaussians(screen.detach().numpy(), camera.height, camera.width)
    backdrop = np.zeros(5, np.float32)
    backdrop[:3] = 0 if background is None else background.tolist()
    colour, depth, alpha = _Blend.apply(screen, bins, backdrop, camera.height, camera.width)
    visible = (bins.boxes[:, 0] < bins.boxes[:, 1]) & (bins.boxes[:, 2] < bins.boxes[:, 3])
    return Rendering(colour, depth, alpha, screen, torch.from_numpy(visible))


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


def _table(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy().reshape(len(tensor), tensor.shape[1:].numel())


class _Project(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, lens: PackedLens, gains: Tensor, *tensors: Tensor) -> Tensor:
        screen = torch.empty(len(gains), COLUMNS, dtype=torch.float32)
        project(tuple(map(_table, tensors)), _table(gains), lens, screen.numpy())
        context.lens = lens
        context.save_for_backward(screen, *tensors)
        return screen

    @staticmethod
    @once_differentiable
    def backward(context: Any, d_screen: Tensor) -> tuple[Tensor | None, ...]:
        screen, *tensors = context.saved_tensors
        gradients = [tensor.new_empty(tensor.shape) for tensor in tensors]
        tables, out = tuple(map(_table, tensors)), tuple(map(_table, gradients))
        project_backward(tables, context.lens, _table(screen), _table(d_screen), out)
        return None, None, *gradients


class _Blend(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, screen: Tensor, bins: Bins, backdrop: Backdrop, height: int, width: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        image = np.empty((5, height, width), np.float32)
        blend(_table(screen), bins, numba.get_num_threads(), backdrop, image)
        outputs = torch.from_numpy(image[:3]), torch.from_numpy(image[3]), torch.from_numpy(image[4])
        context.bins, context.backdrop, context.image = bins, backdrop, image
        context.save_for_backward(screen, *outputs)  # Saving the outputs lets autograd notice edits in place.
        return outputs

    @staticmethod
    @once_differentiable
    def backward(context: Any, d_colour: Tensor, d_depth: Tensor, d_alpha: Tensor) -> tuple[Tensor | None, ...]:
        screen = context.saved_tensors[0]
        d_image, d_screen = torch.cat([d_colour, d_depth[None], d_alpha[None]]), torch.zeros_like(screen)
        workers = numba.get_num_threads()
        blend_backward(
            _table(screen), context.bins, workers, context.backdrop, context.image, d_image.numpy(), d_screen.numpy()
        )
        return d_screen, None, None, None, None
