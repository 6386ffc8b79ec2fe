"""MaskCLIP (Zhou et al. 2022): CLIP's ViT-B/16 (Radford et al. 2021), whose last layer keeps each patch to itself."""

from collections.abc import Mapping
from pathlib import Path

import torch
from einops import rearrange
from jaxtyping import Float
from torch import Tensor, nn

from covis.networks.dino import normalise
from covis.networks.transformer import PATCH, Linear, PatchEmbedding, SelfAttention, Tokens, resized_positions
from covis.networks.weights import Published, load_into, read_tensors, unfilled
from covis.runtime.errors import reading

CHANNELS = 512
_WIDTH, _DEPTH, _GRID = 768, 12, 14
_PUBLISHED = Published(
    "openai/clip-vit-base-patch16",
    "57c216476eefef5ab752ec549e440a49ae4ae5f3",
    "ec89c7b09c749a60aae3c9cd910516f24b58214a7df060b48962d14c469cfbf0",
    licence="MIT, and its model card puts any deployed use out of scope",
    file="pytorch_model.bin",
)
_NAMES = (  # Parts of the tensors' names: on the hub, in OpenAI's own files, and here.
    ("vision_model.", "visual.", ""),
    ("embeddings.patch_embedding", "conv1", "patch_embed.proj"),
    ("embeddings.class_embedding", "class_embedding", "class_embedding"),
    ("embeddings.position_embedding.weight", "positional_embedding", "positions"),
    ("pre_layrnorm", "ln_pre", "first_norm"),
    ("post_layernorm", "ln_post", "last_norm"),
    ("encoder.layers", "transformer.resblocks", "blocks"),
    ("layer_norm1", "ln_1", "norm1"),
    ("layer_norm2", "ln_2", "norm2"),
    ("self_attn.out_proj", "attn.out_proj", "attn.proj"),
    ("self_attn.q_proj.", "attn.in_proj_", "attn.qkv."),
    ("mlp.fc1", "mlp.c_fc", "fc1"),
    ("mlp.fc2", "mlp.c_proj", "fc2"),
)


class _Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.attn, self.norm2 = nn.LayerNorm(_WIDTH), SelfAttention(_WIDTH), nn.LayerNorm(_WIDTH)
        self.fc1, self.fc2 = Linear(_WIDTH, 4 * _WIDTH), Linear(4 * _WIDTH, _WIDTH)

    def forward(self, tokens: Tokens) -> Tokens:
        tokens = tokens + self.attn(self.norm1(tokens), None)
        hidden = self.fc1(self.norm2(tokens))
        return tokens + self.fc2(hidden * (1.702 * hidden).sigmoid())  # CLIP was trained with this stand-in for GELU.


class _ValuesOnly(nn.Module):
    """A block with no mixing of tokens, no residual and no MLP."""

    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.attn = nn.LayerNorm(_WIDTH), SelfAttention(_WIDTH)

    def forward(self, tokens: Tokens) -> Tokens:
        return self.attn.proj(self.attn.qkv(self.norm1(tokens))[..., -_WIDTH:])


class MaskClip(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.patch_embed = PatchEmbedding(_WIDTH, bias=False)
        self.class_embedding = nn.Parameter(torch.zeros(_WIDTH))
        self.positions = nn.Parameter(torch.zeros(1 + _GRID**2, _WIDTH))
        self.first_norm, self.last_norm = nn.LayerNorm(_WIDTH), nn.LayerNorm(_WIDTH)
        self.blocks = nn.Sequential(*(_Block() for _ in range(_DEPTH - 1)), _ValuesOnly())
        self.visual_projection = Linear(_WIDTH, CHANNELS, bias=False)

    @staticmethod
    def pretrained() -> "MaskClip":
        path = _PUBLISHED.path()
        return MaskClip.assembled(read_tensors(path), path)

    @staticmethod
    def assembled(stored: Mapping[str, Tensor], path: Path) -> "MaskClip":
        """From CLIP's tensors, under the hub's names or OpenAI's."""
        from_openai, tensors = "visual.proj" in stored, {}
        with reading(path, "the weights of CLIP"):
            for name in filter(lambda name: name.startswith(("vision", "visual")), stored):
                tensor = stored[name]
                if "q_proj" in name:
                    tensor = torch.cat([stored[name.replace("q_proj", f"{part}_proj")] for part in "qkv"])
                for names in _NAMES:
                    name = name.replace(names[from_openai], names[2])
                tensors[name] = tensor
            if from_openai:
                tensors["visual_projection.weight"] = stored["visual.proj"].T.contiguous()
        with unfilled():
            network = MaskClip()
        return load_into(network, tensors, path)

    def forward(self, images: Float[Tensor, "batch 3 height width"]) -> Float[Tensor, "batch 512 rows columns"]:
        """For images in [0, 1]. They get ImageNet's statistics, as in FeatUp, and a part of a patch is not seen."""
        patches = self.patch_embed(normalise(images))
        patches = patches + resized_positions(self.positions[None, 1:], images.shape[2:], PATCH)
        first = (self.class_embedding + self.positions[0]).expand(len(images), 1, -1)
        tokens = self.blocks(self.first_norm(torch.cat([first, patches], dim=1)))
        tokens = self.visual_projection(self.last_norm(tokens[:, 1:]))
        return rearrange(tokens, "b (h w) c -> b c h w", h=images.shape[2] // PATCH)
