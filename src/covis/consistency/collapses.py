"""A collapse lasts until the scene is back, however well what follows it holds together in itself."""

from collections.abc import Callable, Sequence

import numpy as np

Stretch = tuple[int, int]
"""The first and last of a run of frames that the tracker followed."""
_KEPT, _REPLACED = 0.3, 0.45  # Pair scores: real footage's across a wide step, and that of pictures matched by luck.


def replaced_share(score: float | None) -> float:
    """How much of the scene a pair across a break has lost. It rises smoothly, because whether such a pair is matched
    at all is close to chance."""
    return 1.0 if score is None else float(np.interp(score, (_KEPT, _REPLACED), (0, 1)))


def collapsed_shares(
    stretches: Sequence[Stretch], harmful: Sequence[int], score: Callable[[int, int], float | None]
) -> dict[Stretch, float]:
    """For each stretch, how much of the scene that the clip opened with has been lost by then.

    Args:
        stretches: In order.
        harmful: The first frames of the breaks that lost any of the scene.
        score: Of two frames, or None if they are unmatched.
    """
    shares: dict[Stretch, float] = {}
    last_seen, kept = stretches[0][1] if stretches else 0, 1.0
    for start, end in stretches:
        lost = 0.0
        if any(last_seen <= frame < start for frame in harmful):
            lost = replaced_share(score(last_seen, start))
            lost = lost and min(lost, replaced_share(score(last_seen, end)))
        shares[start, end] = 1 - kept * (1 - lost)
        if lost < 0.5:
            last_seen, kept = end, kept * (1 - lost)
    return shares
