"""Scoring a scene's frames. Each is encoded once, and dropped when its pairs are done."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from covis.consistency.clip import TrackedClip
from covis.consistency.motion import UNIT_SIDE, Motion
from covis.consistency.pairing import Pairing, find_outliers
from covis.consistency.pending import Pending, Scored, observations, pair_workers
from covis.consistency.results import PairScore, SequenceScore, Summary
from covis.consistency.scorer import Scorer
from covis.data.scene import Scene
from covis.runtime.device import threaded_map
from covis.runtime.errors import CovisError
from covis.runtime.progress import track

_VIDEO_FRAMES, _VIDEO_STEP = 8, 3.0  # So many images, with a median step under so many pixels, are a video's frames.
_PROBED_STEPS = 8


def score_scene(
    scorer: Scorer,
    scene: Scene,
    pairing: Pairing,
    *,
    witness: Callable[[Scored], None] | None = None,
    keep_maps: bool = False,
    label: str | None = None,
) -> SequenceScore:
    """Score one sequence.

    Args:
        scorer: One with a working size.
        scene: Its cameras, if it has any, must be followed.
        pairing: With no mode, a video is paired by motion and photos by neighbours.
        witness: Sees each pair as it is scored.
        keep_maps: Whether the result holds the maps too.
        label: What progress calls the scene, in place of its name.
    """
    require_pairs(scene, pairing)
    label, pairing = label or scene.name, settled_pairing(scorer, scene, pairing)
    pairs: list[PairScore] = []

    def gather(scored: Iterable[Scored], total: int) -> None:
        for found in track(scored, f"Scoring {label}", total):
            if witness:
                witness(found)
            pairs.append(found.pair if keep_maps else replace(found.pair, maps=()))

    travel: float | None
    if pairing.mode == "motion":
        clip = TrackedClip(scorer, scene, label)
        require_pairs(scene, pairing, len(clip.motion) - 1)
        gather(clip.pairs(), len(clip.spans))
        pairs.sort(key=lambda pair: (pair.first, pair.second))
        names, travel, revisits = scene.labels[: len(clip.motion)], clip.travel, clip.revisits()
    else:
        pending = (Pending(scorer, *numbered) for numbered in enumerate(observations(scene)))
        scored = threaded_map(lambda pair: pair[0][1].against(pair[1][1]), pairing(pending), pair_workers(scorer))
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


def require_pairs(scene: Scene, pairing: Pairing, found: int | None = None) -> None:
    """`found` is the number that there turned out to be: a video can hold packets that never show."""
    if scene.damage:
        raise CovisError(scene.damage)
    if (pairing.count(len(scene)) if found is None else found) < 1:
        raise CovisError(f"{scene.path or scene.name} has too few frames: scoring needs at least {pairing.step + 1}")
