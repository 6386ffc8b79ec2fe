"""MASt3R (Leroy et al. 2024) and DUSt3R (Wang et al. 2024), which is the same network without descriptors."""

from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Float
from torch import Tensor, nn

from covis.networks.dpt import DptHead
from covis.networks.transformer import (
    PATCH,
    Block,
    DecoderBlock,
    Mlp,
    PatchEmbedding,
    Tokens,
    layer_norm,
    rotary_positions,
)
from covis.networks.weights import Published, load_into, read_tensors, under, unfilled
from covis.runtime.batching import batched
from covis.runtime.errors import CovisError

_DESCRIPTOR = 24
_LICENCE = "CC BY-NC-SA 4.0, for non-commercial use only, and the terms of its training sets"
_LOCAL = "pass a local copy with --stereo-weights"
_PUBLISHED = {
    "mast3r": Published(
        "naver/MASt3R_ViTLarge_BaseDecoder_512_catmlpdpt_metric",
        "06e7259f34c3060f322df5cb0c7b9094f57e41fc",
        "0a615eb05fa9db654050aa655945ee5696e7c6c1b7f93f1ee8c37249010f6feb",
        _LICENCE,
        _LOCAL,
    ),
    "dust3r": Published("naver/DUSt3R_ViTLarge_BaseDecoder_512_dpt", licence=_LICENCE, local_copy=_LOCAL),
}


@dataclass(frozen=True)
class Encoding:
    tokens: Tokens
    size: tuple[int, int]
    """Of the image: height and width."""

    @property
    def grid(self) -> tuple[int, int]:
        return -(-self.size[0] // PATCH), -(-self.size[1] // PATCH)


@dataclass(frozen=True)
class PointMap:
    points: Float[Tensor, "height width 3"]
    """In the frame of the pair's first camera."""
    confidence: Float[Tensor, "height width"]
    descriptors: Float[Tensor, "height width 24"] | None = None
    descriptor_confidence: Float[Tensor, "height width"] | None = None


class _Head(nn.Module):
    def __init__(self, encoder_width: int, width: int, descriptors: bool) -> None:
        super().__init__()
        self.dpt = DptHead([encoder_width, width, width, width])
        self.head_local_features = Mlp(encoder_width + width, (_DESCRIPTOR + 1) * PATCH**2) if descriptors else None

    def forward(self, levels: list[Tokens], encoding: Encoding) -> PointMap:
        (height, width), rows = encoding.size, encoding.grid[0]
        levels = [tokens.float() for tokens in levels]
        raw = self.dpt([rearrange(tokens, "1 (h w) c -> 1 c h w", h=rows) for tokens in levels])
        raw = raw[0, :, :height, :width].movedim(0, -1)
        length = raw[..., :3].norm(dim=-1, keepdim=True)
        points, confidence = raw[..., :3] * (length.expm1() / length.clamp(min=1e-8)), 1 + raw[..., 3].exp()
        if self.head_local_features is None:
            return PointMap(points, confidence)
        local = self.head_local_features(torch.cat([levels[0], levels[-1]], dim=-1))
        local = rearrange(local, "1 (h w) (d a b) -> (h a) (w b) d", h=rows, a=PATCH, b=PATCH)[:height, :width]
        return PointMap(points, confidence, F.normalize(local[..., :-1], dim=-1), local[..., -1].exp())


class Mast3r(nn.Module):
    def __init__(self, encoder_width: int, encoder_depth: int, width: int, depth: int, descriptors: bool) -> None:
        super().__init__()
        self.patch_embed = PatchEmbedding(encoder_width)
        self.enc_blocks = nn.ModuleList(Block(encoder_width) for _ in range(encoder_depth))
        self.enc_norm, self.dec_norm = layer_norm(encoder_width), layer_norm(width)
        self.decoder_embed = nn.Linear(encoder_width, width)
        self.dec_blocks, self.dec_blocks2 = (nn.ModuleList(DecoderBlock(width) for _ in range(depth)) for _ in range(2))
        self.downstream_head1, self.downstream_head2 = (_Head(encoder_width, width, descriptors) for _ in range(2))

    @staticmethod
    def pretrained(
        kind: str, local: Path | None = None, *, descriptors: bool = False, bfloat16: bool = False
    ) -> "Mast3r":
        """`kind` is mast3r or dust3r. The sizes come from the tensors. With `bfloat16` the heads stay in float32."""
        path = _PUBLISHED[kind].path(local)
        tensors = read_tensors(path)
        if "decoder_embed.weight" not in tensors:
            raise CovisError(f"{path} is not a {kind} checkpoint: it has no decoder_embed.weight")
        found = "mast3r" if under("downstream_head1.head_local_features.", tensors) else "dust3r"
        if found != kind:
            raise CovisError(f"{path} holds {found}, but {kind} was asked for")
        if not under("dec_blocks2.", tensors):
            tensors |= {f"dec_blocks2.{name}": tensor for name, tensor in under("dec_blocks.", tensors).items()}
        for name, tensor in list(tensors.items()):
            for level in range(4):
                tensors.setdefault(name.replace(f".layer_rn.{level}.", f".layer{level + 1}_rn."), tensor)
        width, encoder_width = tensors["decoder_embed.weight"].shape
        encoder_depth, depth = (
            len({name.partition(".")[0] for name in under(prefix, tensors)})
            for prefix in ("enc_blocks.", "dec_blocks.")
        )
        with unfilled():
            network = Mast3r(encoder_width, encoder_depth, width, depth, descriptors)
        for part in network.children():
            if bfloat16 and not isinstance(part, _Head):
                part.bfloat16()
        return load_into(network, tensors, path)

    @torch.no_grad()
    def encode(self, image: Float[Tensor, "3 height width"]) -> Encoding:
        """For an image in [0, 1]. Its edges are repeated up to whole patches."""
        height, width = image.shape[1:]
        padded = F.pad(2 * image - 1, (0, -width % PATCH, 0, -height % PATCH), mode="replicate")
        return Encoding(batched(self._tokens, padded.to(self.enc_norm.weight))[None], (height, width))

    def _tokens(self, images: Float[Tensor, "batch 3 height width"]) -> Tokens:
        tokens = self.patch_embed(images)
        turns = rotary_positions(images.shape[2] // PATCH, images.shape[3] // PATCH, tokens)
        for block in self.enc_blocks:
            tokens = block(tokens, turns)
        return self.enc_norm(tokens)

    @torch.no_grad()
    def forward(self, first: Encoding, second: Encoding) -> tuple[PointMap, PointMap]:
        turns = [rotary_positions(*encoding.grid, encoding.tokens) for encoding in (first, second)]
        states = [(self.decoder_embed(first.tokens), self.decoder_embed(second.tokens))]
        for block, block2 in zip(self.dec_blocks, self.dec_blocks2, strict=True):
            a, b = states[-1]
            states.append((block(a, b, turns[0], turns[1]), block2(b, a, turns[1], turns[0])))
        depth = len(self.dec_blocks)
        one, two = (
            head(
                [
                    encoding.tokens,
                    states[depth // 2][side],
                    states[depth * 3 // 4][side],
                    self.dec_norm(states[-1][side]),
                ],
                encoding,
            )
            for side, (head, encoding) in enumerate(((self.downstream_head1, first), (self.downstream_head2, second)))
        )
        return one, two
