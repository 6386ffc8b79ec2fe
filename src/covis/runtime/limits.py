"""The stated limits on input."""

from collections.abc import Sequence

from covis.runtime.errors import CovisError

MAX_IMAGE_PIXELS = 120_000_000
MIN_SIDE = 32
MAX_RENDER_SIDE = 16_384
MAX_SCORE_PIXELS = 1024 * 1024
MIN_SCORE_SIZE = 64
MAX_SPLAT_SIDE = 1600
MAX_SPLAT_VIEWS = 400
MAX_PLACED_PHOTOS = 100
MAX_CAPTURE_FRAMES = 20_000
MAX_GAUSSIANS = 5_000_000
MAX_RENDER_FRAMES = 18_000
MAX_VIDEO_SIDE = 4096
MAX_IMAGE_SIDE = 8192
MAX_PORT = 65_000
MAX_FPS = 240
MAX_HELD_FRAMES = 200
MAX_GENERATE_SIDE = 1024
MAX_GENERATED_FRAMES = 2000


def require_at_most(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise CovisError(f"{what}: {amount:,} is over the limit of {limit:,}")


def require_at_least(amount: int, least: int, what: str) -> None:
    if amount < least:
        raise CovisError(f"{what} must be at least {least}, not {amount}")


def require_within(options: object, **ranges: Sequence[int]) -> None:
    """Each of the named options, if it is set, is at least its range's first number and at most any second."""
    for name, (least, *most) in ranges.items():
        if (amount := getattr(options, name)) is not None:
            flag = f"--{name.replace('_', '-')}"
            require_at_least(amount, least, flag)
            require_at_most(amount, min(most, default=amount), flag)
