"""Scoring a sequence as it streams past: each frame is encoded once, and dropped when its pairs are done."""

from collections.abc import Iterable, Iterator
from threading import Lock

from covis.consistency.aligners.interface import Encoded
from covis.consistency.observation import Observation
from covis.consistency.pairing import Pairing
from covis.consistency.results import PairScore
from covis.consistency.scorer import Scorer
from covis.geometry.frame import Frame
from covis.runtime.device import WORKERS, threaded_map, workers_for

Scored = tuple[PairScore, tuple[Frame, Frame]]
"""A pair with its maps, and its frames at the working size."""


class _Pending:
    """A frame that is encoded by the first pair to need it."""

    def __init__(self, scorer: Scorer, observation: Observation) -> None:
        self._scorer, self._lock = scorer, Lock()
        self._state: Observation | Encoded = observation

    def encoded(self) -> Encoded:
        with self._lock:
            if isinstance(self._state, Observation):
                self._state = self._scorer.encode(self._state)
            return self._state


def score_pairs(scorer: Scorer, observations: Iterable[Observation], pairing: Pairing) -> Iterator[Scored]:
    def compare(pair: tuple[tuple[int, _Pending], tuple[int, _Pending]]) -> Scored:
        (i, earlier), (j, later) = pair
        second, first = later.encoded(), earlier.encoded()  # Another thread may be busy with the earlier one.
        found = scorer.compare(first, second)
        score = None if found.score is None else found.score.item()
        result = PairScore(i, j, score, found.overlap, found.motion, found.status, scorer.maps(found))
        return result, (first.observation.frame, second.observation.frame)

    frames = (_Pending(scorer, scorer.fit(observation)) for observation in observations)
    # Under the MEt3R presets each pair in hand holds 0.4 GB.
    workers = WORKERS if scorer.method.rigid or scorer.device.type != "cpu" else 2
    return threaded_map(compare, pairing(frames), workers_for(scorer.device, workers))
