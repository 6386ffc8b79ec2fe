"""The metric: features, an aligner and a distance, averaged over the overlap and over the directions."""

from dataclasses import dataclass, replace
from statistics import fmean

import torch
from jaxtyping import Float
from torch import Tensor, nn

from covis.consistency.aligners.interface import Aligned, Encoded
from covis.consistency.background import without_background
from covis.consistency.filters import Planes
from covis.consistency.method import VERSIONS, Method
from covis.consistency.observation import Observation
from covis.consistency.point_render import Raster
from covis.consistency.results import ErrorMap, Header
from covis.consistency.softening import softened
from covis.networks.detector import SubjectDetector
from covis.runtime.errors import CovisError
from covis.runtime.limits import MIN_SCORE_SIZE, require_at_least
from covis.stereo.interface import Status

_CHANGED = 0.01  # A still pair that scores more, as real footage does at the pairing distance, has changed.


@dataclass(frozen=True)
class Comparison:
    status: Status
    score: Float[Tensor, ""] | None
    overlap: float
    motion: float | None
    directions: tuple[Aligned, ...]
    measures: list[Planes]
    """The distance's values in each direction, not masked."""
    parallax: float | None = None
    displacement: float | None = None


class Scorer(nn.Module):
    """Frames are encoded one at a time, so that no score depends on what else is in a batch."""

    _anchor: Tensor

    def __init__(
        self, method: Method, size: int | None, raster: Raster | None = None, *, ignore_subjects: bool = False
    ) -> None:
        """With no `size`, frames are taken as they are and their motion is not measured."""
        super().__init__()
        require_at_least(MIN_SCORE_SIZE if size is None else size, MIN_SCORE_SIZE, "the size")
        self.method, self.size = method.resolved(), size
        if ignore_subjects and not method.rigid:
            raise CovisError(f"the preset {method.preset} takes no masks, so it cannot ignore subjects")
        self.detector = SubjectDetector() if ignore_subjects else None
        self.aligner = self.method.make_aligner(raster or Raster(), measure_motion=size is not None)
        self.features, self.distance = self.method.make_features(), self.method.make_distance()
        self.register_buffer("_anchor", torch.empty(0), persistent=False)

    @property
    def device(self) -> torch.device:
        return self._anchor.device

    @property
    def header(self) -> Header:
        m = self.method
        return Header(
            preset=m.preset,
            preset_version=VERSIONS[m.preset],
            size=self.size,
            backbone=m.backbone,
            features=m.features,
            upsampler=m.upsampler,
            distance=m.distance,
            bfloat16=m.bfloat16,
            higher_is_better=self.distance.higher_is_better,
            unmatched_score=1.0 if m.rigid and m.distance == "cosine" else None,
            ignore_subjects=self.detector is not None,
        )

    def fit(self, observation: Observation) -> Observation:
        """At the working size."""
        if self.size is None:
            return observation
        observation = observation.resized(self.size)
        if self.method.rigid:
            frame = without_background(observation.frame)
            if self.detector:
                clear = ~self.detector(frame.image)
                frame = replace(frame, keep=clear if frame.keep is None else clear & frame.keep)
            return replace(observation, frame=frame)
        return Observation(replace(observation.frame, keep=None).centre_square())

    def encode(self, observation: Observation) -> Encoded:
        """For an observation that has been fitted."""
        frame = replace(observation.frame, pixels=observation.frame.image.to(self.device))
        seen = softened(frame) if self.distance.is_rigid_error else frame
        encoded = self.aligner.encode(replace(observation, frame=seen), self.features(seen))
        return replace(encoded, observation=replace(observation, frame=frame))

    def compare(self, first: Encoded, second: Encoded) -> Comparison:
        alignment = self.aligner.align(first, second)
        directions, measures = (
            alignment.directions,
            [self.distance.measure(aligned) for aligned in alignment.directions],
        )
        if not directions or (alignment.status == "ok" and not all(aligned.overlap for aligned in directions)):
            return Comparison("unmatched", None, 0.0, None, directions, measures)
        means = [
            (values.mean(0) * a.mask).sum() / a.mask.sum().clamp(min=1)
            for values, a in zip(measures, directions, strict=True)
        ]
        score = self.distance.finish(torch.stack(means)).mean()
        changed = alignment.status == "static" and self.distance.is_rigid_error and score.item() > _CHANGED
        status, overlap = "ok" if changed else alignment.status, fmean(a.overlap for a in directions)
        return Comparison(
            status, score, overlap, alignment.motion, directions, measures, alignment.parallax, alignment.displacement
        )

    def errors(self, found: Comparison) -> list[Float[Tensor, "height width"]]:
        """For each direction: 0 is good, 1 is bad, and what was not compared is 0."""
        return [
            self.distance.as_error(values).mean(0) * a.mask
            for values, a in zip(found.measures, found.directions, strict=True)
        ]

    def maps(self, found: Comparison) -> tuple[ErrorMap, ...]:
        """The errors as arrays, with what was compared. Empty if the pair is unmatched."""
        errors = zip(self.errors(found), found.directions, strict=True) if found.score is not None else ()
        return tuple(ErrorMap(error.detach().cpu().numpy(), aligned.mask.cpu().numpy()) for error, aligned in errors)
