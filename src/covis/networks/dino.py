"""DINO ViT-S/16 (Caron et al. 2021, Apache 2.0)."""

import torch
from einops import rearrange
from jaxtyping import Float
from torch import Tensor, nn

from covis.networks.transformer import PATCH, Block, PatchEmbedding, layer_norm, resized_positions
from covis.networks.weights import Published, load_into, read_tensors, unfilled

_WIDTH, _DEPTH, _GRID = 384, 12, 14
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_PUBLISHED = Published(
    "timm/vit_small_patch16_224.dino",
    "10e440b8a34dfd657a90f2fcaa988c6b6a2f0da4",
    "8d4795b8e4e327c6d841e15a2e3e6d88c45346256a43f8cdae8c26d92c806f7a",
)


def normalise(images: Float[Tensor, "*batch 3 height width"]) -> Float[Tensor, "*batch 3 height width"]:
    mean, deviation = images.new_tensor([_MEAN, _DEVIATION])[..., None, None]
    return (images - mean) / deviation


class Dino(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.patch_embed = PatchEmbedding(_WIDTH)
        self.cls_token = nn.Parameter(torch.zeros(1, 1, _WIDTH))
        self.pos_embed = nn.Parameter(torch.zeros(1, 1 + _GRID**2, _WIDTH))
        self.blocks = nn.ModuleList(Block(_WIDTH) for _ in range(_DEPTH))
        self.norm = layer_norm(_WIDTH)

    @staticmethod
    def pretrained() -> "Dino":
        path = _PUBLISHED.path()
        with unfilled():
            network = Dino()
        return load_into(network, read_tensors(path), path)

    def forward(
        self, images: Float[Tensor, "batch 3 height width"], depth: int = _DEPTH
    ) -> Float[Tensor, "batch 384 rows columns"]:
        """The patch tokens after `depth` blocks and the final norm, for images in [0, 1] with sides divisible by 16."""
        rows = images.shape[2] // PATCH
        patches = self.patch_embed(normalise(images)) + resized_positions(
            self.pos_embed[:, 1:], images.shape[2:], PATCH
        )
        tokens = torch.cat([(self.cls_token + self.pos_embed[:, :1]).expand(len(images), -1, -1), patches], dim=1)
        for block in self.blocks[:depth]:
            tokens = block(tokens)
        return rearrange(self.norm(tokens)[:, 1:], "b (h w) c -> b c h w", h=rows)
