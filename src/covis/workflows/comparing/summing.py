"""From the stored results of sequences to a ranking."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

import torch

from covis.consistency.results import Header, SequenceScore, Summary
from covis.evaluation.cache import Cache
from covis.evaluation.caveats import caveats
from covis.evaluation.measures.interface import Measure
from covis.evaluation.ranking import CompareResult, MethodScore, ranked
from covis.evaluation.sed import Epipolar
from covis.quality.distributions import Samples
from covis.runtime.errors import listed
from covis.runtime.progress import track
from covis.workflows.comparing.selection import Candidate, Selection


def sum_up(
    selection: Selection, cache: Cache, header: Header, gap: int, measures: Mapping[str, Measure]
) -> CompareResult:
    methods = [replace(_score(m, cache, header), missing=selection.missing(m)) for m in selection.methods]
    real = _score(selection.real, cache, header) if selection.real else None
    for name, measure in track(measures.items(), "Image quality"):
        from_real = measure.against(_samples(selection.real, cache, measure) if selection.real else torch.empty(0))
        for method, candidate in zip(methods, selection.methods, strict=True):
            method.quality[name] = from_real(_samples(candidate, cache, measure))
    methods = ranked(methods, header)
    notes = [*selection.notes(), *caveats(methods, real), *_reading_notes(selection)]
    return CompareResult(header, gap, methods, real, selection.shared, selection.failures(), notes)


def _score(candidate: Candidate, cache: Cache, header: Header) -> MethodScore:
    sequences, posed = [], []
    for name in candidate.clips:
        outcome = candidate.outcomes[name]
        pairs = outcome.pairs(cache)
        summary = Summary.of(name, pairs, header)
        sequences.append(
            SequenceScore(**vars(summary), pairs=pairs, frames=outcome.labels[: pairs[-1].second + 1], outliers=None)
        )
        if outcome.posed:
            posed.append(outcome.medians(cache))
    epipolar = Epipolar.of([median for medians in posed for median in medians]) if posed else None
    return replace(MethodScore.over(candidate.name, sequences, header), epipolar=epipolar)


def _samples(candidate: Candidate, cache: Cache, measure: Measure) -> Samples:
    return torch.cat([candidate.outcomes[name].samples(cache, measure) for name in candidate.clips])


def _reading_notes(selection: Selection) -> Iterator[str]:
    for candidate in selection.candidates:
        outcomes = {name: candidate.outcomes[name] for name in candidate.clips}
        unposed = [name for name, outcome in outcomes.items() if not outcome.posed]
        reason = next((outcome.camera_failure for outcome in outcomes.values() if outcome.camera_failure), None)
        if reason or 0 < len(unposed) < len(outcomes):
            yield f"SED and TSED of {candidate.name} leave out {listed(unposed)}: {reason or 'no cameras were found'}"
    remarks = defaultdict(list)
    for candidate in selection.candidates:
        for remark in dict.fromkeys(remark for name in candidate.clips for remark in candidate.outcomes[name].remarks):
            remarks[remark].append(candidate.name)
    yield from (remark.format(listed(names)) for remark, names in remarks.items())
