"""The pre-norm transformer block, with the parameter names that published ViT checkpoints use."""

import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Float
from torch import Tensor, nn

Tokens = Float[Tensor, "batch tokens width"]
HEAD_WIDTH = 64


def layer_norm(width: int) -> nn.LayerNorm:
    return nn.LayerNorm(width, eps=1e-6)


class PatchEmbedding(nn.Module):
    def __init__(self, width: int, patch: int) -> None:
        super().__init__()
        self.proj = nn.Conv2d(3, width, patch, stride=patch)

    def forward(self, images: Float[Tensor, "batch 3 height width"]) -> Tokens:
        return rearrange(self.proj(images), "b c h w -> b (h w) c")


class Mlp(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.fc1, self.fc2 = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, tokens: Tokens) -> Tokens:
        return self.fc2(F.gelu(self.fc1(tokens)))


class SelfAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, tokens: Tokens) -> Tokens:
        q, k, v = rearrange(self.qkv(tokens), "b n (part head c) -> part b head n c", part=3, c=HEAD_WIDTH)
        return self.proj(rearrange(F.scaled_dot_product_attention(q, k, v), "b head n c -> b n (head c)"))


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1, self.attn = layer_norm(width), SelfAttention(width)
        self.norm2, self.mlp = layer_norm(width), Mlp(width)

    def forward(self, tokens: Tokens) -> Tokens:
        tokens = tokens + self.attn(self.norm1(tokens))
        return tokens + self.mlp(self.norm2(tokens))
