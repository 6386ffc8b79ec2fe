"""A scene's frames, each encoded by the first pair to need it, and what comparing two of them gives."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from threading import Lock

import numpy as np
from jaxtyping import Float

from covis.consistency.aligners.interface import Encoded
from covis.consistency.observation import Observation
from covis.consistency.results import PairScore
from covis.consistency.scorer import Comparison, Scorer
from covis.consistency.softening import softened
from covis.data.scene import Scene
from covis.geometry.frame import Frame
from covis.matching.prepared import PreparedFrame
from covis.runtime.device import WORKERS, workers_for
from covis.stereo.builtin import BuiltinStereo


@dataclass(frozen=True, eq=False)
class Scored:
    pair: PairScore
    """With its maps."""
    frames: tuple[Frame, Frame]
    """At the working size."""
    comparison: Comparison | None = None
    tracks: dict[int, Float[np.ndarray, "n 2"]] = field(default_factory=dict)
    """The same corners in three frames, by the frames' positions, with the middle one first."""


class Pending:
    def __init__(self, scorer: Scorer, index: int, observation: Observation) -> None:
        self._scorer, self._lock, self.index = scorer, Lock(), index
        self._state: Observation | Encoded = scorer.fit(observation)
        self.frame = self._state.frame

    def encoded(self) -> Encoded:
        with self._lock:
            if isinstance(self._state, Observation):
                self._state = self._scorer.encode(self._state)
            return self._state

    def prepared(self) -> PreparedFrame:
        """As the `rigid` stereo sees it. A frame that is only tracked needs no network."""
        state = self._state
        return state.geometry if isinstance(state, Encoded) else BuiltinStereo().encode(softened(self.frame))

    def against(self, later: "Pending") -> Scored:
        second, first = later.encoded(), self.encoded()  # Another thread may be busy with the earlier one.
        found = self._scorer.compare(first, second)
        score, maps = None if found.score is None else found.score.item(), self._scorer.maps(found)
        pair = PairScore(
            self.index, later.index, score, found.overlap, found.motion, found.status, maps, found.parallax
        )
        return Scored(pair, (first.observation.frame, second.observation.frame), found)


def observations(scene: Scene, indices: Sequence[int] | None = None) -> Iterator[Observation]:
    lazies = scene.frames if indices is None else scene.select(indices).frames
    for lazy, frame in zip(lazies, scene.read(indices), strict=False):
        yield Observation(frame, lazy.camera if lazy.entry else None)


def pair_workers(scorer: Scorer) -> int:
    """Under the MEt3R presets each pair in hand holds 0.4 GB."""
    return workers_for(scorer.device, WORKERS if scorer.method.rigid or scorer.device.type != "cpu" else 2)
