"""Checks of the MEt3R networks, for someone who has their published weights."""

from dataclasses import dataclass

import torch

from covis.consistency.met3r import MEt3R
from covis.geometry.frame import as_frame
from covis.options import VerifyOptions
from covis.runtime.device import choose_device
from covis.runtime.progress import track
from covis.workflows.command import command
from covis.workflows.samples import motorcycle_photos

_NOISE_RANGE = 0.22, 0.35  # Upstream's notebook gives 0.22 to 0.29, and its README 0.25 to 0.35.
_SIZE, _NOISE_PAIRS = 256, 10


@dataclass(frozen=True)
class Check:
    passed: bool
    finding: str


@command(VerifyOptions)
def verify(options: VerifyOptions) -> list[Check]:
    metric = MEt3R(stereo_weights=options.stereo_weights, featup_weights=options.featup_weights)
    metric = metric.to(choose_device(options.device))
    noise = torch.randn(_NOISE_PAIRS, 2, 3, _SIZE, _SIZE, generator=torch.Generator().manual_seed(0)).clip(-1, 1)
    left, *rights = (
        2 * as_frame("photo", photo).centre_square().resized(_SIZE, _SIZE).image - 1 for photo in motorcycle_photos()
    )
    pairs = [*noise, *(torch.stack([left, right]) for right in rights)]
    *noisy, real, tampered = (metric(pair[None])[0].item() for pair in track(pairs, "Checking MEt3R"))
    mean, (low, high) = sum(noisy) / len(noisy), _NOISE_RANGE
    return [
        Check(low <= mean <= high, f"noise scores {mean:.4f}, and upstream publishes {low} to {high}"),
        Check(
            real < tampered, f"a real pair scores {real:.4f}, which must be below its tampered copy's {tampered:.4f}"
        ),
    ]
