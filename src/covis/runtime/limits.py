"""The stated limits on input."""

from covis.runtime.errors import CovisError

MAX_IMAGE_PIXELS = 120_000_000
MIN_SIDE = 32
MAX_RENDER_SIDE = 16_384
MAX_SCORE_PIXELS = 2048 * 1024
MAX_ALL_PAIRS_FRAMES = 200


def require_at_most(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise CovisError(f"{what}: {amount:,} is over the limit of {limit:,}")
