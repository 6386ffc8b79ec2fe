"""What a reader must know before trusting a ranking, in sentences."""

from collections.abc import Iterator

from covis.evaluation.measures import MEASURES
from covis.evaluation.ranking import MethodScore
from covis.runtime.errors import listed

_MOTION_RATIO = 2


def caveats(methods: list[MethodScore], real: MethodScore | None) -> list[str]:
    rows = [*methods, real] if real else methods
    return [
        *(note for method in methods for note in _failures(method)),
        *_lengths(methods),
        *(note for method in rows for note in _unscored(method)),
        *_motion(methods, real),
        *_small_samples(methods),
    ]


def _failures(method: MethodScore) -> Iterator[str]:
    compared = {s.name for s in method.sequences}
    if dropped := [name for name in method.missing if name not in compared]:
        yield f"{method.name} lacks {listed(dropped)}, left out for all methods."
    if failed := [f"{s.name} ({s.failure})" for s in method.sequences if s.failure]:
        yield f"{method.name} fails on {listed(failed)}. A failure counts as 1."


def _lengths(methods: list[MethodScore]) -> Iterator[str]:
    groups = zip(*(method.sequences for method in methods), strict=True)
    if uneven := [group for group in groups if len({len(s.frames) for s in group if s.frames}) > 1]:
        lengths = ", ".join(
            f"{len(s.frames)} frames in {m.name}" for m, s in zip(methods, uneven[0], strict=True) if s.frames
        )
        others = f" So do {listed([group[0].name for group in uneven[1:]])}." if len(uneven) > 1 else ""
        yield f"The methods' versions of {uneven[0][0].name} differ in length: {lengths}.{others}"


def _unscored(method: MethodScore) -> Iterator[str]:
    still = [s.name for s in method.sequences if s.mostly_static and s.score is None]
    advice = "Compare frames further apart with --gap."
    if method.score is None and still:
        yield f"{method.name} has no score: the view did not move in {method.static} of {method.pairs} pairs. {advice}"
    elif still:
        yield f"The mean of {method.name} leaves out {listed(still)}, where the view mostly stood still. {advice}"
    if counted := [s.name for s in method.sequences if s.mostly_static and s.score is not None and not s.failure]:
        yield f"The view mostly stood still in {listed(counted)} of {method.name}, so agreement there proves little."
    if unmatched := [s.name for s in method.sequences if s.score is None and not s.mostly_static]:
        yield f"The mean of {method.name} leaves out {listed(unmatched)}, where no pair was matched."
    if lost := [s.name for s in method.sequences if s.camera_paths and s.camera_paths.lost]:
        yield f"The path of {method.name} was not wholly recovered in {listed(lost)}. A lost camera counts as still."
    if method.epipolar and method.epipolar.unmatched:
        yield (
            f"The SED of {method.name} leaves out {method.epipolar.unmatched} of {method.epipolar.pairs} pairs, which "
            "have too few SIFT matches. TSED counts them as inconsistent."
        )


def _motion(methods: list[MethodScore], real: MethodScore | None) -> Iterator[str]:
    motions = sorted((method.motion, method.name) for method in methods if method.motion is not None)
    if not motions or any(s.pairing == "motion" for s in methods[0].sequences):
        return
    (least, slowest), (most, fastest) = motions[0], motions[-1]
    if most > _MOTION_RATIO * least and any(method.score is not None for method in methods):
        yield (
            f"Camera motion differs by more than {_MOTION_RATIO}×: {fastest} moves {most:.1f} px a pair and {slowest} "
            f"{least:.1f} px. Smaller steps score better, so the ranking favours the slower methods."
        )
    if real and real.motion is not None and not most / _MOTION_RATIO <= real.motion <= least * _MOTION_RATIO:
        yield (
            f"The real footage moves {real.motion:.1f} px a pair, against {least:.1f} to {most:.1f} px for the "
            "methods, so it is only a rough guide to the best score."
        )


def _small_samples(methods: list[MethodScore]) -> Iterator[str]:
    for name in methods[0].quality:
        measure, found = MEASURES[name], [method.quality[name] for method in methods]
        if any(each.too_few for each in found):
            yield (
                f"Too few samples for {measure.title}: {min(each.samples for each in found):,} generated and "
                f"{found[0].real_samples:,} real {measure.unit}, where each side needs {measure.enough:,}. "
                "Do not set these values beside published ones."
            )
