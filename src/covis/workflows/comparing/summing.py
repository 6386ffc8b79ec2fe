"""From the stored results of sequences to a ranking."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

import torch

from covis.consistency.movement import Movement, as_it_is
from covis.consistency.results import Header, SequenceScore
from covis.evaluation.cache import Cache
from covis.evaluation.caveats import caveats
from covis.evaluation.failures import Input
from covis.evaluation.measures.interface import Measure
from covis.evaluation.ranking import CompareResult, MethodScore, paired_tests, ranked
from covis.evaluation.sed import Epipolar
from covis.quality.distributions import Samples
from covis.runtime.errors import CovisError, listed
from covis.runtime.progress import track
from covis.workflows.comparing.selection import Candidate, Selection


def sum_up(
    selection: Selection, cache: Cache, header: Header, gap: int, measures: Mapping[str, Measure]
) -> CompareResult:
    sequences, floor = _sequences(selection, cache, header)
    methods = [
        replace(_score(m, sequences[m.name], cache, header), missing=selection.missing(m)) for m in selection.methods
    ]
    real = _score(selection.real, floor, cache, header) if selection.real else None
    for name, measure in track(measures.items(), "Image quality"):
        from_real = measure.against(_samples(selection.real, cache, measure) if selection.real else torch.empty(0))
        for method, candidate in zip(methods, selection.methods, strict=True):
            method.quality[name] = from_real(_samples(candidate, cache, measure))
    methods = ranked(methods, header)
    notes = [*selection.notes(), *caveats(methods, real), *_reading_notes(selection)]
    return CompareResult(
        header, gap, methods, real, selection.shared, selection.failures(), notes, paired_tests(methods, header)
    )


def _sequences(
    selection: Selection, cache: Cache, header: Header
) -> tuple[dict[str, list[SequenceScore]], list[SequenceScore]]:
    """Each method's, for the same inputs, and the real footage's."""

    def stored(candidate: Candidate | None) -> dict[str, SequenceScore]:
        return {name: candidate.outcomes[name].sequence(cache, name) for name in candidate.clips} if candidate else {}

    found, real = {method.name: stored(method) for method in selection.methods}, stored(selection.real)
    if header.unmatched_score is None or header.size is None:
        return {method: list(sequences.values()) for method, sequences in found.items()}, list(real.values())
    judged = {}
    for name in selection.shared:
        present = {m.name: found[m.name].get(name) for m in selection.methods if name in m.found}
        paths = {m.name: m.outcomes[name].requested for m in selection.methods if name in m.clips}
        requested = {method: Movement(movement) for method, movement in paths.items() if movement is not None}
        if each := Input(name, present, requested, real.get(name), header.size).judged(list(found)):
            judged[name] = _with_standing_still(each)
    if not all(any(name in judged for name in method.clips) for method in selection.methods):
        raise CovisError(f"the methods share no usable sequence: {listed([f.reason for f in selection.failures()])}")
    selection.keep(list(judged))
    floor = [as_it_is(real[name]) for name in selection.real.clips] if selection.real else []
    return {method: [each[method] for each in judged.values()] for method in found}, floor


def _with_standing_still(sequences: dict[str, SequenceScore]) -> dict[str, SequenceScore]:
    """A missing or broken clip gets the camera errors of a frozen one, on the cameras that another was given."""
    paths = next((s.camera_paths for s in sequences.values() if s.camera_paths), None)
    return {
        method: replace(s, camera=paths.standing_still) if paths and not s.pairs else s
        for method, s in sequences.items()
    }


def _score(candidate: Candidate, sequences: list[SequenceScore], cache: Cache, header: Header) -> MethodScore:
    posed = [candidate.outcomes[name].medians(cache) for name in candidate.clips if candidate.outcomes[name].posed]
    epipolar = Epipolar.of([median for medians in posed for median in medians]) if posed else None
    return replace(MethodScore.over(candidate.name, sequences, header), epipolar=epipolar)


def _samples(candidate: Candidate, cache: Cache, measure: Measure) -> Samples:
    return torch.cat([candidate.outcomes[name].samples(cache, measure) for name in candidate.clips])


def _reading_notes(selection: Selection) -> Iterator[str]:
    for candidate in selection.candidates:
        outcomes = {name: candidate.outcomes[name] for name in candidate.clips}
        unposed = [name for name, outcome in outcomes.items() if outcome.requested is None]
        reason = next((outcome.camera_failure for outcome in outcomes.values() if outcome.camera_failure), None)
        if reason or 0 < len(unposed) < len(outcomes):
            reason = reason or "no cameras were found"
            yield f"The camera measures of {candidate.name} leave out {listed(unposed)}: {reason}"
    remarks = defaultdict(list)
    for candidate in selection.candidates:
        for remark in dict.fromkeys(remark for name in candidate.clips for remark in candidate.outcomes[name].remarks):
            remarks[remark].append(candidate.name)
    yield from (remark.format(listed(names)) for remark, names in remarks.items())
