"""Peak signal-to-noise ratio."""

from jaxtyping import Float
from torch import Tensor


def psnr(image: Float[Tensor, "*shape"], reference: Float[Tensor, "*shape"]) -> Float[Tensor, ""]:
    """For values in [0, 1], from one mean over all pixels and channels. Equal images give 100 dB, not infinity."""
    return -10 * (image - reference).square().mean().clamp(min=1e-10).log10()
