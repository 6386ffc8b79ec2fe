"""The networks that turn a sequence's frames into samples for FID, KID, FVD and FD-DINOv2."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from covis.geometry.frame import Frame
from covis.networks import dinov2, i3d, inception
from covis.quality.distributions import Samples

Input = Float[Tensor, "3 side side"]


@dataclass(frozen=True)
class Embedder:
    name: str
    version: int
    """It rises whenever the samples change."""
    load: Callable[[Path | None], nn.Module]
    prepare: Callable[[Frame], Input]
    clip_length: int | None = None
    """The frames that make one sample, if more than one do. What is left over at the end is dropped."""

    def samples(self, network: nn.Module, frames: Iterable[Frame], device: torch.device) -> Samples:
        with torch.inference_mode():
            found = [network(batch.to(device)).cpu() for batch in self._batches(frames)]
        return torch.cat(found) if found else torch.empty(0)

    def _batches(self, frames: Iterable[Frame]) -> Iterator[Float[Tensor, "batch 3 side side"]]:
        inputs = map(self.prepare, frames)
        while len(batch := list(islice(inputs, self.clip_length or 8))) >= (self.clip_length or 1):
            yield torch.stack(batch)


def _for_dinov2(frame: Frame) -> Input:
    return frame.centre_square().resized(dinov2.SIDE, dinov2.SIDE).image.clamp(0, 1)


def _for_inception(frame: Frame) -> Input:
    """As clean-fid does it: Pillow's bicubic filter on floats, which are not rounded again."""
    image = Frame(frame.name, frame.image).resized(inception.SIDE, inception.SIDE).image
    return (255 * image.clamp(0, 1) - 128) / 128


def _for_i3d(frame: Frame) -> Input:
    return 2 * F.interpolate(frame.image[None], (i3d.SIDE, i3d.SIDE), mode="bilinear")[0] - 1


DINOV2 = Embedder("dinov2", 1, dinov2.Dinov2.pretrained, _for_dinov2)
INCEPTION = Embedder("inception", 1, inception.load_inception, _for_inception)
I3D = Embedder("i3d", 1, i3d.I3d, _for_i3d, clip_length=10)
