"""Which pairs of photos are matched, and how hard: cheaply at first, and with more care where the links are weak."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import combinations, islice, pairwise
from typing import Any

import cv2
import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, maximum_flow

from covis.geometry.camera import dehomogenise, homogenise
from covis.geometry.frame import Frame
from covis.geometry.sampling import sample
from covis.matching.keypoints import Matches, Pair, grey_of
from covis.matching.links import CELLS, CHANCE, Link
from covis.matching.matchers import Matcher
from covis.matching.rectifying import local_slope, main_plane, seen_as
from covis.matching.turning import follows
from covis.runtime.device import threaded_map
from covis.runtime.progress import track

STRONG = 100
"""A link that covers this many cells needs no stronger matcher."""
_ENOUGH = 70  # Photos that links of this cover join are first tried without it.
_PAIRS_A_PHOTO = 3.5  # With no more pairs than this, as eight photos have, all are matched.
_PARTNERS = 6  # Of many photos, each is matched in full with this many.
_ROUNDNESS = 0.04  # About the least ratio of the gradients' two eigenvalues, as Harris's k is.
_IGNORED, _ON_EDGE, _ON_CORNER = 0, 2, 3
_GLANCED_PARTNERS = 12  # And a strong matcher glances at this many.
_MOSTLY = 0.7  # With tracks across this share of their steps, frames are a video and not a run of photos.
_FEW_PHOTOS = 4  # These need every link that they can get.
_FEEBLE = 30  # Repeated patterns alone give links this strong.
_CLOSE_LOOKS = 3  # Pairs for each photo, or each doubted group, that a strong matcher is run on at a time.


class MatchGraph:
    """The links between photos. Nothing is described or matched twice."""

    def __init__(
        self, frames: Sequence[Frame], tracks: Mapping[Pair, Matches] = {}, backgrounds: Mapping[Pair, np.ndarray] = {}
    ) -> None:
        """Frames that `tracks` chain together are matched only with those that they share tracks with, until
        `close_loops`: what else looks alike may be the other side of the same object. Matches that follow their
        pair's homography in `backgrounds` are ignored."""
        self.frames, self._backgrounds = frames, backgrounds
        self.links: dict[Pair, Link] = {}
        self._extents = [_extent(frame) for frame in frames]
        self._places = list(threaded_map(_kinds_of_place, frames))
        self._described: dict[tuple[str, int], Any] = {}
        self._done: set[tuple[str, Pair]] = set()
        tracked = list(threaded_map(lambda pair: self._joined(pair, tracks[pair]), tracks))
        self.links |= dict(zip(tracks, tracked, strict=True))
        self._pairs = list(combinations(range(len(frames)), 2))
        self._tracked = set(tracks)
        self._chain = np.arange(len(frames))
        self.postponed: list[Pair] = []
        """The pairs that wait for `close_loops`."""

    @property
    def matches(self) -> dict[Pair, Matches]:
        return {pair: link.matches for pair, link in self.links.items() if link.is_credible}

    def close_loops(self, matcher: Matcher, pairs: Sequence[Pair], plausible: Callable[[Pair, Link], bool]) -> None:
        """Match these postponed pairs, and keep the links that are `plausible`."""
        self._match(matcher, matcher.match, pairs, "Closing loops")
        self.links = {pair: link for pair, link in self.links.items() if pair not in pairs or plausible(pair, link)}

    def match_likely_pairs(self, matcher: Matcher) -> None:
        """Each photo with the next, and with those that a glance finds most like it."""
        steps = list(pairwise(range(len(self.frames))))
        if len(self._tracked.intersection(steps)) > _MOSTLY * len(steps):
            self._match(matcher, matcher.match, steps, f"Matching with {matcher.name}")
            # Blur can lose the tracks for a moment.
            chained = self._tracked | {pair for pair in steps if self._strength(pair) >= _FEEBLE}
            self._chain = connected_components(self._table(dict.fromkeys(chained, 1)))[1]
            within = {(i, j) for i, j in self._pairs if self._chain[i] == self._chain[j] and j > i + 1}
            self.postponed = sorted(within - chained)
            self._pairs = sorted(set(self._pairs).difference(self.postponed))
        pairs = self._pairs
        self._describe(matcher, pairs)
        if len(pairs) > _PAIRS_A_PHOTO * len(self.frames):
            glances = threaded_map(lambda pair: len(matcher.glance(*self._both(matcher, pair))), pairs)
            counts = list(track(glances, "Pairing photos", len(pairs)))
            pairs = self._best_pairs(dict(zip(pairs, counts, strict=True)), _PARTNERS)
        self._match(matcher, matcher.match, pairs, f"Matching with {matcher.name}")

    def strengthen(self, matcher: Matcher, doubted: Iterable[Sequence[int]] = ()) -> bool:
        """Run `matcher` on the likeliest pairs that would join weakly joined photos, or would join one of the `doubted`
        groups of photos to the rest. Returns whether there were any that it had not been run on."""
        key, doubted = f"{matcher.name} match", list(doubted)
        likely = self._best_pairs({pair: self._strength(pair) for pair in self._pairs}, _GLANCED_PARTNERS)
        likely = [pair for pair in likely if (key, pair) not in self._done]

        def across(group: Sequence[int], count: int) -> list[Pair]:
            return sorted((p for p in likely if (p[0] in group) != (p[1] in group)), key=self._promise)[::-1][:count]

        weak = [] if doubted else [pair for pair in likely if not self._is_joined(pair)]
        glanced = {*weak, *(pair for group in doubted for pair in across(group, _GLANCED_PARTNERS))}
        self._match(matcher, matcher.glance, sorted(glanced), "Comparing keypoints")
        wanted = {pair for group in doubted for pair in across(group, _CLOSE_LOOKS)}
        # Each pair is asked about only when its turn comes, as those before it may have joined its photos.
        needed = (
            pair for pair in self._by_promise([*weak, *sorted(wanted)]) if pair in wanted or not self._is_joined(pair)
        )
        before = len(self._done)
        for pair in track(islice(needed, _CLOSE_LOOKS * len(self.frames)), f"Matching with {matcher.name}"):
            self._done.add((key, pair))
            self.links[pair] = self._joined(pair, matcher.match(*self._both(matcher, pair)))
        return len(self._done) > before

    def look_again(self, matcher: Matcher, pairs: Iterable[Pair]) -> bool:
        """Match these pairs once more, with one photo warped onto the other. Returns whether any could be."""
        key = f"{matcher.name} warped"
        pairs = [pair for pair in pairs if pair in self.links and (key, pair) not in self._done]
        self._done |= {(key, pair) for pair in pairs}
        planes = {pair: plane for pair in pairs if (plane := main_plane(self.links[pair])) is not None}
        self._describe(matcher, planes)
        for pair, plane in track(planes.items(), "Matching again"):
            # The photo that shows the plane smaller is enlarged, so that no detail is lost.
            middle = np.median(self.links[pair].matches[self.links[pair].fitting, 0], axis=0)
            order = 1 if np.linalg.det(local_slope(plane, middle)) < 1 else -1
            (kept, warped), plane = pair[::order], np.linalg.matrix_power(plane, order)
            both = (
                self._described[matcher.name, kept],
                matcher.describe(seen_as(self.frames[warped], self.frames[kept], plane)),
            )
            matches = matcher.match(*both)
            matches[:, 1] = dehomogenise(homogenise(matches[:, 1]) @ plane.T)
            self.links[pair] = self._joined(pair, matches[:, ::order])
        return bool(planes)

    def best_pair(self, photo: int, among: Sequence[int]) -> Pair:
        """The photo's strongest link to one of those, or to any other photo if there are none."""
        others = among or [other for other in range(len(self.frames)) if other != photo]
        return max(((min(photo, other), max(photo, other)) for other in others), key=self._strength)

    def is_strong(self) -> bool:
        """Whether strong links alone join all the photos."""
        return connected_components((self._strengths() >= _ENOUGH) | (self._chain[:, None] == self._chain))[0] == 1

    def _strength(self, pair: Pair) -> int:
        return self.links[pair].strength if pair in self.links else 0

    def _strengths(self) -> Float[np.ndarray, "n n"]:
        return self._table({pair: link.strength for pair, link in self.links.items()})

    def _table(self, values: Mapping[Pair, float]) -> Float[np.ndarray, "n n"]:
        table = np.zeros((len(self.frames),) * 2)
        for pair, value in values.items():
            table[pair] = table[pair[::-1]] = value
        return table

    def _ranks(self, scores: Mapping[Pair, float]) -> Float[np.ndarray, "n n"]:
        """For each pair, the better of the places that its photos give each other, from 0."""
        table = self._table(scores) - np.eye(len(self.frames))
        ranks = np.argsort(np.argsort(-table, axis=1, kind="stable"), axis=1)
        return np.minimum(ranks, ranks.T)

    def _best_pairs(self, scores: Mapping[Pair, float], partners: int) -> list[Pair]:
        ranks = self._ranks(scores)
        return [(i, j) for i, j in scores if ranks[i, j] < partners or j == i + 1]

    def _promise(self, pair: Pair) -> int:
        """People shoot in order, so the next photo is likelier than its matches say."""
        return self._strength(pair) + CHANCE * (pair[1] == pair[0] + 1)

    def _by_promise(self, pairs: Sequence[Pair]) -> list[Pair]:
        """Every photo's best partner comes before any photo's second best."""
        ranks = self._ranks({pair: self._promise(pair) for pair in self._pairs})
        return sorted(pairs, key=lambda pair: (ranks[pair], -self._promise(pair)))

    def _is_joined(self, pair: Pair) -> bool:
        """Whether the photos are joined, by all the chains of links between them, as well as by one strong link."""
        if len(self.frames) <= _FEW_PHOTOS:
            return self._strength(pair) >= STRONG
        capacities = np.clip(self._strengths() - _FEEBLE, 0, None).astype(np.int32)
        return maximum_flow(csr_array(capacities), *pair).flow_value >= STRONG - _FEEBLE

    def _describe(self, matcher: Matcher, pairs: Iterable[Pair]) -> None:
        new = sorted({index for pair in pairs for index in pair if (matcher.name, index) not in self._described})
        found = threaded_map(lambda index: matcher.describe(self.frames[index]), new, matcher.workers)
        for description, index in zip(track(found, "Finding keypoints", len(new)), new, strict=True):
            self._described[matcher.name, index] = description

    def _both(self, matcher: Matcher, pair: Pair) -> tuple[Any, Any]:
        return self._described[matcher.name, pair[0]], self._described[matcher.name, pair[1]]

    def _match(self, matcher: Matcher, how: Callable[[Any, Any], Matches], pairs: Iterable[Pair], task: str) -> None:
        key = f"{matcher.name} {how.__name__}"
        pairs = [pair for pair in pairs if (key, pair) not in self._done]
        self._describe(matcher, pairs)
        links = threaded_map(lambda pair: self._joined(pair, how(*self._both(matcher, pair))), pairs)
        self.links |= dict(zip(pairs, list(track(links, task, len(pairs))), strict=True))
        self._done |= {(key, pair) for pair in pairs}

    def _joined(self, pair: Pair, matches: Matches) -> Link:
        """The pair's link with these matches added, and fitted."""
        if len(matches):
            here, there = (
                sample(self._places[index], matches[None, :, side], nearest=True)[0] for side, index in enumerate(pair)
            )
            matches = matches[here + there > _ON_EDGE + _ON_EDGE]
        if pair in self._backgrounds:
            matches = matches[~follows(matches, self._backgrounds[pair])]
        if pair in self.links:
            matches = np.concatenate([matches, self.links[pair].matches])
        firsts = np.sort(np.unique(matches, axis=0, return_index=True)[1])
        link = Link(matches[firsts], min(self._extents[index] for index in pair) / CELLS)
        link.strength  # noqa: B018  Fitted now, on this thread.
        return link


def _kinds_of_place(frame: Frame) -> Int[np.ndarray, "height width"]:
    """A match can slide along straight edges, such as the joints between tiles, so one end must be on a corner."""
    grey = cv2.GaussianBlur(grey_of(frame).astype(np.float32), (0, 0), 0.8)
    x, y = (cv2.Sobel(grey, cv2.CV_32F, *order) for order in ((1, 0), (0, 1)))
    xx, xy, yy = (cv2.GaussianBlur(product, (0, 0), 2.5) for product in (x * x, x * y, y * y))
    corner = xx * yy - xy * xy > _ROUNDNESS * (xx + yy) ** 2
    return np.where(frame.content, np.where(corner, _ON_CORNER, _ON_EDGE), _IGNORED).astype(np.uint8)


def _extent(frame: Frame) -> float:
    """The long side of the content's box, so that a small object covers as many cells as a whole scene."""
    content = frame.content
    return max(int(content.any(0).sum()), int(content.any(1).sum()), CELLS)
