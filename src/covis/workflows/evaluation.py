"""Test views, by the sparse-view benchmark protocol."""

import math
from collections.abc import Callable, Mapping

import numpy as np
import torch
from jaxtyping import UInt8
from torch import Tensor

from covis.geometry.frame import as_frame, to_bytes
from covis.geometry.gaussians import Gaussians
from covis.geometry.view import View
from covis.quality.lpips import Lpips
from covis.quality.psnr import psnr
from covis.quality.ssim import ssim
from covis.splatting.raster.render import render

Measures = Mapping[str, Callable[[Tensor, Tensor], Tensor]]


def quality_measures(lpips: bool) -> Measures:
    """The protocol feeds LPIPS images in [0, 1], not the [−1, 1] that it expects. Published figures rest on that."""
    measures = {"psnr": psnr, "ssim": ssim}
    return {**measures, "lpips": Lpips.vgg()} if lpips else measures


def evaluate(
    gaussians: Gaussians, view: View, measures: Measures, device: str | torch.device = "cpu"
) -> tuple[UInt8[np.ndarray, "h w 3"], dict[str, float]]:
    """The render and its scores. Both images are compared in 8 bits, on black, with no colour correction.

    What a mask ignores is black in both, and PSNR is the mean over the rest. The measures run on `device`.
    """
    drawn, frame = to_bytes(render(gaussians, view.camera).colour), view.frame
    keep = np.ones((1, 1), bool) if frame.keep is None or not frame.keep.any() else frame.keep
    both = drawn, to_bytes(frame.over(torch.zeros(3)))
    images = [as_frame(frame.name, pixels * keep[..., None]).image.to(device) for pixels in both]
    scores = {kind: measure(*images).item() for kind, measure in measures.items()}
    return drawn, scores | {"psnr": scores["psnr"] + 10 * math.log10(keep.mean())}
