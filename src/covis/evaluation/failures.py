"""Which inputs the methods are averaged over, and which clips count as failures there."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from covis.consistency.movement import Movement, held_to
from covis.consistency.results import SequenceScore


@dataclass(frozen=True)
class Input:
    """What is known of one input."""

    name: str
    sequences: Mapping[str, SequenceScore | None]
    """By method. None if the clip is broken; a method that lacks it has no entry."""
    requested: Mapping[str, Movement]
    """By method, from its cameras."""
    real: SequenceScore | None
    size: int

    def judged(self, methods: Sequence[str]) -> dict[str, SequenceScore] | None:
        """A scored sequence for each method. None if one has no clip here and nothing shows that it should."""
        found = {}
        for method in methods:
            sequence = self.sequences.get(method)
            # An input that few methods were run on is not held against the rest.
            voters = [
                m for m in methods if m != method and (method not in self.sequences or self._shown(m) is not None)
            ]
            expected = self._expected(method, voters)
            if sequence is None and expected is Movement.STILL:
                return None
            if sequence is None:
                failure = "broken" if method in self.sequences else "missing"
                found[method] = SequenceScore(self.name, 1.0, None, 0, 0, None, [], [], None, failure=failure)
            else:
                found[method] = held_to(sequence, expected, self.size)
        return found

    def _shown(self, method: str) -> Movement | None:
        return Movement.of(self.sequences.get(method), self.size)

    def _expected(self, method: str, voters: Sequence[str]) -> Movement:
        """The real footage and the cameras know what was asked for. Without them, most other methods decide."""
        real = Movement.of(self.real, self.size)
        requested = self.requested.get(method, max(self.requested.values(), default=None))
        if self.real and self.real.is_flat:  # Cameras that were solved from a pan drift a little.
            return Movement.TURNS
        if known := [movement for movement in (real, requested) if movement is not None]:
            return max(known)
        votes = sorted(self._shown(voter) or Movement.STILL for voter in voters)
        return votes[(len(votes) - 1) // 2] if votes else Movement.STILL
