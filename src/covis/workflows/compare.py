"""From a folder of methods' sequences to a ranking and a report."""

import json
import logging
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import torch

from covis.consistency.method import Method
from covis.consistency.pairing import Pairing
from covis.consistency.results import PairScore, SequenceScore
from covis.consistency.scorer import Scorer
from covis.data.methods import given_cameras
from covis.evaluation import distributed
from covis.evaluation.cache import Cache, default_folder, digest
from covis.evaluation.ranking import CompareResult, MethodScore
from covis.quality.embedders import DINOV2, I3D, INCEPTION
from covis.quality.realism import choose_measures
from covis.report.tables import printable
from covis.runtime.errors import CovisError
from covis.runtime.files import PathName, claim_folder
from covis.runtime.progress import track
from covis.workflows.comparing.measuring import Evaluator, Outcome
from covis.workflows.comparing.selection import Selection
from covis.workflows.comparing.summing import sum_up

_log = logging.getLogger("covis")


def compare(
    root: PathName,
    *,
    out: PathName | None = None,
    overwrite: bool = False,
    cache: PathName | None = None,
    real: PathName | None = None,
    quality: Sequence[str] | None = None,
    cameras: PathName | None = None,
    sed: bool = True,
    preset: str = "rigid",
    size: int = 256,
    gap: int = 1,
    backbone: str | None = None,
    features: str | None = None,
    upsampler: str | None = None,
    distance: str = "cosine",
    bfloat16: bool = False,
    stereo_weights: PathName | None = None,
    featup_weights: PathName | None = None,
    lpips_weights: PathName | None = None,
    inception_weights: PathName | None = None,
    i3d_weights: PathName | None = None,
    dinov2_weights: PathName | None = None,
    device: str | torch.device | None = None,
) -> CompareResult | None:
    """Rank the methods in `root/<method>/<sequence>` on the sequences that they share.

    `real` is footage for the floor and for the `quality` measures. Each sequence's results are kept in `cache`.
    Under torchrun the processes share the sequences: rank 0 writes `out` and returns the result, the others None.
    """
    root, out, cameras = Path(root), _path(out), _path(cameras)
    measures = choose_measures((["fd-dinov2"] if real else []) if quality is None else quality)
    if measures and not real:
        raise CovisError("image quality is measured against real footage: give some with --real")
    if cameras and not cameras.exists():
        raise CovisError(f"{cameras} does not exist")
    store, pairing = Cache(_path(cache) or (out / "cache" if out else default_folder())), Pairing(gap=gap)
    selection = Selection(root, _path(real), [store.folder, *filter(None, [out])])
    given = given_cameras(cameras, selection.shared) if cameras else {}

    files = map(_path, (stereo_weights, featup_weights, lpips_weights))
    scorer = Scorer(Method(preset, backbone, features, upsampler, distance, True, bfloat16, *files), size)
    local = {INCEPTION: inception_weights, I3D: i3d_weights, DINOV2: dinov2_weights}
    embedders = {measure.embedder: _path(local[measure.embedder]) for measure in measures.values()}
    evaluator = Evaluator(scorer.to(distributed.own_device(device)), pairing, store, embedders, given, sed)
    comparison = digest(str(root.resolve()), evaluator.settings)
    if out and distributed.is_leader():
        from covis.report import compare_folder  # Matplotlib is slow to import.

        compare_folder.claim(out, comparison, overwrite)
    claim_folder(store.folder, (), overwrite)

    _measure(
        selection, evaluator, store, digest(evaluator.settings, list(measures), str(root), str(real), str(cameras), sed)
    )
    if not distributed.is_leader():
        return None
    selection.narrow()
    result = sum_up(selection, store, scorer.header, gap, measures)
    for note in result.notes:
        _log.warning(printable(note))

    def pictures(method: MethodScore, sequence: SequenceScore, pair: PairScore) -> list[str]:
        candidate = (
            selection.real if method is result.real else next(m for m in selection.methods if m.name == method.name)
        )
        assert candidate
        return candidate.outcomes[sequence.name].pictures(store, pair)

    if out:
        compare_folder.write_comparison(out, result, pictures)
    return result


def _path(name: PathName | None) -> Path | None:
    return None if name is None else Path(name)


def _measure(selection: Selection, evaluator: Evaluator, store: Cache, purpose: str) -> None:
    jobs = [(candidate, name, clip) for candidate in selection.candidates for name, clip in candidate.clips.items()]

    def measure(index: int) -> Outcome:
        candidate, name, clip = jobs[index]
        return evaluator.measure(printable(f"{candidate.name}/{name}"), clip)

    names = [digest(candidate.name, candidate is selection.real, name) for candidate, name, _ in jobs]
    answers = distributed.share(purpose, names, lambda index: json.dumps(asdict(measure(index))))
    if not distributed.is_leader():
        return
    outcomes = [Outcome(**json.loads(answer)) for answer in answers]
    if reused := sum(not outcome.computed and not outcome.failure for outcome in outcomes):
        _log.warning(f"{reused:,} of {len(jobs):,} sequences were already measured, in {store.folder}.")
    if unseen := [index for index, outcome in enumerate(outcomes) if not all(map(store.holds, outcome.keys.values()))]:
        _log.warning(
            f"{store.folder} is not shared with all machines, so {len(unseen):,} sequences are measured again."
        )
        for index in track(unseen, "Sequences"):
            outcomes[index] = measure(index)
    for (candidate, name, _), outcome in zip(jobs, outcomes, strict=True):
        candidate.record(name, outcome)
