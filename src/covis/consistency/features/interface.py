"""What every kind of features provides."""

from dataclasses import dataclass

from covis.consistency.filters import Planes


@dataclass(frozen=True)
class Features:
    maps: tuple[Planes, ...]
    """Each spans the whole frame. Aligners read a map of a lower resolution bilinearly."""
    tokens: Planes | None = None
    """Patch features that may guide a stereo's first guess."""
