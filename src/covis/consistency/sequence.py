"""Scoring a scene's frames. Each is encoded once, and dropped when its pairs are done."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from threading import Lock

import numpy as np

from covis.consistency.aligners.interface import Encoded
from covis.consistency.motion import UNIT_SIDE, Motion
from covis.consistency.observation import Observation
from covis.consistency.pairing import Pairing, find_outliers
from covis.consistency.results import PairScore, Revisit, SequenceScore, Summary
from covis.consistency.revisits import colour_drift, find_returns
from covis.consistency.scorer import Scorer
from covis.consistency.spacing import Span, scale_for, spans
from covis.consistency.three_views import track_error
from covis.data.scene import Scene
from covis.geometry.frame import Frame
from covis.runtime.device import WORKERS, threaded_map, workers_for
from covis.runtime.errors import CovisError
from covis.runtime.progress import track

Scored = tuple[PairScore, tuple[Frame, Frame]]
"""A pair with its maps, and its frames at the working size."""
Witness = Callable[[PairScore, tuple[Frame, Frame]], None]
_HELD_BYTES = 1 << 28  # A clip that takes more at the working size is decoded again for the frames that are scored.
_VIDEO_FRAMES, _VIDEO_STEP = 8, 3.0  # So many images, with a median step under so many pixels, are a video's frames.
_PROBED_STEPS = 8


class _Pending:
    """A frame that is encoded by the first pair to need it."""

    def __init__(self, scorer: Scorer, observation: Observation) -> None:
        self._scorer, self._lock, self.frame = scorer, Lock(), observation.frame
        self._state: Observation | Encoded = observation

    def encoded(self) -> Encoded:
        with self._lock:
            if isinstance(self._state, Observation):
                self._state = self._scorer.encode(self._state)
            return self._state


def score_scene(
    scorer: Scorer,
    scene: Scene,
    pairing: Pairing,
    *,
    witness: Witness | None = None,
    keep_maps: bool = False,
    label: str | None = None,
) -> SequenceScore:
    """Score one sequence.

    Args:
        scorer: One with a working size.
        scene: Its cameras, if it has any, must be followed.
        pairing: With no mode, a video is paired by motion and photos by neighbours.
        witness: Sees each pair with its maps and frames.
        keep_maps: Whether the result holds the maps too.
        label: What progress calls the scene, in place of its name.
    """
    require_pairs(scene, pairing)
    label, pairing = label or scene.name, settled_pairing(scorer, scene, pairing)
    pairs: list[PairScore] = []

    def gather(scored: Iterable[Scored], total: int) -> None:
        for pair, frames in track(scored, f"Scoring {label}", total):
            if witness:
                witness(pair, frames)
            pairs.append(pair if keep_maps else replace(pair, maps=()))

    travel: float | None
    if pairing.mode == "motion":
        clip = _TrackedClip(scorer, scene, label)
        require_pairs(scene, pairing, len(clip.motion) - 1)
        gather(clip.pairs(), len(clip.spans))
        names, travel, revisits = scene.labels[: len(clip.motion)], clip.travel(pairs), clip.revisits()
    else:
        pending = (_Pending(scorer, scorer.fit(observation)) for observation in observations(scene))
        scored = threaded_map(lambda pair: _compare(scorer, *pair), pairing(pending), _workers(scorer))
        gather(scored, pairing.count(len(scene)))
        require_pairs(scene, pairing, len(pairs))
        names, revisits = scene.labels[: pairs[-1].second + 1], []
        travel = sum(p.motion or 0 for p in pairs) / pairing.step if pairing.mode == "neighbours" else None
    can_rank = pairing.mode == "all" and not scorer.header.higher_is_better
    outliers = [names[index] for index in find_outliers(pairs, len(names))] if can_rank else None
    summary = replace(Summary.of(scene.name, pairs, scorer.header), travel=travel)
    return SequenceScore(
        **vars(summary), pairs=pairs, frames=names, outliers=outliers, pairing=str(pairing.mode), revisits=revisits
    )


def settled_pairing(scorer: Scorer, scene: Scene, pairing: Pairing) -> Pairing:
    """With its mode chosen. Image files or arrays are a video if they are many, and close together."""
    if pairing.mode == "motion" and not scorer.method.rigid:
        raise CovisError(f"the preset {scorer.method.preset} keeps its own pairs: only rigid pairs by motion")
    if pairing.mode or pairing.gap or not scorer.method.rigid:
        return replace(pairing, mode=pairing.mode or "neighbours")
    if scene.is_video or len(scene) < _VIDEO_FRAMES:
        return Pairing("motion" if scene.is_video else "neighbours")
    steps = []
    for index in np.unique(np.linspace(0, len(scene) - 2, _PROBED_STEPS).astype(int)).tolist():
        motion = Motion.of(each.resized(UNIT_SIDE).frame for each in observations(scene, (index, index + 1)))
        if not motion.blank.any():
            steps.append(motion.steps[0] if motion.followed[0] else np.inf)
    return Pairing("motion" if np.median(steps or [0]) < _VIDEO_STEP else "neighbours")


def observations(scene: Scene, indices: Sequence[int] | None = None) -> Iterator[Observation]:
    lazies = scene.frames if indices is None else scene.select(indices).frames
    for lazy, frame in zip(lazies, scene.read(indices), strict=False):
        yield Observation(frame, lazy.camera if lazy.entry else None)


def require_pairs(scene: Scene, pairing: Pairing, found: int | None = None) -> None:
    """`found` is the number that there turned out to be: a video can hold packets that never show."""
    if scene.damage:
        raise CovisError(scene.damage)
    if (pairing.count(len(scene)) if found is None else found) < 1:
        raise CovisError(f"{scene.path or scene.name} has too few frames: scoring needs at least {pairing.step + 1}")


class _TrackedClip:
    """A clip that has been tracked once, and the frames that its motion picks out."""

    def __init__(self, scorer: Scorer, scene: Scene, label: str) -> None:
        assert scorer.size
        self._scorer, self._size = scorer, scorer.size
        held: dict[int, Observation] = {}

        def frames() -> Iterator[Frame]:
            for index, full in enumerate(track(observations(scene), f"Tracking {label}", len(scene))):
                observation = full.resized(self._size)
                if observation.frame.pixels.nbytes * len(scene) <= _HELD_BYTES:
                    held[index] = observation
                yield observation.frame if self._size == UNIT_SIDE else full.resized(UNIT_SIDE).frame

        self.motion = Motion.of(frames())
        self.spans, self._returns = (
            (spans(self.motion), find_returns(self.motion)) if len(self.motion) > 1 else ([], [])
        )
        wanted = {index for span in self.spans for index in span.frames}
        wanted |= {index for each in self._returns for index in (each.first, each.second)}
        missing = sorted(wanted - held.keys())
        held |= {i: each.resized(self._size) for i, each in zip(missing, observations(scene, missing), strict=True)}
        self._frames = {index: _Pending(scorer, scorer.fit(held[index])) for index in wanted}

    def pairs(self) -> Iterator[Scored]:
        return threaded_map(self._score, self.spans, _workers(self._scorer))

    def travel(self, pairs: Sequence[PairScore]) -> float:
        """In working pixels. The steps that the tracker lost count as far as their pairs moved."""
        scored = zip(self.spans, pairs, strict=True)
        wide = sum((pair.motion or 0) * span.length for span, pair in scored if span.kind == "lost")
        return self.motion.travel * self._size / UNIT_SIDE + wide * (len(self.motion) - 1)

    def revisits(self) -> list[Revisit]:
        scored = threaded_map(
            lambda each: self._compare(each.first, each.second), self._returns, _workers(self._scorer)
        )
        return [
            Revisit(pair.first, pair.second, pair.score, colour_drift(frames, pair.maps))
            for each, (pair, frames) in zip(self._returns, scored, strict=True)
            if each.retraced or pair.score is not None
        ]

    def _compare(self, first: int, second: int) -> Scored:
        return _compare(self._scorer, (first, self._frames[first]), (second, self._frames[second]))

    def _score(self, span: Span) -> Scored:
        if span.kind == "blank":
            pair = PairScore(span.first, span.second, None, 0.0, None, "unmatched")
            frames = self._frames[span.first].frame, self._frames[span.second].frame
        else:
            pair, frames = self._compare(span.first, span.second)
        if pair.score is None:
            return replace(pair, weight=span.failed_length), frames
        if not self._scorer.distance.is_rigid_error or pair.status == "static":
            return replace(pair, weight=span.length), frames
        moved = span.displacement if span.kind == "followed" else (pair.motion or 0) * UNIT_SIDE / self._size
        error = track_error([self._frames[index].frame for index in span.frames]) if len(span.frames) == 3 else None
        return replace(pair, weight=span.length, scale=scale_for(moved), track_error=error), frames


def _compare(scorer: Scorer, earlier: tuple[int, _Pending], later: tuple[int, _Pending]) -> Scored:
    second, first = later[1].encoded(), earlier[1].encoded()  # Another thread may be busy with the earlier one.
    found = scorer.compare(first, second)
    score = None if found.score is None else found.score.item()
    result = PairScore(
        earlier[0], later[0], score, found.overlap, found.motion, found.status, scorer.maps(found), found.parallax
    )
    return result, (first.observation.frame, second.observation.frame)


def _workers(scorer: Scorer) -> int:
    """Under the MEt3R presets each pair in hand holds 0.4 GB."""
    return workers_for(scorer.device, WORKERS if scorer.method.rigid or scorer.device.type != "cpu" else 2)
