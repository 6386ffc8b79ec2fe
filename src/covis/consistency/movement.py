"""Nothing wins by doing less: how a clip moves, how it was asked to, and what it scores if it falls short."""

from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum
from statistics import fmean

import numpy as np

from covis.consistency.results import FLAT, SequenceScore
from covis.geometry.camera import Camera

_FROZEN = 1 / 64  # Travel, in short sides, that is too little to extrapolate a score from.
_DEEP = 1.5 * FLAT  # Parallax that is clearly there. Between the two, a clip neither fails nor fails others.
_LEAST_TURN = np.radians(1)
_LEAST_SHIFT = 0.01  # In the cameras' own units, which are metres or about the scene's size.


class Movement(IntEnum):
    STILL = 0
    TURNS = 1
    """Or zooms, or shows a flat picture: there is no clear parallax."""
    TRAVELS = 2

    @staticmethod
    def of_cameras(cameras: Sequence[Camera]) -> "Movement":
        first = cameras[0]
        if max(np.linalg.norm(camera.position - first.position) for camera in cameras) > _LEAST_SHIFT:
            return Movement.TRAVELS
        cosine = min((np.trace(camera.rotation @ first.rotation.T) - 1) / 2 for camera in cameras)
        return Movement.TURNS if cosine < np.cos(_LEAST_TURN) else Movement.STILL

    @staticmethod
    def of(sequence: SequenceScore | None, size: int) -> "Movement | None":
        """None if nothing in it could be matched."""
        if sequence is None or sequence.unmatched == len(sequence.pairs):
            return None
        if (sequence.travel or 0) < _FROZEN * size:
            return Movement.STILL
        return Movement.TRAVELS if (sequence.parallax or 0) > _DEEP else Movement.TURNS


def held_to(sequence: SequenceScore, expected: Movement, size: int) -> SequenceScore:
    """With the score 1 and the reason, if it does less than is expected. `size` is the working size."""
    shown = Movement.of(sequence, size)
    if shown is None:
        return replace(sequence, failure="blank or unmatched")
    if shown is Movement.STILL and expected > Movement.STILL:
        return replace(sequence, score=1.0, failure="frozen")
    if sequence.is_flat and expected is Movement.TRAVELS:
        return replace(sequence, score=1.0, failure="no parallax")
    return as_it_is(sequence)


def as_it_is(sequence: SequenceScore) -> SequenceScore:
    """With its static pairs counted, if it has no score without them."""
    if sequence.score is not None:
        return sequence
    return replace(sequence, score=fmean(pair.counted_score for pair in sequence.pairs))
