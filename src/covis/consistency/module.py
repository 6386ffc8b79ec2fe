"""The score as a batched, differentiable module."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from covis.consistency.method import Method
from covis.consistency.observation import Observation
from covis.consistency.repair import repair_loss
from covis.consistency.scorer import Scorer
from covis.data.camera_arrays import as_cameras
from covis.geometry.camera import Camera
from covis.geometry.frame import as_frame
from covis.runtime.ambient import full_precision, own_state
from covis.runtime.errors import CovisError
from covis.stereo.interface import Status


@dataclass(frozen=True)
class BatchScore:
    score: Float[Tensor, " batch"]
    """NaN where unmatched."""
    loss: Float[Tensor, ""]
    """To descend on: the mean of the pairs' `repair_loss`. Unmatched and static pairs count as a constant 1."""
    status: list[Status]
    overlap: Float[Tensor, " batch"]
    motion: Float[Tensor, " batch"]
    error: Float[Tensor, "batch 2 height width"]
    mask: Bool[Tensor, "batch 2 height width"]
    """The error in each image at the working size, and where it was measured."""


class Consistency(nn.Module):
    """The `rigid` score of image pairs. Gradients reach the images, with the geometry held fixed."""

    @own_state()
    def __init__(self, size: int = 256) -> None:
        super().__init__()
        self.scorer = Scorer(Method(), size)

    @full_precision()
    def forward(
        self,
        images: Float[Tensor, "batch 2 channels height width"],
        *,
        cameras: Sequence[Sequence[Camera]] | Float[Tensor, "batch 2 4 4"] | None = None,
        intrinsics: Float[Tensor, "*batch 3 3"] | None = None,
        depths: Float[Tensor, "batch 2 height width"] | None = None,
        masks: Bool[Tensor, "batch 2 height width"] | None = None,
    ) -> BatchScore:
        """`images` are in [0, 1]. `masks` are false on what to ignore.

        `cameras` may be world-to-camera matrices, with `intrinsics` in pixels: 3 × 3, or batch × 2 × 3 × 3.
        """
        if images.ndim != 5 or images.shape[1] != 2 or not len(images):
            raise CovisError(f"images must be batch × 2 × channels × height × width, not {tuple(images.shape)}")
        for name, extra in {"cameras": cameras, "depths": depths, "masks": masks}.items():
            if extra is not None and [len(pair) for pair in extra] != [2] * len(images):
                raise CovisError(f"{name} must hold two entries for each of the {len(images)} pairs")

        def observe(pair: int, side: int) -> Observation:
            depth, keep = (
                None if maps is None else maps[pair, side].detach().float().cpu().numpy() for maps in (depths, masks)
            )
            frame = as_frame(f"image {side} of pair {pair}", images[pair, side]).with_maps(keep, depth)
            if cameras is None:
                return Observation(frame)
            lenses = intrinsics if intrinsics is None or intrinsics.ndim == 2 else intrinsics[pair]
            return Observation(frame, as_cameras(cameras[pair], lenses, lambda _: (frame.width, frame.height))[side])

        found, losses = [], []
        for pair in range(len(images)):
            first, second = (self.scorer.encode(self.scorer.fit(observe(pair, side))) for side in (0, 1))
            found.append(self.scorer.compare(first, second))
            pictures = [each.observation.frame.image for each in (first, second)]
            moved = found[-1].status == "ok"
            losses.append(repair_loss(pictures, found[-1].directions, self.scorer.errors(found[-1])) if moved else 1)
        frame = first.observation.frame
        # Tied to the images, so that backward() works even when no pair matched.
        zero = (images[:, :, 0, 0, 0] * 0.0).sum().to(frame.pixels)
        blank = zero.new_zeros(2, frame.height, frame.width)
        score = torch.stack([zero + torch.nan if f.score is None else f.score for f in found])
        return BatchScore(
            score=score,
            loss=torch.stack([zero + loss for loss in losses]).mean(),
            status=[f.status for f in found],
            overlap=zero.new_tensor([f.overlap for f in found]),
            motion=zero.new_tensor([torch.nan if f.motion is None else f.motion for f in found]),
            error=torch.stack([blank if f.score is None else torch.stack(self.scorer.errors(f)) for f in found]),
            mask=torch.stack(
                [blank.bool() if f.score is None else torch.stack([a.mask for a in f.directions]) for f in found]
            ),
        )
