"""Scoring a video by its motion."""

import math
from collections.abc import Iterator
from dataclasses import replace

from covis.consistency.collapses import collapsed_shares, replaced_share
from covis.consistency.motion import UNIT_SIDE, Motion
from covis.consistency.observation import Observation
from covis.consistency.pending import Pending, Scored, observations, pair_workers
from covis.consistency.results import PairScore, Revisit
from covis.consistency.revisits import colour_drift, find_returns
from covis.consistency.scorer import Scorer
from covis.consistency.spacing import Span, scale_for, spans, stretch_of
from covis.consistency.three_views import find_tracks, track_error
from covis.data.scene import Scene
from covis.geometry.frame import Frame
from covis.runtime.device import threaded_map
from covis.runtime.progress import track

_SAME_PLACE = 0.2  # Frames that only look alike, such as two sides of a can, score more.
_HELD_BYTES = 1 << 28  # A clip that takes more at the working size is decoded again for the frames that are scored.


class TrackedClip:
    """A clip that has been tracked once, and the frames that its motion picks out."""

    def __init__(self, scorer: Scorer, scene: Scene, label: str) -> None:
        assert scorer.size
        self._scorer, self._size, self._wide = scorer, scorer.size, 0.0
        held: dict[int, Observation] = {}

        def resized(full: Observation) -> tuple[Observation, Frame]:
            observation = full.resized(self._size)
            return observation, (observation if self._size == UNIT_SIDE else full.resized(UNIT_SIDE)).frame

        def frames() -> Iterator[Frame]:
            ready = threaded_map(resized, observations(scene), 2)
            for index, (observation, unit) in enumerate(track(ready, f"Tracking {label}", len(scene))):
                if observation.frame.pixels.nbytes * len(scene) <= _HELD_BYTES:
                    held[index] = observation
                yield unit

        self.motion = Motion.of(frames())
        self.spans, self._returns = (
            (spans(self.motion), find_returns(self.motion)) if len(self.motion) > 1 else ([], [])
        )
        wanted = {index for span in self.spans for index in span.frames}
        wanted |= {index for each in self._returns for index in (each.first, each.second)}
        stretches = {stretch_of(self.motion, span.first) for span in self.spans if span.kind == "followed"}
        self._stretches = sorted(stretches)
        wanted |= {index for stretch in stretches for index in stretch} if len(stretches) > 1 else set()
        missing = sorted(wanted - held.keys())
        held |= {i: each.resized(self._size) for i, each in zip(missing, observations(scene, missing), strict=True)}
        self._frames = {index: Pending(scorer, index, held[index]) for index in wanted}

    def pairs(self) -> Iterator[Scored]:
        """The breaks, and then the stretches between them."""
        breaks, workers = [span for span in self.spans if span.kind != "followed"], pair_workers(self._scorer)
        harmful = []
        for span, found in zip(breaks, threaded_map(self._score, breaks, workers), strict=True):
            harmful += [span.first] if replaced_share(found.pair.score) and self._scorer.distance.is_rigid_error else []
            self._wide += (found.pair.motion or 0) * span.length
            yield found
        collapsed = collapsed_shares(self._stretches, harmful, lambda i, j: self._compare(i, j).pair.score)
        for found in threaded_map(self._score, [span for span in self.spans if span.kind == "followed"], workers):
            share = collapsed[stretch_of(self.motion, found.pair.first)]
            status = "ok" if share and found.pair.status == "static" else found.pair.status
            yield replace(found, pair=replace(found.pair, collapsed=share, status=status))

    @property
    def travel(self) -> float:
        """In working pixels, once the pairs are scored. The steps that the tracker lost count as far as they moved."""
        return self.motion.travel * self._size / UNIT_SIDE + self._wide * (len(self.motion) - 1)

    def revisits(self) -> list[Revisit]:
        scored = threaded_map(
            lambda each: self._compare(each.first, each.second), self._returns, pair_workers(self._scorer)
        )
        return [
            Revisit(each.first, each.second, found.pair.score, colour_drift(found.frames, found.pair.maps))
            for each, found in zip(self._returns, scored, strict=True)
            if each.retraced or (found.pair.score is not None and found.pair.score < _SAME_PLACE)
        ]

    def _compare(self, first: int, second: int) -> Scored:
        return self._frames[first].against(self._frames[second])

    def _score(self, span: Span) -> Scored:
        if span.kind == "blank":
            pair = PairScore(span.first, span.second, None, 0.0, None, "unmatched", weight=span.failed_length)
            return Scored(pair, (self._frames[span.first].frame, self._frames[span.second].frame))
        found = self._compare(span.first, span.second)
        pair = replace(found.pair, weight=span.failed_length if found.pair.score is None else span.length)
        if pair.status != "ok" or not self._scorer.distance.is_rigid_error:
            return replace(found, pair=pair)
        # The pair's own warp, unlike the tracker, does not depend on how many frames lie between.
        assert found.comparison
        pair = replace(pair, scale=scale_for((found.comparison.displacement or 0) * UNIT_SIDE / self._size))
        if span.third is None:
            return replace(found, pair=pair)
        before, middle, after = span.frames
        own, *others = (self._frames[index].prepared() for index in (middle, before, after))
        tracks = find_tracks(own, others, [self.motion.affine(middle, other, own.shape) for other in (before, after)])
        if tracks is None:
            return replace(found, pair=pair)
        error = 1 - (1 - track_error(tracks)) ** math.sqrt(pair.scale * span.track_scale)  # Slower than the motion.
        by_frame = dict(zip((middle, before, after), tracks, strict=True))
        return replace(found, pair=replace(pair, track_error=error), tracks=by_frame)
