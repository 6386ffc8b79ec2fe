"""From files, arrays or tensors to consistency scores."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from covis.consistency.method import Method
from covis.consistency.observation import Observation
from covis.consistency.pairing import Pairing, find_outliers
from covis.consistency.results import Header, PairScore, ScoreResult, SequenceScore, Summary
from covis.consistency.scorer import Scorer
from covis.consistency.sequence import score_pairs
from covis.data.clips import PROTOCOL_SIDE
from covis.data.loading import find_scenes
from covis.data.scene import Scene
from covis.options import MethodOptions, ScoreOptions
from covis.runtime.device import choose_device
from covis.runtime.errors import CovisError
from covis.runtime.output import OutputFolder
from covis.runtime.progress import track
from covis.workflows.command import command, say
from covis.workflows.unrecorded import score_files


@command(ScoreOptions)
def score(options: ScoreOptions) -> ScoreResult:
    o, pairing = options, Pairing(options.pairs, options.gap)
    known = {"cameras": o.cameras, "intrinsics": o.intrinsics, "depths": o.depths, "masks": o.masks}
    if o.preset != "rigid" and any(value is not None for value in known.values()):
        raise CovisError(f"the preset {o.preset} takes no cameras, depths or masks")
    scenes = [scene.posed() for scene in find_scenes(o.inputs, **known, long_side=copy_side(o), own_cameras=False)]
    for scene in scenes:
        require_pairs(scene, pairing)
        say(scene.notes)
    scorer = make_scorer(o).to(choose_device(o.device))

    with ExitStack() as stack:
        report, sequences = None, []
        if o.out is not None:
            from covis.report.score_folder import ScoreFolder  # Matplotlib is slow to import.

            folder = OutputFolder(Path(o.out), "score", (file for scene in scenes for file in scene.files), score_files)
            report = ScoreFolder(stack.enter_context(folder), o.overwrite, scorer.header)
        for index, scene in enumerate(scenes):
            scored, pairs = [], score_pairs(scorer, observations(scene), pairing)
            for pair, frames in track(pairs, f"Scoring {scene.name}", pairing.count(len(scene))):
                if report:
                    report.add(index, scene.name, pair, frames)
                scored.append(pair if o.keep_maps else replace(pair, maps=()))
            require_pairs(scene, pairing, len(scored))
            sequences.append(_summarise(scene, scored, pairing, scorer.header))
        result = ScoreResult(scorer.header, o.pairs, o.gap, sequences)
        if report:
            report.finish(result)
    return result


def make_scorer(o: MethodOptions) -> Scorer:
    files = (None if path is None else Path(path) for path in (o.stereo_weights, o.featup_weights, o.lpips_weights))
    return Scorer(Method(o.preset, o.backbone, o.features, o.upsampler, o.distance, True, o.bfloat16, *files), o.size)


def copy_side(options: MethodOptions) -> int:
    """Of a dataset's copies of its images, the usual one serves the usual size, and larger sizes need larger ones."""
    return max(PROTOCOL_SIDE * options.size // MethodOptions.size, PROTOCOL_SIDE)


def observations(scene: Scene) -> Iterator[Observation]:
    for lazy, frame in zip(scene.frames, scene.read(), strict=False):
        yield Observation(frame, lazy.camera if lazy.entry else None)


def require_pairs(scene: Scene, pairing: Pairing, found: int | None = None) -> None:
    """`found` is the number that there turned out to be: a video can hold packets that never show."""
    if scene.damage:
        raise CovisError(scene.damage)
    if not (pairing.count(len(scene)) if found is None else found):
        raise CovisError(f"{scene.path or scene.name} has too few frames: scoring needs at least {pairing.gap + 1}")


def _summarise(scene: Scene, pairs: list[PairScore], pairing: Pairing, header: Header) -> SequenceScore:
    names = scene.labels[: pairs[-1].second + 1]
    can_rank = pairing.mode == "all" and not header.higher_is_better
    outliers = [names[index] for index in find_outliers(pairs, len(names))] if can_rank else None
    summary = Summary.of(scene.name, pairs, header)
    sequence = SequenceScore(**vars(summary), pairs=pairs, frames=names, outliers=outliers)
    if sequence.mostly_static:
        still = f"the view did not move in {sequence.static} of {len(pairs)} pairs"
        say([f"{scene.name}: {still}, so there is no score. Compare frames further apart with --gap."])
    return sequence
