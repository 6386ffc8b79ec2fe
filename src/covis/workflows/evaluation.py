"""Test views, by the sparse-view benchmark protocol."""

from collections.abc import Callable, Mapping

import numpy as np
from jaxtyping import UInt8
from torch import Tensor

from covis.geometry.frame import as_frame, to_bytes
from covis.geometry.gaussians import Gaussians
from covis.geometry.view import View
from covis.quality.lpips import Lpips
from covis.quality.psnr import psnr
from covis.quality.ssim import ssim
from covis.runtime.device import choose_device
from covis.splatting.raster.render import render

Measures = Mapping[str, Callable[[Tensor, Tensor], Tensor]]


def quality_measures(lpips: bool) -> Measures:
    """The protocol feeds LPIPS images in [0, 1], not the [−1, 1] that it expects. Published figures rest on that."""
    measures = {"psnr": psnr, "ssim": ssim}
    return {**measures, "lpips": Lpips.vgg()} if lpips else measures


def evaluate(
    gaussians: Gaussians, view: View, measures: Measures
) -> tuple[UInt8[np.ndarray, "h w 3"], dict[str, float]]:
    """The render and its scores. Both images are compared in 8 bits, on black, with no colour correction."""
    drawn = to_bytes(render(gaussians, view.camera).colour)
    truth = view.frame.image if view.frame.mask is None else view.frame.image * view.frame.mask
    images = [as_frame(view.frame.name, pixels).image.to(choose_device()) for pixels in (drawn, to_bytes(truth))]
    return drawn, {kind: measure(*images).item() for kind, measure in measures.items()}
