"""The presets, and the choices that can be made within them."""

from dataclasses import dataclass, replace
from pathlib import Path

from torch import nn

from covis.consistency.aligners.flow import FlowAligner
from covis.consistency.aligners.interface import Aligner
from covis.consistency.aligners.points import PointAligner
from covis.consistency.aligners.rigid import RigidAligner
from covis.consistency.distances import plain
from covis.consistency.distances.interface import Distance
from covis.consistency.distances.rigid import rigid_error
from covis.consistency.features.colour import Colour
from covis.consistency.features.detail import DinoAndDetail
from covis.consistency.features.upsampled import BACKBONES, UpsampledTokens
from covis.consistency.point_render import Raster
from covis.networks.mast3r import Mast3r
from covis.runtime.errors import CovisError
from covis.stereo.builtin import BuiltinStereo

VERSIONS = {"rigid": 2, "met3r": 1, "met3r-paper": 1}
"""A preset's version rises whenever its numbers change."""
DETAIL = "dino16+detail"
_UPSAMPLERS = "featup", "nearest", "bilinear", "bicubic"
_DISTANCES = "cosine", *plain.COLOUR_DISTANCES, "lpips"


@dataclass(frozen=True)
class Method:
    """None means the preset's own choice."""

    preset: str = "rigid"
    backbone: str | None = None
    features: str | None = None
    upsampler: str | None = None
    distance: str = "cosine"
    use_norm: bool = True
    bfloat16: bool = False
    stereo_weights: Path | None = None
    featup_weights: Path | None = None
    lpips_weights: Path | None = None

    @property
    def rigid(self) -> bool:
        return self.preset == "rigid"

    def resolved(self) -> "Method":
        """With every choice made and checked."""
        _require("distance", self.distance, _DISTANCES)
        backbones = ("builtin",) if self.rigid else ("mast3r", "dust3r", "raft")
        backbone = self.backbone or backbones[0]
        _require(f"backbone for {self.preset}", backbone, backbones)
        if self.rigid and self.stereo_weights:
            raise CovisError("the rigid preset uses no stereo network: --stereo-weights needs a met3r preset")
        if self.bfloat16 and backbone not in ("mast3r", "dust3r"):
            raise CovisError("bfloat16 applies only to the backbones mast3r and dust3r")
        if self.distance != "cosine":
            if self.features or self.upsampler:
                raise CovisError(f"the distance {self.distance} compares colours, so it takes no features or upsampler")
            return replace(self, backbone=backbone)
        if self.rigid and self.features in (None, DETAIL) and not self.upsampler:
            return replace(self, backbone=backbone, features=DETAIL)
        features, upsampler = self.features or "dino16", self.upsampler or ("bilinear" if self.rigid else "featup")
        _require("upsampler", upsampler, _UPSAMPLERS)
        if features in ("vit", "clip", "resnet50", DETAIL):
            raise CovisError(
                f"the features {features} are not offered: choose {', '.join(BACKBONES)}, or a timm ViT by its name"
            )
        if upsampler == "featup" and features not in BACKBONES:
            raise CovisError(f"FeatUp was not trained for {features}: choose nearest, bilinear or bicubic")
        use_norm = self.use_norm and features != "maskclip"  # Its FeatUp was published only with no ChannelNorm.
        return replace(self, backbone=backbone, features=features, upsampler=upsampler, use_norm=use_norm)

    def make_features(self) -> nn.Module:
        if self.features == DETAIL:
            return DinoAndDetail()
        if self.features and self.upsampler:
            guide = self.preset != "met3r"  # FeatUp was trained with a normalised guide; release 1.0.1 gives it none.
            whole = self.rigid or self.features != "maskclip"  # Upstream stretches its tokens over a ragged edge.
            return UpsampledTokens(self.features, self.upsampler, self.use_norm, guide, self.featup_weights, whole)
        return Colour(signed=self.backbone == "raft" and self.distance in ("mse", "rmse", "ssim"))

    def make_aligner(self, raster: Raster, measure_motion: bool) -> Aligner:
        symmetric = self.preset != "met3r"
        if self.backbone == "raft":
            return FlowAligner(self.stereo_weights, symmetric, measure_motion)
        if self.backbone in ("mast3r", "dust3r"):
            network = Mast3r.pretrained(self.backbone, self.stereo_weights, bfloat16=self.bfloat16)
            return PointAligner(network, raster, symmetric, measure_motion)
        return RigidAligner(BuiltinStereo(soft=self.features == DETAIL))

    def make_distance(self) -> Distance:
        if self.features == DETAIL:
            return Distance(rigid_error, is_rigid_error=True)
        if self.distance == "cosine":
            return plain.cosine(1e-3 if self.preset == "met3r-paper" else 1e-5)
        return plain.lpips(self.lpips_weights) if self.distance == "lpips" else plain.COLOUR_DISTANCES[self.distance]


def _require(kind: str, name: str, choices: tuple[str, ...]) -> None:
    if name not in choices:
        raise CovisError(f"unknown {kind}: {name!r}. Choose from {', '.join(choices)}")
