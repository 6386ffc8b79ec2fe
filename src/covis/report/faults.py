"""Which pairs of a sequence are faults, and which frames are to blame."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from covis.consistency.results import Header, PairScore, SequenceScore
from covis.report.scale import WIDE_STEPS, is_default

_USUAL_QUANTILE = 0.25  # One bad frame spoils two pairs, so a few can spoil the median.
_TIMES_USUAL, _OVER_USUAL = 2, 0.015  # A fault is both. A small one adds about that much to the score.
_BEST_PARTNERS = 2


@dataclass(frozen=True)
class Fault:
    pair: PairScore
    blamed: tuple[int, ...]
    """Those of its frames that seem to be the cause."""
    is_break: bool
    """With no frame to blame, whether the scene changes abruptly between the two."""


def telling_pairs(sequence: SequenceScore) -> list[PairScore]:
    """Of all pairs, only each frame's best: distant frames disagree in any footage."""
    moved = [pair for pair in sequence.pairs if pair.status != "static"]
    if sequence.pairing != "all" or sequence.outliers is None:
        return [pair for pair in moved if sequence.pairing != "all" or pair.second == pair.first + 1]
    best: dict[int, list[PairScore]] = defaultdict(list)
    for pair in sorted(moved, key=lambda pair: (pair.counted_score, pair.second - pair.first)):
        for frame in (pair.first, pair.second):
            best[frame].append(pair)
    kept = {pair for pairs in best.values() for pair in pairs[:_BEST_PARTNERS]}
    return [pair for pair in moved if pair in kept]


def find_faults(sequence: SequenceScore, header: Header) -> list[Fault]:
    """The unmatched pairs in their order, and then the others from the worst."""
    pairs = telling_pairs(sequence)
    scores = [pair.counted_score for pair in pairs if pair.status == "ok"]
    usual = float(np.quantile(scores or [0], _USUAL_QUANTILE))
    standing_out = np.inf if header.higher_is_better else max(_TIMES_USUAL * usual, usual + _OVER_USUAL)
    limit = min(standing_out, WIDE_STEPS) if is_default(header) else standing_out
    faulty = [pair for pair in pairs if pair.score is None or pair.counted_score > limit]
    cleared = {frame for pair in set(pairs) - set(faulty) for frame in (pair.first, pair.second)}

    # A frame is blamed if its partner agrees with another. In a clip that is poor throughout, none stands out.
    clear = [{p.first, p.second} for p in faulty if p.score is None or p.counted_score > standing_out]
    blamed = {frame for ends in clear if ends & cleared for frame in ends - cleared}
    unexplained = [ends for ends in clear if not ends & (blamed | cleared)]
    shared = {frame for frame, count in Counter(f for ends in unexplained for f in ends).items() if count > 1}
    if (
        sequence.pairing == "motion"
    ):  # These pairs are samples, so a frame in no good pair may just not have been asked.
        blamed &= {frame for frame, count in Counter(f for ends in clear for f in ends).items() if count > 1}
        shared = {f for f in shared if all(max(ends) - min(ends) == 1 for ends in clear if f in ends)}
    if cleared:
        blamed |= {frame for frame in shared if all(ends & shared == {frame} for ends in unexplained if frame in ends)}

    def fault(pair: PairScore) -> Fault:
        ends = {pair.first, pair.second}
        is_break = pair.second == pair.first + 1 if sequence.pairing == "motion" else ends <= cleared
        return Fault(pair, tuple(sorted(ends & blamed)), is_break and ends in clear)

    return [fault(pair) for pair in sorted(faulty, key=lambda pair: (pair.score is not None, -pair.counted_score))]
