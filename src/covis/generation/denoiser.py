"""Stable Diffusion's UNet with attention across views, under the released checkpoint's parameter names."""

from typing import Any

import torch
from einops import rearrange
from jaxtyping import Float, Int
from torch import Tensor, nn

from covis.generation.architecture import LATENT_CHANNELS, Architecture
from covis.runtime.errors import import_extra

Maps = Float[Tensor, "images channels height width"]
_MAX_CROSS_VIEW_SIDE = 32
"""Larger feature maps skip the attention across views."""


def diffusers() -> Any:
    return import_extra("diffusers", "generate", "MV-LDM")


class Denoiser(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        widths = architecture.widths
        self.unet = diffusers().UNet2DConditionModel(
            in_channels=LATENT_CHANNELS + 1 + 6,
            out_channels=LATENT_CHANNELS,
            down_block_types=["CrossAttnDownBlock2D"] * (len(widths) - 1) + ["DownBlock2D"],
            up_block_types=["UpBlock2D"] + ["CrossAttnUpBlock2D"] * (len(widths) - 1),
            block_out_channels=widths,
            layers_per_block=architecture.layers,
            norm_num_groups=architecture.groups,
            attention_head_dim=architecture.heads,  # Despite its name, this is the number of heads.
            cross_attention_dim=architecture.text_width,
            use_linear_projection=True,
        )
        self.cross_attn_blocks_encoder = _cross_view_blocks(widths, architecture)
        self.cross_attn_blocks_mid = _cross_view_blocks(widths[-1:], architecture)
        self.cross_attn_blocks_decoder = _cross_view_blocks(widths[::-1], architecture)

    def without_idle_weights(self) -> "Denoiser":
        """Delete what cannot change the output: the up path's transformers, and all but the bias of text attention."""
        for level in self.unet.up_blocks[1:]:
            del level.attentions
        for level in (*self.unet.down_blocks[:-1], self.unet.mid_block):
            for block in (transformer.transformer_blocks[0] for transformer in level.attentions):
                del block.norm2, block.attn2.to_q, block.attn2.to_k, block.attn2.to_v, block.attn2.to_out[0].weight
        return self

    def forward(
        self, inputs: Float[Tensor, "batch views 11 height width"], timesteps: Int[Tensor, "batch views"]
    ) -> Float[Tensor, "batch views 4 height width"]:
        """The noise in each view. The UNet's own forward pass would be another network."""
        unet, views = self.unet, inputs.shape[1]

        def across_views(transformer: Any, maps: Maps) -> Maps:
            return maps if max(maps.shape[2:]) > _MAX_CROSS_VIEW_SIDE else _transform(transformer, maps, views)

        time = unet.time_embedding(unet.time_proj(timesteps.flatten()))
        maps = unet.conv_in(inputs.flatten(0, 1))
        skips = [maps]
        for level, cross_view in zip(unet.down_blocks, self.cross_attn_blocks_encoder, strict=True):
            for index, resnet in enumerate(level.resnets):
                maps = resnet(maps, time)
                if hasattr(level, "attentions"):
                    maps = _transform(level.attentions[index], maps)
                skips.append(maps)
            maps = across_views(cross_view, maps)
            if level.downsamplers:
                maps = level.downsamplers[0](maps)
                skips.append(maps)

        first, second = unet.mid_block.resnets
        maps = second(_transform(unet.mid_block.attentions[0], first(maps, time)), time)
        maps = _transform(self.cross_attn_blocks_mid[0], maps, views)

        for level, cross_view in zip(unet.up_blocks, self.cross_attn_blocks_decoder, strict=True):
            for resnet in level.resnets:
                maps = resnet(torch.cat([maps, skips.pop()], dim=1), time)
            maps = across_views(cross_view, maps)
            if level.upsamplers:
                maps = level.upsamplers[0](maps)
        return unet.conv_out(unet.conv_act(unet.conv_norm_out(maps))).unflatten(0, (-1, views))


def _cross_view_blocks(widths: tuple[int, ...], architecture: Architecture) -> nn.ModuleList:
    """They start as the identity, so that a pretrained UNet is not disturbed."""
    heads, blocks = architecture.cross_view_heads, nn.ModuleList()
    for width in widths:
        block = diffusers().Transformer2DModel(
            heads, width // heads, width, norm_num_groups=architecture.groups, double_self_attention=True
        )
        for parameter in block.proj_out.parameters():
            nn.init.zeros_(parameter)
        blocks.append(block)
    return blocks


def _transform(transformer: Any, maps: Maps, views: int | None = None) -> Maps:
    """Attention among the pixels of `views` images and then of each; or, without `views`, Stable Diffusion's block."""

    def project(layer: nn.Linear | nn.Conv2d, tokens: Tensor) -> Tensor:
        return nn.functional.linear(tokens, layer.weight.flatten(1), layer.bias)

    block = transformer.transformer_blocks[0]
    tokens = project(transformer.proj_in, rearrange(transformer.norm(maps), "n c h w -> n (h w) c"))
    together = rearrange(block.norm1(tokens), "(b v) t c -> b (v t) c", v=views or 1)
    tokens = tokens + block.attn1(together).reshape(tokens.shape)
    # The text is one token of zeros, and attending to it gives the output bias alone.
    tokens = tokens + (block.attn2(block.norm2(tokens)) if views else block.attn2.to_out[0].bias)
    tokens = tokens + block.ff(block.norm3(tokens))
    return maps + rearrange(project(transformer.proj_out, tokens), "n (h w) c -> n c h w", h=maps.shape[2])
