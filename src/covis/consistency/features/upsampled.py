"""MEt3R's features: a vision transformer's last tokens, upsampled to the image."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch.nn.functional as F
from torch import Tensor, nn

from covis.consistency.features.interface import Features
from covis.consistency.filters import resize
from covis.geometry.frame import Frame
from covis.networks import dinov2, maskclip
from covis.networks.dino import Dino, normalise
from covis.networks.featup import FeatUp, featup_tensors
from covis.networks.timm_vit import TimmVit
from covis.networks.transformer import PATCH
from covis.networks.weights import load_into, under, unfilled
from covis.runtime.batching import batched


@dataclass(frozen=True)
class Backbone:
    """A network that FeatUp was trained for."""

    pretrained: Callable[[], nn.Module]
    assembled: Callable[[dict[str, Tensor], Path], nn.Module]
    """From the copy that FeatUp's checkpoint may hold."""
    channels: int
    patch: int


def _dino_from(tensors: dict[str, Tensor], path: Path) -> Dino:
    with unfilled():
        return load_into(Dino(), tensors, path)


BACKBONES = {
    "dino16": Backbone(Dino.pretrained, _dino_from, 384, PATCH),
    "dinov2": Backbone(dinov2.Dinov2Patches.pretrained, dinov2.Dinov2Patches.assembled, dinov2.WIDTH, dinov2.PATCH),
    "maskclip": Backbone(maskclip.MaskClip.pretrained, maskclip.MaskClip.assembled, maskclip.CHANNELS, PATCH),
}


class UpsampledTokens(nn.Module):
    """`backbone` is one of `BACKBONES` or a timm ViT, and `weights` a local FeatUp checkpoint.

    With `whole_patches`, an image's edges are repeated up to whole patches. Without, the tokens are stretched over it.
    """

    def __init__(
        self,
        backbone: str,
        upsampler: str,
        use_norm: bool,
        normalised_guide: bool,
        weights: Path | None,
        whole_patches: bool = True,
    ) -> None:
        super().__init__()
        self.mode, self.use_norm, self.normalised_guide = upsampler, use_norm, normalised_guide
        self.backbone: nn.Module
        self.featup: FeatUp | None = None
        self.norm: nn.LayerNorm | None = None
        known = BACKBONES.get(backbone)
        self.multiple = known.patch if known and whole_patches else 1
        if not known:
            self.backbone = TimmVit(backbone)
        elif upsampler != "featup" and not weights:
            self.backbone = known.pretrained()
        else:
            stored, path = featup_tensors(backbone, use_norm, weights)
            with unfilled():
                norm, featup = nn.LayerNorm(known.channels), FeatUp(known.channels)
            self.featup = load_into(featup, under("upsampler.", stored), path) if upsampler == "featup" else None
            self.norm = load_into(norm, found, path) if (found := under("model.1.norm.", stored)) else None
            copy = under("model.0.model.", stored) or under("model.model.", stored)
            self.backbone = known.assembled(copy, path) if copy else known.pretrained()

    def forward(self, frame: Frame) -> Features:
        height, width = frame.height, frame.width
        image = F.pad(frame.image, (0, -width % self.multiple, 0, -height % self.multiple), mode="replicate")
        tokens = batched(self.backbone, image).movedim(0, -1)
        if self.use_norm:
            tokens = self.norm(tokens) if self.norm else F.layer_norm(tokens, tokens.shape[-1:])
        maps = tokens.contiguous().movedim(-1, 0)
        if self.featup:
            maps = resize(self.featup(maps, normalise(image) if self.normalised_guide else image), image.shape[1:])
        elif self.mode != "bilinear" or image.shape[1:] != (height, width):
            maps = F.interpolate(maps[None], image.shape[1:], mode=self.mode)[0]
        return Features((maps[:, :height, :width],))
