"""Scoring a sequence as it streams past: each frame is encoded once, and dropped when its pairs are done."""

from collections.abc import Iterable, Iterator

from covis.consistency.aligners.interface import Encoded
from covis.consistency.observation import Observation
from covis.consistency.pairing import Pairing
from covis.consistency.results import ErrorMap, PairScore
from covis.consistency.scorer import Scorer
from covis.formats.frames import Frame
from covis.runtime.device import threaded_map

Scored = tuple[PairScore, tuple[Frame, Frame]]
"""A pair with its maps, and its frames at the working size."""


def score_pairs(scorer: Scorer, observations: Iterable[Observation], pairing: Pairing) -> Iterator[Scored]:
    def compare(pair: tuple[tuple[int, Encoded], tuple[int, Encoded]]) -> Scored:
        (i, first), (j, second) = pair
        found = scorer.compare(first, second)
        errors = zip(scorer.errors(found), found.directions, strict=True)
        maps = tuple(ErrorMap(error.detach().cpu().numpy(), aligned.mask.cpu().numpy()) for error, aligned in errors)
        score = None if found.score is None else found.score.item()
        result = PairScore(i, j, score, found.overlap, found.motion, found.status, () if score is None else maps)
        return result, (first.observation.frame, second.observation.frame)

    return threaded_map(compare, pairing(threaded_map(scorer.encode, observations)))
