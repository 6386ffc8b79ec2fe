"""The CPU's kernels as differentiable functions."""

from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.autograd.function import once_differentiable

from covis.geometry.gaussians import Gaussians
from covis.runtime.wide import WIDTH, aligned
from covis.splatting.raster.binning import DIGITS, add_slots, bin_gaussians
from covis.splatting.raster.blending import SCRATCH, Backdrop, blend, blend_backward
from covis.splatting.raster.layout import ACROSS, Boxes, Optics
from covis.splatting.raster.projection import PackedLens, pack_lens, project, project_backward
from covis.splatting.raster.tables import Tables


def draw(
    gaussians: Gaussians, gains: Float[Tensor, " n"], optics: Optics, background: Float[Tensor, "3"] | None
) -> tuple[Tensor, Tensor, Tensor, Float[Tensor, "n 16"], Bool[Tensor, " n"]]:
    """The fields of a `Rendering`."""
    boxes, backdrop = np.empty((5, len(gains)), np.float32), np.zeros(5, np.float32)
    backdrop[:3] = 0 if background is None else background.tolist()
    screen = _Project.apply(pack_lens(optics), gains.contiguous().numpy(), boxes, *gaussians.tensors().values())
    colour, depth, alpha = _Blend.apply(screen, boxes, backdrop, optics.camera.height, optics.camera.width)
    return colour, depth, alpha, screen, torch.from_numpy(boxes[ACROSS] > 0)


def _tables(tensors: tuple[Tensor, ...]) -> tuple[Tables, bool]:
    """And whether they are stored by column."""
    rows = [tensor.detach().reshape(len(tensor), tensor.shape[1:].numel()).numpy() for tensor in tensors]
    by_column = all(table.flags.f_contiguous for table in rows)
    return tuple(np.ascontiguousarray(table.T if by_column else table) for table in rows), by_column


class _Project(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, lens: PackedLens, gains: np.ndarray, boxes: Boxes, *tensors: Tensor) -> Tensor:
        screen = aligned(len(gains), WIDTH)
        project(torch.get_num_threads(), *_tables(tensors), gains, lens, screen, boxes)
        context.lens = lens
        context.save_for_backward(*tensors)
        return torch.from_numpy(screen)

    @staticmethod
    @once_differentiable
    def backward(context: Any, d_screen: Tensor) -> tuple[Tensor | None, ...]:
        tensors = context.saved_tensors
        wanted = tensors if context.needs_input_grad[-1] else (*tensors[:-1], tensors[-1][:, :0])
        out = tuple(aligned(tensor.shape[1:].numel(), len(tensor)) for tensor in wanted)
        project_backward(torch.get_num_threads(), *_tables(tensors), context.lens, d_screen.contiguous().numpy(), out)
        *others, d_rest = (torch.from_numpy(d).T.view(t.shape) for d, t in zip(out, wanted, strict=True))
        return None, None, None, *others, d_rest if wanted is tensors else None


class _Blend(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, screen: Tensor, boxes: Boxes, backdrop: Backdrop, height: int, width: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        workers = torch.get_num_threads()
        bins, scratches = bin_gaussians(boxes, height, width, workers), aligned(workers, *SCRATCH)
        image, blocks = aligned(5, height, width), np.zeros(len(bins.keys), np.int64)
        spares = np.empty((workers, np.diff(bins.starts).max()), np.int64)
        counts = np.empty((workers, DIGITS), np.int32)
        blend(workers, screen.detach().numpy(), *bins[:3], backdrop, scratches, spares, counts, image, blocks)
        outputs = torch.from_numpy(image[:3]), torch.from_numpy(image[3]), torch.from_numpy(image[4])
        context.kept = boxes, bins, blocks, backdrop, scratches, image
        context.save_for_backward(screen, *outputs)  # Saving the outputs lets autograd notice edits in place.
        context.set_materialize_grads(False)
        return outputs

    @staticmethod
    @once_differentiable
    def backward(context: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        screen = context.saved_tensors[0].detach().numpy()
        boxes, bins, blocks, backdrop, scratches, image = context.kept
        gradients = tuple(image[:0] if d is None else d.contiguous().view(-1, *image.shape[1:]).numpy() for d in given)
        d_screen = aligned(len(bins.owners), WIDTH)
        blend_backward(
            len(scratches), screen, bins.starts, bins.keys, blocks, backdrop, scratches, image, gradients, d_screen
        )
        add_slots(len(scratches), boxes, bins.owners, bins.shares, d_screen)
        return torch.from_numpy(d_screen[: len(screen)]), None, None, None, None
