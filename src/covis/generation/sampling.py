"""Carrying out a plan of calls."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from covis.generation.architecture import LATENT_CHANNELS
from covis.generation.diffusion import denoise
from covis.generation.model import MvLdm
from covis.generation.plans import Call, batched
from covis.generation.rays import ray_maps
from covis.geometry.camera import Camera
from covis.runtime.errors import CovisError
from covis.runtime.progress import track

SquareImage = Float[Tensor, "3 size size"]


@dataclass(frozen=True)
class Sampler:
    model: MvLdm
    steps: int
    guidance: float
    seed: int
    batch: int

    @torch.inference_mode()
    def __call__(
        self, image: SquareImage, cameras: Sequence[Camera], calls: Sequence[Call], scale: float
    ) -> list[SquareImage]:
        """A picture for each camera, the input among them. `scale` turns the cameras' units into the model's."""
        pictures = {calls[0].contexts[0]: image}
        groups = list(batched(calls, self.batch))
        work = (step for group in groups for step in self._run(group, pictures, cameras, scale))
        device = self.model.autoencoder.scale.device
        with torch.autocast("cuda", torch.float16, enabled=device.type == "cuda"):
            for _ in track(work, "Generating views", len(groups) * self.steps):
                pass
        return [pictures[frame] for frame in range(len(cameras))]

    def _run(
        self, group: list[Call], pictures: dict[int, SquareImage], cameras: Sequence[Camera], scale: float
    ) -> Iterator[None]:
        """Adds the group's targets to `pictures`, and yields at each step."""
        autoencoder, architecture = self.model.autoencoder, self.model.architecture
        device, side = autoencoder.scale.device, architecture.size // architecture.stride

        def inputs(call: Call) -> tuple[Tensor, Tensor, Tensor]:
            # Each call has its own stream of noise, so the batch size does not change it.
            seed = np.random.default_rng([self.seed, *call.targets]).integers(2**63)
            generator = torch.Generator().manual_seed(int(seed))
            contexts = autoencoder.encode(torch.stack([pictures[f] for f in call.contexts]).to(device), generator)
            noise = torch.randn(len(call.targets), LATENT_CHANNELS, side, side, generator=generator)
            views = [cameras[frame] for frame in call.contexts + call.targets]
            return contexts, noise, ray_maps(views, side, side, cameras[call.contexts[-1]], scale)

        contexts, noise, rays = (torch.stack(parts).to(device) for parts in zip(*map(inputs, group), strict=True))
        for latents in denoise(self.model.denoiser, contexts, noise, rays, self.steps, self.guidance):  # noqa: B007
            yield
        for call, targets in zip(group, latents, strict=True):
            for frame, latent in zip(call.targets, targets, strict=True):
                pictures[frame] = autoencoder.decode(latent[None])[0].cpu()
                if not pictures[frame].isfinite().all():
                    raise CovisError("the model's output is not finite: check its weights, and the scale of the path")
