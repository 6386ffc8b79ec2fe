"""Peak signal-to-noise ratio."""

from jaxtyping import Float
from torch import Tensor


def psnr(image: Float[Tensor, "*shape"], reference: Float[Tensor, "*shape"]) -> Float[Tensor, ""]:
    """For values in [0, 1], from one mean over all pixels and channels."""
    return decibels((image - reference).square().mean())


def decibels(squared_error: Float[Tensor, "*shape"]) -> Float[Tensor, "*shape"]:
    """No error gives 100 dB, not infinity."""
    return -10 * squared_error.clamp(min=1e-10).log10()
