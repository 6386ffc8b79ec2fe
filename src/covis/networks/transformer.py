"""Pre-norm transformer blocks, with the parameter names that published ViT checkpoints use."""

import math

import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Float
from torch import Tensor, nn

Tokens = Float[Tensor, "batch tokens width"]
Turns = Float[Tensor, "2 tokens 1 64"]
"""For each token and channel of a head, the cosine and the signed sine of its rotation."""
PATCH = 16
_HEAD = 64
_FEW_TOKENS = 1024  # Whose whole attention matrix is small enough to hold.


def linear(tokens: Tokens, weight: Tensor, bias: Tensor | None = None, *, gelu: bool = False) -> Tokens:
    """PyTorch's default matrix product leaves AVX-512 unused on AMD processors, and oneDNN's does not."""
    learning = tokens.requires_grad or weight.requires_grad
    if Linear.use_onednn and tokens.is_cpu and tokens.dtype == torch.float32 and not learning:
        # The operator that torch.compile emits. The public way to oneDNN copies both the input and the result.
        return torch.ops.mkldnn._linear_pointwise(tokens, weight, bias, "gelu" if gelu else "none", [], "none")
    result = F.linear(tokens, weight, bias)
    return F.gelu(result) if gelu else result


class Linear(nn.Linear):
    use_onednn = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"

    def forward(self, tokens: Tokens, *, gelu: bool = False) -> Tokens:
        return linear(tokens, self.weight, self.bias, gelu=gelu)


def layer_norm(width: int) -> nn.LayerNorm:
    return nn.LayerNorm(width, eps=1e-6)


def resized_positions(learned: Float[Tensor, "1 square width"], size: torch.Size, patch: int) -> Tokens:
    """A square grid of learned positions, for an image of `size`.

    It is resized by DINO's slightly enlarged scale factors, which timm does not reproduce.
    """
    side, (rows, columns) = math.isqrt(learned.shape[1]), (length // patch for length in size)
    grid = rearrange(learned, "1 (h w) c -> 1 c h w", h=side)
    if size[0] != size[1] or rows != side:
        grid = F.interpolate(grid, scale_factor=((rows + 0.1) / side, (columns + 0.1) / side), mode="bicubic")
    return rearrange(grid, "1 c h w -> 1 (h w) c")


def rotary_positions(rows: int, columns: int, like: Tensor) -> Turns:
    """2D RoPE with base 100: the first half of a head turns with the row, the second with the column."""
    places = torch.cartesian_prod(torch.arange(rows), torch.arange(columns))
    angles = places[:, :, None, None] * 100 ** (-torch.arange(_HEAD // 4) / (_HEAD // 4))
    sines = angles.sin() * torch.tensor([[-1.0], [1.0]])
    return torch.stack([angles.cos().expand_as(sines), sines]).reshape(2, -1, 1, _HEAD).to(like)


def _attend(q: Tokens, k: Tokens, v: Tokens, q_turns: Turns | None, k_turns: Turns | None) -> Tokens:
    def heads(tokens: Tokens, turns: Turns | None = None) -> Float[Tensor, "batch heads tokens 64"]:
        split = tokens.unflatten(-1, (-1, _HEAD))
        if turns is not None:
            partners = split.unflatten(-1, (2, 2, -1)).flip(-2).flatten(-3)
            split = torch.addcmul(split * turns[0], partners, turns[1])
        return split.transpose(1, 2)

    q, k, v = heads(q, q_turns), heads(k, k_turns), heads(v)
    if q.is_cpu and q.dtype == torch.bfloat16 and q_turns is None and k.shape[2] <= _FEW_TOKENS:
        attended = (q * _HEAD**-0.5 @ k.mT).softmax(-1) @ v  # On a CPU, the fused kernel gains nothing from bfloat16.
    else:
        attended = F.scaled_dot_product_attention(q, k, v)
    return attended.transpose(1, 2).flatten(2)


class PatchEmbedding(nn.Module):
    def __init__(self, width: int, patch: int = PATCH, bias: bool = True) -> None:
        super().__init__()
        self.proj = nn.Conv2d(3, width, patch, stride=patch, bias=bias)

    def forward(self, images: Float[Tensor, "batch 3 height width"]) -> Tokens:
        return rearrange(self.proj(images), "b c h w -> b (h w) c").contiguous()


class Mlp(nn.Module):
    def __init__(self, width: int, outputs: int | None = None) -> None:
        super().__init__()
        self.fc1, self.fc2 = Linear(width, 4 * width), Linear(4 * width, outputs or width)

    def forward(self, tokens: Tokens) -> Tokens:
        return self.fc2(self.fc1(tokens, gelu=True))


class SelfAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv, self.proj = Linear(width, 3 * width), Linear(width, width)

    def forward(self, tokens: Tokens, turns: Turns | None) -> Tokens:
        q, k, v = self.qkv(tokens).chunk(3, dim=-1)
        return self.proj(_attend(q, k, v, turns, turns))


class CrossAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.projq, self.projk, self.projv, self.proj = (Linear(width, width) for _ in range(4))

    def forward(self, tokens: Tokens, other: Tokens, turns: Turns, other_turns: Turns) -> Tokens:
        return self.proj(_attend(self.projq(tokens), self.projk(other), self.projv(other), turns, other_turns))


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1, self.attn = layer_norm(width), SelfAttention(width)
        self.norm2, self.mlp = layer_norm(width), Mlp(width)

    def forward(self, tokens: Tokens, turns: Turns | None = None) -> Tokens:
        tokens = tokens + self.attn(self.norm1(tokens), turns)
        return tokens + self.mlp(self.norm2(tokens))


class DecoderBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1, self.norm2, self.norm3, self.norm_y = (layer_norm(width) for _ in range(4))
        self.attn, self.cross_attn, self.mlp = SelfAttention(width), CrossAttention(width), Mlp(width)

    def forward(self, tokens: Tokens, other: Tokens, turns: Turns, other_turns: Turns) -> Tokens:
        tokens = tokens + self.attn(self.norm1(tokens), turns)
        tokens = tokens + self.cross_attn(self.norm2(tokens), self.norm_y(other), turns, other_turns)
        return tokens + self.mlp(self.norm3(tokens))
