"""From the stored results of sequences to a ranking."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import torch

from covis.consistency.caveats import caveats
from covis.consistency.ranking import CompareResult, MethodScore, ranked
from covis.consistency.results import Header, SequenceScore, Summary
from covis.consistency.sed import Epipolar
from covis.quality.distributions import Samples
from covis.quality.realism import Measure
from covis.runtime.errors import listed
from covis.runtime.progress import track
from covis.workflows.comparing.roster import Entrant, Roster
from covis.workflows.comparing.store import Store
from covis.workflows.score import frame_names


def sum_up(roster: Roster, store: Store, header: Header, gap: int, measures: Mapping[str, Measure]) -> CompareResult:
    methods = [replace(_score(m, store, header), missing=roster.missing(m)) for m in roster.methods]
    real = _score(roster.real, store, header) if roster.real else None
    for name, measure in track(measures.items(), "Image quality"):
        assert roster.real
        from_real = measure.against(_samples(roster.real, store, measure))
        for method, entrant in zip(methods, roster.methods, strict=True):
            method.quality[name] = from_real(_samples(entrant, store, measure))
    methods = ranked(methods, header)
    notes = [*roster.notes(), *caveats(methods, real), *_camera_notes(roster)]
    return CompareResult(header, gap, methods, real, roster.shared, roster.failures(), notes)


def _score(entrant: Entrant, store: Store, header: Header) -> MethodScore:
    sequences, posed = [], []
    for name, clip in entrant.clips.items():
        receipt = entrant.receipts[name]
        pairs = receipt.pairs(store)
        summary = Summary.of(name, pairs, header)
        sequences.append(SequenceScore(**vars(summary), pairs=pairs, frames=frame_names(clip, pairs), outliers=None))
        if receipt.posed:
            posed.append(receipt.medians(store))
    epipolar = Epipolar.of([median for medians in posed for median in medians]) if posed else None
    return replace(MethodScore.over(entrant.name, sequences, header), epipolar=epipolar)


def _samples(entrant: Entrant, store: Store, measure: Measure) -> Samples:
    return torch.cat([entrant.receipts[name].samples(store, measure.embedder) for name in entrant.clips])


def _camera_notes(roster: Roster) -> Iterator[str]:
    for entrant in roster.entrants:
        receipts = {name: entrant.receipts[name] for name in entrant.clips}
        unposed = [name for name, receipt in receipts.items() if not receipt.posed]
        reason = next((receipt.camera_failure for receipt in receipts.values() if receipt.camera_failure), None)
        if reason or 0 < len(unposed) < len(receipts):
            yield f"SED and TSED of {entrant.name} leave out {listed(unposed)}: {reason or 'no cameras were found'}"
    if cropped := [e.name for e in roster.entrants if any(e.receipts[name].cropped for name in e.clips)]:
        yield f"SED and TSED take the square frames of {listed(cropped)} as centre crops of the cameras' views."
