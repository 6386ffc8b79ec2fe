"""Between images and latents."""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from covis.generation.architecture import LATENT_CHANNELS, Architecture
from covis.generation.denoiser import diffusers

Images = Float[Tensor, "images 3 height width"]
Latents = Float[Tensor, "images 4 rows columns"]
STABLE_DIFFUSION_SCALE = 0.18215
_DIVERGENCE_WEIGHT = 1e-4


class Autoencoder(nn.Module):
    scale: Float[Tensor, ""]
    """Brings the latents to about unit variance."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        widths = architecture.autoencoder_widths
        self.vae = diffusers().AutoencoderKL(
            down_block_types=["DownEncoderBlock2D"] * len(widths),
            up_block_types=["UpDecoderBlock2D"] * len(widths),
            block_out_channels=widths,
            layers_per_block=architecture.autoencoder_layers,
            norm_num_groups=architecture.autoencoder_groups,
            latent_channels=LATENT_CHANNELS,
        )
        self.register_buffer("scale", torch.tensor(STABLE_DIFFUSION_SCALE))

    def posterior(self, images: Images) -> Any:
        return self.vae.encode(2 * images - 1).latent_dist

    def encode(self, images: Images, generator: torch.Generator) -> Latents:
        """A sample of the posterior."""
        return self.scale * self.posterior(images).sample(generator).float()

    def decode(self, latents: Latents) -> Images:
        return (self.vae.decode(latents / self.scale).sample.float() / 2 + 0.5).clamp(0, 1)

    def forward(self, images: Images, generator: torch.Generator) -> Float[Tensor, ""]:
        """The loss that trains it: squared error, and a little divergence from a unit Gaussian."""
        posterior = self.posterior(images)
        error = self.vae.decode(posterior.sample(generator)).sample - (2 * images - 1)
        return error.square().mean() + _DIVERGENCE_WEIGHT * posterior.kl().mean() / posterior.mean[0].numel()

    @torch.no_grad()
    def calibrate(self, images: Images) -> None:
        self.scale.copy_(self.posterior(images).mean.square().mean().rsqrt())
