"""From a folder of methods' sequences to a ranking and a report."""

import json
import logging
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import torch

from covis.consistency.method import Method
from covis.consistency.pairing import Pairing
from covis.consistency.ranking import CompareResult, MethodScore
from covis.consistency.results import PairScore, SequenceScore
from covis.consistency.scorer import Scorer
from covis.formats.clips import PathName
from covis.formats.methods import given_cameras
from covis.quality.embedders import DINOV2, I3D, INCEPTION
from covis.quality.realism import choose_measures
from covis.report.tables import printable
from covis.runtime.errors import CovisError
from covis.runtime.files import claim_folder
from covis.runtime.progress import track
from covis.workflows.comparing import team
from covis.workflows.comparing.measuring import Bench, Receipt
from covis.workflows.comparing.roster import Roster
from covis.workflows.comparing.store import Store, default_folder, digest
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
    store, pairing = Store(_path(cache) or (out / "cache" if out else default_folder())), Pairing(gap=gap)
    roster = Roster(root, _path(real), [store.folder, *filter(None, [out])])
    given = given_cameras(cameras, roster.shared) if cameras else {}

    files = map(_path, (stereo_weights, featup_weights, lpips_weights))
    scorer = Scorer(Method(preset, backbone, features, upsampler, distance, True, bfloat16, *files), size)
    local = {INCEPTION: inception_weights, I3D: i3d_weights, DINOV2: dinov2_weights}
    embedders = {measure.embedder: _path(local[measure.embedder]) for measure in measures.values()}
    bench = Bench(scorer.to(team.own_device(device)), pairing, store, embedders, given, sed)
    comparison = digest(str(root.resolve()), bench.settings)
    if out and team.is_leader():
        from covis.report import compare_folder  # Matplotlib is slow to import.

        compare_folder.claim(out, comparison, overwrite)
    claim_folder(store.folder, (), overwrite)

    _measure(roster, bench, store, digest(bench.settings, list(measures), str(root), str(real), str(cameras), sed))
    if not team.is_leader():
        return None
    roster.narrow()
    result = sum_up(roster, store, scorer.header, gap, measures)
    for note in result.notes:
        _log.warning(printable(note))

    def pictures(method: MethodScore, sequence: SequenceScore, pair: PairScore) -> list[str]:
        entrant = roster.real if method is result.real else next(m for m in roster.methods if m.name == method.name)
        assert entrant
        return entrant.receipts[sequence.name].pictures(store, pair)

    if out:
        compare_folder.write_comparison(out, result, pictures)
    return result


def _path(name: PathName | None) -> Path | None:
    return None if name is None else Path(name)


def _measure(roster: Roster, bench: Bench, store: Store, purpose: str) -> None:
    jobs = [(entrant, name, clip) for entrant in roster.entrants for name, clip in entrant.clips.items()]

    def measure(index: int) -> Receipt:
        entrant, name, clip = jobs[index]
        return bench.measure(printable(f"{entrant.name}/{name}"), clip)

    names = [digest(entrant.name, entrant is roster.real, name) for entrant, name, _ in jobs]
    answers = team.share(purpose, names, lambda index: json.dumps(asdict(measure(index))))
    if not team.is_leader():
        return
    receipts = [Receipt(**json.loads(answer)) for answer in answers]
    if reused := sum(not receipt.computed and not receipt.failure for receipt in receipts):
        _log.warning(f"{reused:,} of {len(jobs):,} sequences were already measured, in {store.folder}.")
    if unseen := [index for index, receipt in enumerate(receipts) if not all(map(store.holds, receipt.keys.values()))]:
        _log.warning(
            f"{store.folder} is not shared with all machines, so {len(unseen):,} sequences are measured again."
        )
        for index in track(unseen, "Sequences"):
            receipts[index] = measure(index)
    for (entrant, name, _), receipt in zip(jobs, receipts, strict=True):
        entrant.record(name, receipt)
