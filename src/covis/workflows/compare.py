"""From a folder of methods' sequences to a ranking and a report."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from covis.consistency.results import SequenceScore
from covis.data.methods import given_cameras, given_masks
from covis.data.scene import Scene
from covis.evaluation import distributed
from covis.evaluation.cache import Cache, default_folder, digest
from covis.evaluation.colmap_sift import has_pycolmap
from covis.evaluation.measures import choose_measures
from covis.evaluation.ranking import CompareResult, MethodScore
from covis.options import CompareOptions
from covis.report.error_maps import ErrorMaps
from covis.report.tables import printable
from covis.runtime.device import own_device, threaded_map
from covis.runtime.errors import CovisError
from covis.runtime.output import OutputFolder
from covis.runtime.progress import track
from covis.workflows.command import command, say
from covis.workflows.comparing.measuring import Evaluator, Outcome
from covis.workflows.comparing.selection import Candidate, Selection
from covis.workflows.comparing.summing import sum_up
from covis.workflows.score import make_scorer
from covis.workflows.unrecorded import comparison_files

_AHEAD = 4  # Sequences that wait for each thread. Some take several times as long as others.


@command(CompareOptions)
def compare(options: CompareOptions) -> CompareResult | None:
    """Under torchrun, rank 0 writes `out` and returns the result, and the other ranks return None."""
    o, root = options, Path(options.root)
    out, real, cameras, kept = (None if name is None else Path(name) for name in (o.out, o.real, o.cameras, o.cache))
    measures = choose_measures((["fd-dinov2"] if real else []) if o.quality is None else o.quality)
    if not real and any(measure.needs_real for measure in measures.values()):
        raise CovisError("image quality is measured against real footage: give some with --real")
    if cameras and not cameras.exists():
        raise CovisError(f"{cameras} does not exist")
    if o.sed and not has_pycolmap():
        say(["SED and TSED are left out: they need pycolmap, which is not installed. Some systems have no wheels."])
        o = replace(o, sed=False)
    cache = Cache(kept or (out / "cache" if out else default_folder()))
    if o.masks and o.preset != "rigid":
        raise CovisError(f"the preset {o.preset} takes no masks")
    lenient = o.preset != "rigid" or o.distance != "cosine"  # Only that scale has a worst value for failures.
    selection = Selection(root, real, [cache.folder, *(Path(p) for p in (out, o.masks) if p)], lenient=lenient)
    masks = given_masks(Path(o.masks), selection.shared) if o.masks else {}
    given = given_cameras(cameras, selection.shared) if cameras else {}
    scorer = make_scorer(o).to(own_device(o.device))
    evaluator = Evaluator(o, scorer, cache, measures, given, masks)

    with ExitStack() as stack:
        if out and distributed.is_leader():
            from covis.report import compare_folder  # Matplotlib is slow to import.

            folder = stack.enter_context(
                OutputFolder(out, "compare", (), partial(comparison_files, compare_folder.FILES))
            )
            compare_folder.claim(folder, digest(str(root.resolve()), evaluator.settings), o.overwrite)
        _measure(
            selection,
            evaluator,
            cache,
            digest(
                evaluator.settings, list(measures), *map(str, (root, real, cameras, o.masks)), o.sed, o.follow_cameras
            ),
        )
        if not distributed.is_leader():
            return None
        selection.narrow()
        result = _without_paths(sum_up(selection, cache, scorer.header, o.gap or 1, measures), root, real, cameras)
        say(map(printable, result.notes))
        if out:
            compare_folder.write_comparison(folder, result, _Clips(selection, evaluator, cache, result.real))
    return result


@dataclass(frozen=True)
class _Clips:
    """What the report reads, beyond the result."""

    selection: Selection
    evaluator: Evaluator
    cache: Cache
    real: MethodScore | None

    def times(self, method: MethodScore, sequence: SequenceScore) -> list[float] | None:
        outcome = self._candidate(method).outcomes.get(sequence.name)
        return outcome.times if outcome else None

    def pictures(self, method: MethodScore, sequence: SequenceScore) -> tuple[Scene, ErrorMaps]:
        candidate, name = self._candidate(method), sequence.name
        return self.evaluator.scene(candidate.clips[name]), candidate.outcomes[name].error_maps(self.cache)

    def _candidate(self, method: MethodScore) -> Candidate:
        if self.selection.real and method is self.real:
            return self.selection.real
        return next(candidate for candidate in self.selection.methods if candidate.name == method.name)


def _without_paths(result: CompareResult, root: Path, *others: Path | None) -> CompareResult:
    """The tables are for publishing, so files are named from the folders given, not from the disk's top."""
    tops = [root, *(path.absolute().parent for path in others if path)]
    spellings = {f"{spelt}{os.sep}" for top in tops for spelt in (top.absolute(), top.resolve()) if spelt.name}
    pattern = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
    failed = [replace(failure, reason=re.sub(pattern, "", failure.reason)) for failure in result.failed]
    return replace(result, failed=failed, notes=[re.sub(pattern, "", note) for note in result.notes])


def _measure(selection: Selection, evaluator: Evaluator, cache: Cache, purpose: str) -> None:
    jobs = [(candidate, name, clip) for candidate in selection.candidates for name, clip in candidate.clips.items()]

    def measured(indices: Sequence[int], by_motion: bool = False) -> Iterator[Outcome]:
        """Sequences are scored side by side, because each is decoded and tracked on one thread."""
        named = [(printable(f"{jobs[index][0].name}/{jobs[index][1]}"), jobs[index][2]) for index in indices]
        workers = min(len(named), evaluator.workers) if len(named) > 1 else 0
        scored = threaded_map(lambda job: evaluator.score(*job, by_motion=by_motion), named, workers, ahead=_AHEAD)
        return (evaluator.complete(*job, outcome) for job, outcome in zip(named, scored, strict=True))

    names = [digest(candidate.name, candidate is selection.real, name) for candidate, name, _ in jobs]
    answers = distributed.share(purpose, names, lambda indices: map(json.dumps, map(asdict, measured(indices))))
    if not distributed.is_leader():
        return
    outcomes = [Outcome(**json.loads(answer)) for answer in answers]
    if reused := sum(not outcome.computed and not outcome.failure for outcome in outcomes):
        say([f"{reused:,} of {len(jobs):,} sequences were already measured, in {cache.folder}."])
    if unseen := [index for index, outcome in enumerate(outcomes) if not all(map(cache.holds, outcome.keys.values()))]:
        say([f"{cache.folder} is not shared with all machines, so {len(unseen):,} sequences are measured again."])
        for index, outcome in zip(track(unseen, "Sequences"), measured(unseen), strict=True):
            outcomes[index] = outcome
    # Scores of neighbours are on another scale, so if any sequence is a video, all are paired as one.
    if any(outcome.by_motion for outcome in outcomes):
        photos = [index for index, outcome in enumerate(outcomes) if not (outcome.by_motion or outcome.failure)]
        for index, outcome in zip(photos, measured(photos, by_motion=True), strict=True):
            outcomes[index] = outcome
    for (candidate, name, _), outcome in zip(jobs, outcomes, strict=True):
        candidate.record(name, outcome)
