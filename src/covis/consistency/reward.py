"""One number for a video, to train or to choose among a generator's samples."""

from typing import Literal

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from covis.consistency.method import Method
from covis.consistency.movement import Movement, held_to
from covis.consistency.pairing import Pairing
from covis.consistency.scorer import Scorer
from covis.consistency.sequence import score_scene
from covis.data.loading import load_scene
from covis.runtime.ambient import full_precision, own_state
from covis.runtime.errors import CovisError

_EXPECTED = {"parallax": Movement.TRAVELS, "motion": Movement.TURNS, "nothing": Movement.STILL}


class VideoReward(nn.Module):
    """1 less the `rigid` score of each video, paired by motion. A video that does less than is expected gets 0.

    Args:
        size: The short side that frames are resized to.
        ignore_subjects: Leave out people, animals and vehicles.
    """

    @own_state()
    def __init__(self, size: int = 256, *, ignore_subjects: bool = False) -> None:
        super().__init__()
        self.size, self.scorer = size, Scorer(Method(), size, ignore_subjects=ignore_subjects)

    @own_state()
    @full_precision()
    def forward(
        self,
        videos: Float[Tensor, "batch frames channels height width"],
        *,
        expect: Literal["parallax", "motion", "nothing"] = "parallax",
        masks: Bool[Tensor, "batch *frames height width"] | None = None,
    ) -> Float[Tensor, " batch"]:
        """From 0 to 1, where higher is better. It has no gradient.

        Args:
            videos: Floats in [0, 1], or uint8.
            expect: What the videos were asked for. With `motion` a pan is no fault, and with `nothing` nor is a still.
            masks: False on what to ignore, for each video or for each of its frames.
        """
        if videos.ndim != 5 or videos.shape[1] < 2 or not len(videos):
            shape = tuple(videos.shape)
            raise CovisError(
                f"videos must be batch × frames × channels × height × width, with two frames or more, not {shape}"
            )
        if expect not in _EXPECTED:
            raise CovisError(f"unknown expect: {expect!r}. Choose from {', '.join(_EXPECTED)}")
        if masks is not None and len(masks) != len(videos):
            raise CovisError(f"there are {len(videos)} videos, but masks for {len(masks)}")
        scores = []
        for index, video in enumerate(videos.detach()):
            scene = load_scene(video, masks=None if masks is None else masks[index])
            scores.append(
                held_to(score_scene(self.scorer, scene, Pairing("motion")), _EXPECTED[expect], self.size).score
            )
        return 1 - torch.tensor(scores, dtype=torch.float32, device=videos.device)
