"""One number for a video, to choose among a generator's samples or to train it."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from covis.consistency.method import Method
from covis.consistency.movement import Movement, held_to
from covis.consistency.pairing import Pairing
from covis.consistency.pending import Scored
from covis.consistency.repair import repair_loss, straightening_loss
from covis.consistency.results import SequenceScore
from covis.consistency.scorer import Scorer
from covis.consistency.sequence import score_scene
from covis.data.loading import load_scene
from covis.geometry.frame import as_frame
from covis.runtime.ambient import full_precision, own_state
from covis.runtime.errors import CovisError

Videos = Float[Tensor, "batch frames channels height width"]
Masks = Bool[Tensor, "batch *frames height width"]
Expected = Literal["parallax", "motion", "nothing"]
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

    @full_precision()
    def forward(
        self, videos: Videos, *, expect: Expected = "parallax", masks: Masks | None = None
    ) -> Float[Tensor, " batch"]:
        """From 0 to 1, where higher is better. It has no gradient.

        Args:
            videos: Floats in [0, 1], or uint8.
            expect: What the videos were asked for. With `motion` a pan is no fault, and with `nothing` nor is a still.
            masks: False on what to ignore, for each video or for each of its frames.
        """
        scores = [sequence.score for sequence, _ in self._scored(videos, expect, masks)]
        return 1 - torch.tensor(scores, dtype=torch.float32, device=videos.device)

    @full_precision()
    def loss(self, videos: Videos, *, expect: Expected = "parallax", masks: Masks | None = None) -> Float[Tensor, ""]:
        """To descend on, from 0 to 1. Its gradient mends changed content and straightens deformed frames.

        It takes `forward`'s arguments. What counts as a failure there counts as a constant 1 here.
        """
        losses = []
        for video, (sequence, pairs) in zip(videos, self._scored(videos, expect, masks), strict=True):
            tied = video[:, 0, 0, 0].sum() * 0.0  # So that backward() works even when the video has failed.
            shares = tied.new_tensor([found.pair.weight for found in pairs], dtype=torch.float32)
            frames = video.unbind()  # The gradient of each `video[index]` would be as large as the whole video.
            parts = [tied + (1 if sequence.failure else self._pair_loss(frames, found)) for found in pairs]
            losses.append((torch.stack(parts) * shares).sum() / shares.sum())
        return torch.stack(losses).mean()

    def _pair_loss(self, video: Sequence[Float[Tensor, "channels height width"]], found: Scored) -> Tensor | float:
        pair, size = found.pair, (found.frames[0].width, found.frames[0].height)
        if pair.score is None or found.comparison is None:
            return 1.0
        images = {
            index: as_frame(str(index), video[index]).resized(*size).image.to(self.scorer.device)
            for index in {pair.first, pair.second, *found.tracks}
        }
        errors = self.scorer.errors(found.comparison)
        loss = repair_loss([images[pair.first], images[pair.second]], found.comparison.directions, errors)
        if found.tracks:
            loss = loss + straightening_loss([images[i] for i in found.tracks], np.stack([*found.tracks.values()]))
        return (pair.collapsed + (1 - pair.collapsed) * loss).to(video[0].device)

    def _scored(
        self, videos: Videos, expect: Expected, masks: Masks | None
    ) -> Iterator[tuple[SequenceScore, list[Scored]]]:
        if videos.ndim != 5 or videos.shape[1] < 2 or not len(videos):
            shape = tuple(videos.shape)
            raise CovisError(
                f"videos must be batch × frames × channels × height × width, with two frames or more, not {shape}"
            )
        if expect not in _EXPECTED:
            raise CovisError(f"unknown expect: {expect!r}. Choose from {', '.join(_EXPECTED)}")
        if masks is not None and len(masks) != len(videos):
            raise CovisError(f"there are {len(videos)} videos, but masks for {len(masks)}")
        for index, video in enumerate(videos.detach()):
            pairs: list[Scored] = []
            with own_state():
                scene = load_scene(video, masks=None if masks is None else masks[index])
                sequence = score_scene(self.scorer, scene, Pairing("motion"), witness=pairs.append)
            yield held_to(sequence, _EXPECTED[expect], self.size), pairs
