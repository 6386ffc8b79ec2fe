"""From files, arrays or tensors to consistency scores."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from covis.consistency.method import Method
from covis.consistency.pairing import Mode, Pairing, find_outliers
from covis.consistency.results import Header, PairScore, ScoreResult, SequenceScore, Summary
from covis.consistency.scorer import Scorer
from covis.consistency.sequence import score_pairs
from covis.data.clips import Clip, Inputs, find_clips
from covis.geometry.camera import Camera
from covis.runtime.device import choose_device
from covis.runtime.errors import CovisError
from covis.runtime.files import PathName
from covis.runtime.progress import track
from covis.workflows.observations import Known, Maps, observe

_log = logging.getLogger("covis")


def score(
    inputs: Inputs,
    *,
    preset: str = "rigid",
    size: int = 256,
    backbone: str | None = None,
    features: str | None = None,
    upsampler: str | None = None,
    distance: str = "cosine",
    bfloat16: bool = False,
    stereo_weights: PathName | None = None,
    featup_weights: PathName | None = None,
    lpips_weights: PathName | None = None,
    pairs: Mode = "neighbours",
    gap: int = 1,
    cameras: PathName | Sequence[Camera] | None = None,
    depths: Maps | None = None,
    masks: Maps | None = None,
    out: PathName | None = None,
    overwrite: bool = False,
    keep_maps: bool = False,
    device: str | torch.device | None = None,
) -> ScoreResult:
    """Score each sequence in `inputs`: paths as `covis score` takes them, or the frames of one as arrays or tensors.

    `cameras`, `depths` and `masks` hold one entry for each frame of a single sequence. `out` is a folder for the
    report. `keep_maps` keeps each pair's error maps in the result.
    """
    clips, pairing, known = find_clips(inputs), Pairing(pairs, gap), Known(cameras, depths, masks)
    if known and len(clips) > 1:
        raise CovisError(f"cameras, depths and masks describe one sequence, and there are {len(clips)}")
    totals = [None if clip.length is None else pairing.count(clip.length) for clip in clips]
    for clip, total in zip(clips, totals, strict=True):
        if total == 0:
            raise too_short(clip, gap)
    files = (None if path is None else Path(path) for path in (stereo_weights, featup_weights, lpips_weights))
    scorer = Scorer(Method(preset, backbone, features, upsampler, distance, True, bfloat16, *files), size)
    header = scorer.to(choose_device(device)).header
    folder = None
    if out is not None:
        from covis.report.score_folder import ScoreFolder  # Matplotlib is slow to import.

        folder = ScoreFolder(Path(out), overwrite, header)

    sequences = []
    for index, (clip, total) in enumerate(zip(clips, totals, strict=True)):
        scored = []
        for pair, frames in track(score_pairs(scorer, observe(clip, known), pairing), f"Scoring {clip.name}", total):
            if folder:
                folder.add(index, clip.name, pair, frames)
            scored.append(pair if keep_maps else replace(pair, maps=()))
        sequences.append(_summarise(clip, scored, pairing, header))
    result = ScoreResult(header, pairs, gap, sequences)
    if folder:
        folder.finish(result)
    return result


def too_short(clip: Clip, gap: int) -> CovisError:
    return CovisError(f"{clip.path or clip.name} has too few frames: scoring needs at least {gap + 1}")


def frame_names(clip: Clip, pairs: Sequence[PairScore]) -> list[str]:
    return clip.names or [str(index) for index in range(pairs[-1].second + 1)]


def _summarise(clip: Clip, pairs: list[PairScore], pairing: Pairing, header: Header) -> SequenceScore:
    if not pairs:
        raise too_short(clip, pairing.gap)
    names = frame_names(clip, pairs)
    can_rank = pairing.mode == "all" and not header.higher_is_better
    outliers = [names[index] for index in find_outliers(pairs, len(names))] if can_rank else None
    sequence = SequenceScore(**vars(Summary.of(clip.name, pairs, header)), pairs=pairs, frames=names, outliers=outliers)
    if sequence.mostly_static:
        _log.warning(
            f"{clip.name}: the view did not move in {sequence.static} of {len(pairs)} pairs, so there is no score. "
            "Compare frames further apart with --gap."
        )
    return sequence
