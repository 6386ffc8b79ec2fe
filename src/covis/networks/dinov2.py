"""DINOv2 ViT-S/14 (Oquab et al. 2023, Apache 2.0), as one vector for an image or as a map of patch tokens."""

from collections.abc import Mapping
from pathlib import Path
from typing import Self

import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Float
from torch import Tensor, nn

from covis.networks.dino import normalise
from covis.networks.transformer import Block, PatchEmbedding, Tokens, layer_norm, resized_positions
from covis.networks.weights import Published, load_into, read_tensors, unfilled
from covis.runtime.errors import reading

SIDE, PATCH, WIDTH = 224, 14, 384
_DEPTH, _GRID = 12, 37
_PUBLISHED = Published(
    "timm/vit_small_patch14_dinov2.lvd142m",
    "4610ca143709d58a633b6397a74412c2c3842454",
    "04d27f3400d059fc0cfd7d17dd1909a75bf3ea8fb3eeb48b97cb99e57ee20081",
    local_copy="pass a local copy to covis compare with --dinov2-weights",
)


class Dinov2(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.patch_embed = PatchEmbedding(WIDTH, PATCH)
        self.cls_token = nn.Parameter(torch.zeros(1, 1, WIDTH))
        self.pos_embed = nn.Parameter(torch.zeros(1, 1 + _GRID**2, WIDTH))
        self.blocks = nn.Sequential(*(Block(WIDTH) for _ in range(_DEPTH)))
        self.norm = layer_norm(WIDTH)

    @classmethod
    def pretrained(cls, local: Path | None = None) -> Self:
        path = _PUBLISHED.path(local)
        return cls.assembled(read_tensors(path), path)

    @classmethod
    def assembled(cls, stored: Mapping[str, Tensor], path: Path) -> Self:
        """Each LayerScale is folded into the layer before it."""
        tensors = dict(stored)
        with reading(path, "the weights of DINOv2"):
            for block in (f"blocks.{index}" for index in range(_DEPTH)):
                for layer, scale in (("attn.proj", "ls1"), ("mlp.fc2", "ls2")):
                    gain = stored[f"{block}.{scale}.gamma"]
                    tensors[f"{block}.{layer}.weight"] = stored[f"{block}.{layer}.weight"] * gain[:, None]
                    tensors[f"{block}.{layer}.bias"] = stored[f"{block}.{layer}.bias"] * gain
        with unfilled():
            network = cls()
        return load_into(network, tensors, path)

    def forward(self, images: Float[Tensor, "batch 3 224 224"]) -> Float[Tensor, "batch 384"]:
        """The class token, for images in [0, 1], with the positions resized as timm does it."""
        grid = rearrange(self.pos_embed[:, 1:], "1 (h w) c -> 1 c h w", h=_GRID)
        grid = F.interpolate(grid, SIDE // PATCH, mode="bicubic", antialias=True)
        return self._tokens(images, rearrange(grid, "1 c h w -> 1 (h w) c"))[:, 0]

    def _tokens(self, images: Float[Tensor, "batch 3 height width"], positions: Tokens) -> Tokens:
        first = (self.cls_token + self.pos_embed[:, :1]).expand(len(images), -1, -1)
        return self.norm(self.blocks(torch.cat([first, self.patch_embed(normalise(images)) + positions], dim=1)))


class Dinov2Patches(Dinov2):
    def forward(self, images: Float[Tensor, "batch 3 height width"]) -> Float[Tensor, "batch 384 rows columns"]:
        """The patch tokens, for images in [0, 1] with sides divisible by 14."""
        tokens = self._tokens(images, resized_positions(self.pos_embed[:, 1:], images.shape[2:], PATCH))
        return rearrange(tokens[:, 1:], "b (h w) c -> b c h w", h=images.shape[2] // PATCH)
