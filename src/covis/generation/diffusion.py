"""The noise schedule, the training loss and guided DDIM."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from covis.generation.denoiser import diffusers

TIMESTEPS = 1000
Contexts = Float[Tensor, "batch contexts 4 rows columns"]
Targets = Float[Tensor, "batch targets 4 rows columns"]
Rays = Float[Tensor, "batch views 6 rows columns"]
"""Of the contexts, then the targets."""
Network = Callable[[Tensor, Tensor], Tensor]


def scheduler() -> Any:
    """Linear betas and noise prediction: not Stable Diffusion 2.1's own settings."""
    return diffusers().DDIMScheduler(TIMESTEPS, 1e-4, 0.02, "linear", clip_sample=False)


def predict_noise(
    denoiser: Network, contexts: Contexts, noisy: Targets, rays: Rays, timesteps: Int[Tensor, " batch"]
) -> Targets:
    latents = torch.cat([contexts, noisy], dim=1)
    is_target = torch.arange(latents.shape[1], device=latents.device) >= contexts.shape[1]
    mask = is_target[:, None, None, None].expand_as(latents[:, :, :1])
    predicted = denoiser(torch.cat([latents, mask, rays], dim=2), timesteps[:, None] * is_target)
    return predicted[:, contexts.shape[1] :].float()


def noise_loss(
    denoiser: Network, schedule: Any, contexts: Contexts, targets: Targets, rays: Rays, generator: torch.Generator
) -> Float[Tensor, ""]:
    timesteps = torch.randint(TIMESTEPS, (len(targets),), generator=generator).to(targets.device)
    noise = torch.randn(targets.shape, generator=generator).to(targets.device)
    noisy = schedule.add_noise(targets, noise, timesteps)
    return (predict_noise(denoiser, contexts, noisy, rays, timesteps) - noise).square().mean()


def denoise(
    denoiser: Network, contexts: Contexts, noisy: Targets, rays: Rays, steps: int, guidance: float
) -> Iterator[Targets]:
    """The targets after each step. The unguided prediction sees the targets alone."""
    schedule = scheduler()
    schedule.set_timesteps(steps)
    for timestep in schedule.timesteps.tolist():
        timesteps = torch.full((len(noisy),), timestep, device=noisy.device)
        noise = predict_noise(denoiser, contexts, noisy, rays, timesteps)
        if guidance != 1:
            alone = predict_noise(denoiser, contexts[:, :0], noisy, rays[:, contexts.shape[1] :], timesteps)
            noise = alone + guidance * (noise - alone)
        noisy = schedule.step(noise, timestep, noisy).prev_sample
        yield noisy
