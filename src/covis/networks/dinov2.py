"""DINOv2 ViT-S/14 (Oquab et al. 2023, Apache 2.0), as one vector for an image."""

from pathlib import Path

import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Float
from torch import Tensor, nn

from covis.networks.dino import normalise
from covis.networks.transformer import Block, layer_norm
from covis.networks.weights import Published, load_into, read_tensors
from covis.runtime.errors import reading

SIDE = 224
_WIDTH, _DEPTH, _PATCH, _GRID = 384, 12, 14, 37
_PUBLISHED = Published(
    "timm/vit_small_patch14_dinov2.lvd142m",
    "4610ca143709d58a633b6397a74412c2c3842454",
    local_copy="pass a local copy with --dinov2-weights",
)


class Dinov2(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.patch_embed = nn.ModuleDict({"proj": nn.Conv2d(3, _WIDTH, _PATCH, stride=_PATCH)})
        self.cls_token = nn.Parameter(torch.zeros(1, 1, _WIDTH))
        self.pos_embed = nn.Parameter(torch.zeros(1, 1 + _GRID**2, _WIDTH))
        self.blocks = nn.Sequential(*(Block(_WIDTH) for _ in range(_DEPTH)))
        self.norm = layer_norm(_WIDTH)

    @staticmethod
    def pretrained(local: Path | None = None) -> "Dinov2":
        path = _PUBLISHED.path(local)
        tensors = read_tensors(path)
        with reading(path, "the weights of DINOv2"):  # Each LayerScale is folded into the layer before it.
            for block in (f"blocks.{index}" for index in range(_DEPTH)):
                for layer, scale in (("attn.proj", "ls1"), ("mlp.fc2", "ls2")):
                    tensors[f"{block}.{layer}.weight"] *= tensors[f"{block}.{scale}.gamma"][:, None]
                    tensors[f"{block}.{layer}.bias"] *= tensors[f"{block}.{scale}.gamma"]
        with torch.device("meta"):
            network = Dinov2()
        return load_into(network, tensors, path)

    def forward(self, images: Float[Tensor, "batch 3 224 224"]) -> Float[Tensor, "batch 384"]:
        """The class token, for images in [0, 1]."""
        patches = self.patch_embed["proj"](normalise(images))
        grid = rearrange(self.pos_embed[:, 1:], "1 (h w) c -> 1 c h w", h=_GRID)
        patches = patches + F.interpolate(grid, patches.shape[2:], mode="bicubic", antialias=True)
        first = (self.cls_token + self.pos_embed[:, :1]).expand(len(images), -1, -1)
        return self.norm(self.blocks(torch.cat([first, rearrange(patches, "b c h w -> b (h w) c")], dim=1))[:, 0])
