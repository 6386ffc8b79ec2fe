"""The features of the `rigid` preset."""

from copy import deepcopy

import torch
from torch import nn

from covis.consistency.features.interface import Features
from covis.consistency.filters import blur, resize
from covis.geometry.frame import Frame
from covis.networks.dino import Dino
from covis.networks.transformer import PATCH
from covis.runtime.batching import batched
from covis.runtime.processor import has_instructions

_DEPTH = 6  # The later blocks cost as much again, and find tampering no better.
_HAS_BFLOAT16 = has_instructions("avx512bf16")  # DINO then takes half the time. Elsewhere it is emulated.
_LUMA = 0.299, 0.587, 0.114


class DinoAndDetail(nn.Module):
    """DINO's tokens say what is there, and one band of the image's frequencies says exactly where."""

    def __init__(self) -> None:
        super().__init__()
        self.dino = Dino.pretrained()
        del self.dino.blocks[_DEPTH:]
        # In a list, so that it stays on the CPU when the module moves.
        self._quick = [deepcopy(self.dino).bfloat16()] if _HAS_BFLOAT16 else []

    def forward(self, frame: Frame) -> Features:
        image = frame.image
        whole_patches = tuple(round(side / PATCH) * PATCH for side in image.shape[1:])
        if self._quick and image.is_cpu:
            tokens = self._quick[0](resize(image, whole_patches)[None].bfloat16())[0].float()
        else:
            tokens = batched(self.dino, resize(image, whole_patches))

        # Blur and exposure scale a narrow band and leave its phase alone, so dividing by its strength undoes both.
        grey = (image * image.new_tensor(_LUMA)[:, None, None]).sum(0, keepdim=True)
        band = blur(grey, 1.0) - blur(grey, 1.6)
        content = torch.from_numpy(frame.content).to(band)
        strength = ((band.square() * content).sum() / content.sum().clamp(min=1) + 1e-8).sqrt()
        return Features((tokens, band / strength), tokens)
