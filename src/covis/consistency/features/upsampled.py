"""MEt3R's features: a vision transformer's last tokens, upsampled to the image."""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

from covis.consistency.features.interface import Features
from covis.geometry.frame import Frame
from covis.networks.dino import Dino, normalise
from covis.networks.featup import FeatUp, featup_tensors
from covis.networks.timm_vit import TimmVit
from covis.networks.transformer import PATCH
from covis.networks.weights import load_into, under
from covis.runtime.batching import batched

_TIMM_NAMES = {"dinov2": "vit_small_patch14_dinov2.lvd142m"}


class UpsampledTokens(nn.Module):
    def __init__(
        self, backbone: str, upsampler: str, use_norm: bool, normalised_guide: bool, weights: Path | None
    ) -> None:
        super().__init__()
        self.mode, self.use_norm, self.normalised_guide = upsampler, use_norm, normalised_guide
        self.backbone: nn.Module
        self.featup: FeatUp | None = None
        self.norm: nn.LayerNorm | None = None
        if backbone != "dino16":
            self.backbone = TimmVit(_TIMM_NAMES.get(backbone, backbone))
            return
        stored, path = featup_tensors(weights, use_norm) if upsampler == "featup" or weights else ({}, None)
        with torch.device("meta"):
            dino, norm, featup = Dino(), nn.LayerNorm(384), FeatUp()
        self.backbone = (
            load_into(dino, found, path) if (found := under("model.0.model.", stored)) else Dino.pretrained()
        )
        self.norm = load_into(norm, found, path) if (found := under("model.1.norm.", stored)) else None
        self.featup = load_into(featup, under("upsampler.", stored), path) if upsampler == "featup" else None

    def forward(self, frame: Frame) -> Features:
        image, (height, width) = frame.image, (frame.height, frame.width)
        if isinstance(self.backbone, Dino):
            image = F.pad(image, (0, -width % PATCH, 0, -height % PATCH), mode="replicate")
        tokens = batched(self.backbone, image).movedim(0, -1)
        if self.use_norm:
            tokens = self.norm(tokens) if self.norm else F.layer_norm(tokens, tokens.shape[-1:])
        maps = tokens.contiguous().movedim(-1, 0)
        if self.featup:
            maps = self.featup(maps, normalise(image) if self.normalised_guide else image)
        elif self.mode != "bilinear" or image.shape[1:] != (height, width):
            maps = F.interpolate(maps[None], image.shape[1:], mode=self.mode)[0]
        return Features((maps[:, :height, :width],))
