"""What to photograph next."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from covis.geometry.arrays import Vector
from covis.geometry.capture import unit
from covis.geometry.paths import interpolate
from covis.report.review import Review
from covis.runtime.errors import listed

_BEST_STEP = 15.0  # Degrees between photos at which the stereo still confirms most of what they share.
_ALONE = 0.25  # A photo with so much that no other shows needs a partner.
_UNMATCHED = 0.4  # So much that is shared but unconfirmed points to the surfaces themselves.
_MOST_GAPS, _MOST_PARTNERS = 4, 2
_A_STEP = 0.15  # In distances to the subject.


@dataclass(frozen=True)
class Advice:
    text: str
    place: Vector | None = None
    """Where to stand."""


def advise(review: Review, unplaced: Sequence[str], were_given: bool = False) -> list[Advice]:
    """The most useful first.

    Args:
        review: Of the run.
        unplaced: The names of the photos that have no camera that fits.
        were_given: Whether the cameras came with the photos.
    """
    found = [*_for_gaps(review), *_for_lone_parts(review)]
    if unplaced:
        way = "To include {}, add photos that lead there from the others, each overlapping most of the last."
        way = "Correct the cameras of {}, or give the photos without any cameras." if were_given else way
        found.insert(0, Advice(way.format(listed(unplaced, 3))))
    if np.mean(review.overlap - review.confirmed) > _UNMATCHED:
        causes = "Plain, shiny, thin and moving things do that, and so does a change of light"
        found.append(Advice(f"Much of what the photos share could not be matched. {causes}: smaller steps help."))
    return found or [_for_more(review)]


def _for_gaps(review: Review) -> Iterator[Advice]:
    capture, names = review.capture, review.names
    for link in (link for link in review.links[:_MOST_GAPS] if link.degrees > _BEST_STEP):
        count, both = math.ceil(link.degrees / _BEST_STEP) - 1, [link.first, link.second]
        halfway = interpolate(capture.cameras[link.first], capture.cameras[link.second], 0.5)
        place = capture.targets[both].mean(0) - capture.distances[both].mean() * halfway.rotation[2]
        photos = "a photo" if count == 1 else f"{count} photos"
        where = f"between {names[link.first]} and {names[link.second]}, which are {link.degrees:.0f}° apart"
        yield Advice(f"Take {photos} {where}.", place if capture.motion == "orbit" else halfway.position)
    if review.is_from_one_place:
        where, place = _beside(review, capture.middle)
        yield Advice(f"The photos were taken from almost one place. Take more, well {where}.", place)


def _for_lone_parts(review: Review) -> Iterator[Advice]:
    for index in review.overlap.argsort()[:_MOST_PARTNERS].tolist():
        if (alone := 1 - review.overlap[index]) > _ALONE:
            where, place = _beside(review, index)
            yield Advice(
                f"Take the same view from a step {where}: {100 * alone:.0f} % of it is in no other photo.", place
            )


def _for_more(review: Review) -> Advice:
    if len(review.links) == len(review.views):
        return Advice("The photos go all round, with no gap. To see more, go round again from higher or lower.")
    where, place = _beside(review, int(review.capture.gaps[review.capture.middle].argmax()))
    return Advice(f"There is no gap to fill. To see more, go on {where}.", place)


def _beside(review: Review, index: int) -> tuple[str, Vector]:
    """The side of a camera that is away from the rest, in words and as a place."""
    capture = review.capture
    right = unit(capture.cameras[index].rotation[0])
    sign = 1 if (capture.positions[index] - capture.positions.mean(0)) @ right >= 0 else -1
    place = capture.positions[index] + sign * _A_STEP * capture.distances[index] * right
    return f"to the {'right' if sign > 0 else 'left'} of {review.names[index]}", place
