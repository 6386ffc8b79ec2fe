"""The worst pairs of a sequence, as pictures for a page."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

from covis.consistency.results import Header, PairScore
from covis.geometry.frame import Frame, to_bytes
from covis.report.pictures import data_url, error_picture

Item = TypeVar("Item")
_SHOWN = 3


@dataclass(frozen=True)
class Exhibit:
    pair: PairScore
    pictures: list[str]
    """Data addresses of both frames, then of the error maps."""


def worst(items: Iterable[Item], pair_of: Callable[[Item], PairScore], header: Header) -> list[Item]:
    """The worst matched pairs, then the first unmatched ones. Of equals, the earlier is chosen."""
    ordered = sorted(items, key=lambda item: -header.badness(pair_of(item).counted_score))
    groups = ([item for item in ordered if pair_of(item).status == status] for status in ("ok", "unmatched"))
    return [item for group in groups for item in group[:_SHOWN]]


class WorstPairs:
    """Pictures are made only of the pairs that are among the worst so far."""

    def __init__(self, header: Header) -> None:
        self._header = header
        self.exhibits: list[Exhibit] = []

    def add(self, pair: PairScore, frames: tuple[Frame, Frame]) -> None:
        new = Exhibit(replace(pair, maps=()), [])
        self.exhibits = worst([*self.exhibits, new], lambda exhibit: exhibit.pair, self._header)
        if new in self.exhibits:
            images = [to_bytes(frame.image) for frame in frames]
            errors = [error_picture(image, found) for image, found in zip(images, pair.maps, strict=False)]
            new.pictures.extend(map(data_url, images + errors))
