"""From the stored results of sequences to a ranking."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import torch

from covis.consistency.results import Header, SequenceScore, Summary
from covis.evaluation.cache import Cache
from covis.evaluation.caveats import caveats
from covis.evaluation.ranking import CompareResult, MethodScore, ranked
from covis.evaluation.sed import Epipolar
from covis.quality.distributions import Samples
from covis.quality.realism import Measure
from covis.runtime.errors import listed
from covis.runtime.progress import track
from covis.workflows.comparing.selection import Candidate, Selection
from covis.workflows.score import frame_names


def sum_up(
    selection: Selection, store: Cache, header: Header, gap: int, measures: Mapping[str, Measure]
) -> CompareResult:
    methods = [replace(_score(m, store, header), missing=selection.missing(m)) for m in selection.methods]
    real = _score(selection.real, store, header) if selection.real else None
    for name, measure in track(measures.items(), "Image quality"):
        assert selection.real
        from_real = measure.against(_samples(selection.real, store, measure))
        for method, candidate in zip(methods, selection.methods, strict=True):
            method.quality[name] = from_real(_samples(candidate, store, measure))
    methods = ranked(methods, header)
    notes = [*selection.notes(), *caveats(methods, real), *_camera_notes(selection)]
    return CompareResult(header, gap, methods, real, selection.shared, selection.failures(), notes)


def _score(candidate: Candidate, store: Cache, header: Header) -> MethodScore:
    sequences, posed = [], []
    for name, clip in candidate.clips.items():
        outcome = candidate.outcomes[name]
        pairs = outcome.pairs(store)
        summary = Summary.of(name, pairs, header)
        sequences.append(SequenceScore(**vars(summary), pairs=pairs, frames=frame_names(clip, pairs), outliers=None))
        if outcome.posed:
            posed.append(outcome.medians(store))
    epipolar = Epipolar.of([median for medians in posed for median in medians]) if posed else None
    return replace(MethodScore.over(candidate.name, sequences, header), epipolar=epipolar)


def _samples(candidate: Candidate, store: Cache, measure: Measure) -> Samples:
    return torch.cat([candidate.outcomes[name].samples(store, measure.embedder) for name in candidate.clips])


def _camera_notes(selection: Selection) -> Iterator[str]:
    for candidate in selection.candidates:
        outcomes = {name: candidate.outcomes[name] for name in candidate.clips}
        unposed = [name for name, outcome in outcomes.items() if not outcome.posed]
        reason = next((outcome.camera_failure for outcome in outcomes.values() if outcome.camera_failure), None)
        if reason or 0 < len(unposed) < len(outcomes):
            yield f"SED and TSED of {candidate.name} leave out {listed(unposed)}: {reason or 'no cameras were found'}"
    if cropped := [e.name for e in selection.candidates if any(e.outcomes[name].cropped for name in e.clips)]:
        yield f"SED and TSED take the square frames of {listed(cropped)} as centre crops of the cameras' views."
