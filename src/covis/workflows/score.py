"""From files, arrays or tensors to consistency scores."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from covis.consistency.method import Method
from covis.consistency.pairing import Pairing
from covis.consistency.results import ScoreResult, SequenceScore
from covis.consistency.scorer import Scorer
from covis.consistency.sequence import require_pairs, score_scene
from covis.data.clips import PROTOCOL_SIDE
from covis.data.loading import find_scenes
from covis.evaluation.following import follow
from covis.options import MethodOptions, ScoreOptions
from covis.runtime.device import choose_device
from covis.runtime.errors import CovisError
from covis.runtime.output import OutputFolder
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
            report = ScoreFolder(stack.enter_context(folder), o.overwrite)
        for index, scene in enumerate(scenes):
            witness = partial(report.add, index, scene.name) if report else None
            sequence = score_scene(scorer, scene, pairing, witness=witness, keep_maps=o.keep_maps)
            if scene.is_posed and o.follow_cameras:
                errors, paths = follow(scene, scene.name)
                sequence = replace(sequence, camera=errors, camera_paths=paths)
            sequences.append(sequence)
            say(_notes(sequence))
        mode = "motion" if any(sequence.pairing == "motion" for sequence in sequences) else sequences[0].pairing
        result = ScoreResult(scorer.header, mode, pairing.step, sequences)
        if report:
            report.finish(result, scenes)
    return result


def make_scorer(o: MethodOptions) -> Scorer:
    files = (None if path is None else Path(path) for path in (o.stereo_weights, o.featup_weights, o.lpips_weights))
    method = Method(o.preset, o.backbone, o.features, o.upsampler, o.distance, True, o.bfloat16, *files)
    return Scorer(method, o.size, ignore_subjects=o.ignore_subjects)


def copy_side(options: MethodOptions) -> int:
    """Of a dataset's copies of its images, the usual one serves the usual size, and larger sizes need larger ones."""
    return max(PROTOCOL_SIDE * options.size // MethodOptions.size, PROTOCOL_SIDE)


def _notes(s: SequenceScore) -> Iterator[str]:
    if (paths := s.camera_paths) and paths.lost:
        lost = f"{len(paths.lost)} of {len(paths.frames)} frames"
        yield f"{s.name}: the camera was not found at {lost}, and counts as still there."
    if gone := [pair for pair in s.pairs if pair.collapsed >= 0.5]:
        yield (
            f"{s.name}: by frame {gone[0].first} a cut or a collapse has lost the opening scene, which counts as a"
            " failure until it is back. If the clip has several shots, score each by itself."
        )
    if s.mostly_static and s.pairing == "motion":
        yield f"{s.name}: the view neither moves nor changes, so there is no score."
    elif s.mostly_static:
        still = f"the view did not move in {s.static} of {len(s.pairs)} pairs"
        yield f"{s.name}: {still}, so there is no score. Compare frames further apart with --gap."
    elif s.is_flat and s.pairing == "motion":
        yield f"{s.name} shows no parallax: a pan over one picture would score as well."
