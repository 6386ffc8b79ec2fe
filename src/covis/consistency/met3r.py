"""The interface of the met3r package (Asim et al. 2025), release 1.0.1."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from covis.consistency.method import Method
from covis.consistency.observation import Observation
from covis.consistency.point_render import Raster
from covis.consistency.scorer import Scorer
from covis.geometry.frame import as_frame
from covis.runtime.ambient import full_precision, own_state
from covis.runtime.errors import CovisError
from covis.runtime.limits import MAX_SCORE_PIXELS, MIN_SIDE, require_at_least, require_at_most

_UPSTREAM_WEIGHTS = "mhamilton723/FeatUp"
_TUNING_ONLY = {"bin_size", "max_points_per_bin"}  # PyTorch3D's options that do not change its result.


class MEt3R(nn.Module):
    """Upstream's arguments, then local checkpoints. Images are never resized: `img_size` is the raster's size."""

    @own_state()
    def __init__(
        self,
        img_size: int | tuple[int, int] | None = 256,
        use_norm: bool = True,
        backbone: str = "mast3r",
        feature_backbone: str | None = "dino16",
        feature_backbone_weights: str | None = _UPSTREAM_WEIGHTS,
        upsampler: str | None = "featup",
        distance: str = "cosine",
        freeze: bool = True,
        rasterizer_kwargs: Mapping[str, Any] | None = None,
        *,
        stereo_weights: str | PathLike[str] | None = None,
        featup_weights: str | PathLike[str] | None = None,
        lpips_weights: str | PathLike[str] | None = None,
        bfloat16: bool = False,
    ) -> None:
        super().__init__()
        if feature_backbone_weights not in (_UPSTREAM_WEIGHTS, None):
            raise CovisError(f"no code is run from {feature_backbone_weights}: pass its checkpoint as featup_weights")
        options = {name: value for name, value in (rasterizer_kwargs or {}).items() if name not in _TUNING_ONLY}
        if unknown := set(options) - {"radius", "points_per_pixel"}:
            raise CovisError(f"unknown rasterizer_kwargs: {', '.join(sorted(unknown))}")
        raster = Raster((img_size, img_size) if isinstance(img_size, int) else img_size, **options)
        features, upsampler = (feature_backbone, upsampler) if distance == "cosine" else (None, None)
        files = (None if path is None else Path(path) for path in (stereo_weights, featup_weights, lpips_weights))
        self.scorer = Scorer(
            Method("met3r", backbone, features, upsampler, distance, use_norm, bfloat16, *files), None, raster
        )
        self.scorer.features.requires_grad_(not freeze)

    @full_precision()
    def forward(
        self,
        images: Float[Tensor, "batch 2 3 height width"],
        return_overlap_mask: bool = False,
        return_score_map: bool = False,
        return_projections: bool = False,
    ) -> tuple[Tensor, ...]:
        """For images in [−1, 1]: the scores (NaN with no overlap), then whichever of the rest were asked for."""
        if images.ndim != 5 or images.shape[1:3] != (2, 3) or not len(images) or not images.is_floating_point():
            raise CovisError(
                f"images must be floats of the shape batch × 2 × 3 × height × width, not {tuple(images.shape)}"
            )
        require_at_least(min(images.shape[3:]), MIN_SIDE, "the images' short side")
        require_at_most(images.shape[3:].numel(), MAX_SCORE_PIXELS, "pixels in an image")
        rows = []
        for pair in (images + 1) / 2:
            first, second = (self.scorer.encode(Observation(as_frame("(images + 1) / 2", image))) for image in pair)
            found = self.scorer.compare(first, second)
            (aligned,), (values,) = found.directions, found.measures
            row = [values.new_tensor(torch.nan) if found.score is None else found.score]
            row += [aligned.mask.float()] * return_overlap_mask + [
                self.scorer.distance.finish(values[0])
            ] * return_score_map
            rows.append([*row, torch.stack([aligned.own[0], aligned.other[0]])] if return_projections else row)
        return tuple(map(torch.stack, zip(*rows, strict=True)))
