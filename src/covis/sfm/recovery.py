"""Several reconstructions are tried, and the one that explains most of all the candidate matches is kept.

A wrong reconstruction fits the matches that it chose as closely as a right one does, so its own error says nothing.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree

from covis.geometry.epipolar import PlaneParallax, epipolar_distance
from covis.geometry.frame import Frame
from covis.matching.keypoints import Matches
from covis.matching.links import MIN_COVER, TOLERANCE, Link, Pair
from covis.runtime.device import threaded_map
from covis.runtime.errors import CovisError, listed
from covis.runtime.progress import track
from covis.sfm.mapping import Lens, Placements, map_photos

ADVICE = "Take more photos, in smaller steps round the scene, or give their cameras"
_FOCALS = 0.85, 1.15, 1.7, 0.55  # In long sides, the likeliest first.
_CHANCE = 8  # Cells that wrong matches cover by luck.
_CLEARLY_BETTER = 1.03
_ROUNDS = 3
_DISPUTED, _DISPENSABLE, _LEAST_PLACED = 0.5, 0.15, 0.66


@dataclass(frozen=True)
class Attempt:
    placements: Placements
    links: Mapping[Pair, Link]
    keep_focal: bool = False

    @cached_property
    def distances(self) -> dict[Pair, np.ndarray]:
        """For the links between placed photos: how far each match is from its epipolar lines, in pixels."""
        cameras = {index: placement.entry().camera for index, placement in self.placements.items()}
        lenses = {index: placement.lens.colmap() for index, placement in self.placements.items()}
        distances = {}
        for pair, link in self.links.items():
            if cameras.keys() >= set(pair):
                straight = [
                    lenses[i].cam_from_img(link.matches[:, side]) * cameras[i].fx + [cameras[i].cx, cameras[i].cy]
                    for side, i in enumerate(pair)
                ]
                fundamental = PlaneParallax.between(*(cameras[i] for i in pair)).fundamental
                distances[pair] = epipolar_distance(fundamental, *straight)
        return distances

    @cached_property
    def covers(self) -> dict[Pair, int]:
        return {pair: self.links[pair].cover(found < TOLERANCE) for pair, found in self.distances.items()}

    @property
    def merit(self) -> int:
        return sum(max(cover - _CHANCE, 0) for cover in self.covers.values())

    def matches(self, most: int) -> dict[Pair, Matches]:
        """Between placed photos those that nearly fit this attempt, and elsewhere those that fit their own pair."""
        chosen = {pair: link.fitting for pair, link in self.links.items()}
        chosen |= {pair: found < 2 * TOLERANCE for pair, found in self.distances.items()}
        links = self.links
        return {p: links[p].thinned(keep, most) for p, keep in chosen.items() if links[p].cover(keep) >= MIN_COVER}


def recover_poses(frames: Sequence[Frame], links: Mapping[Pair, Link]) -> Placements:
    """Photos that cannot be placed are left out. Refuses if the matches contradict the result."""
    links = {pair: link for pair, link in links.items() if len(link.matches) >= _CHANCE}
    best = _best_attempt(frames, links)
    if len(best.placements) < 2:
        raise CovisError(
            "no two photos could be placed. They must overlap well and show a still scene, and the camera must move "
            "between them, not only turn"
        )
    ratio, pair, side = max(_cuts(best), default=(0.0, (0, 0), []))
    if ratio > _DISPUTED and len(side) > _DISPENSABLE * len(best.placements):
        names = " and ".join(frames[index].name for index in pair)
        raise CovisError(f"the cameras cannot be trusted: the matches disagree on how {names} fit together. {ADVICE}")
    while ratio > _DISPUTED and len(best.placements) > 2:
        best = replace(best, placements={i: p for i, p in best.placements.items() if i not in side})
        ratio, pair, side = max(_cuts(best), default=(0.0, (0, 0), []))
    # A photo of something else is no reason to refuse. A scene that fell apart is.
    linked = {index for pair in Attempt({}, links).matches(1) for index in pair}
    if len(best.placements) < max(_LEAST_PLACED * len(linked), len(frames) / 3):
        lost = listed([frame.name for index, frame in enumerate(frames) if index not in best.placements])
        raise CovisError(
            f"only {len(best.placements)} of {len(frames)} photos could be placed, and not {lost}. {ADVICE}"
        )
    return best.placements


def _best_attempt(frames: Sequence[Frame], links: Mapping[Pair, Link]) -> Attempt:
    def attempt(lenses: list[Lens], matches: dict[Pair, Matches], seed: int, keep: bool, bend: bool = False) -> Attempt:
        return Attempt(map_photos(lenses, matches, seed, keep, bend), links, keep)

    if not (matches := Attempt({}, links).matches(4)):
        return Attempt({}, links)
    # A cropped photo keeps its old focal length, so the guesses stay in the race.
    starts = [(_FOCALS[0], True)] * 2 * any(frame.focal for frame in frames) + [(guess, False) for guess in _FOCALS]
    tasks = [
        ([_lens(f, guess, keep) for f in frames], matches, seed, keep) for seed, (guess, keep) in enumerate(starts)
    ]
    found = list(track(threaded_map(lambda task: attempt(*task), tasks), "Placing the cameras", len(tasks)))
    best = max(found, key=lambda other: other.merit * (_CLEARLY_BETTER if other.keep_focal or other is found[0] else 1))
    for seed in track(range(10, 10 + _ROUNDS if best.merit else 0), "Refining the cameras"):
        before, lenses, guided = best, _refined_lenses(frames, best), best.matches(8)
        plain, bent = threaded_map(partial(attempt, lenses, guided, seed, best.keep_focal), (False, True))
        best = max(plain, before, bent, key=lambda other: other.merit * (_CLEARLY_BETTER if other is plain else 1))
        if best.merit < _CLEARLY_BETTER * before.merit:
            break
    return best


def _lens(frame: Frame, guess: float, stated: bool) -> Lens:
    """Photos that state different focal lengths get slightly different guesses, so that they share no lens."""
    focal = frame.focal if stated and frame.focal else guess + 1e-3 * (frame.focal or 0)
    return Lens(frame.width, frame.height, focal * max(frame.width, frame.height))


def _refined_lenses(frames: Sequence[Frame], attempt: Attempt) -> list[Lens]:
    first = [_lens(frame, _FOCALS[0], attempt.keep_focal) for frame in frames]
    refined = {first[index]: placement.lens for index, placement in attempt.placements.items()}
    return [refined.get(lens, lens) for lens in first]


def _cuts(attempt: Attempt) -> Iterator[tuple[float, Pair, list[int]]]:
    """For each link that holds two groups of photos together: how strongly the matches would rather join the groups in
    another way, the link, and the smaller group."""
    count = max(attempt.placements) + 1
    support, against = np.zeros((2, count, count))
    for pair, cover in attempt.covers.items():
        link = attempt.links[pair]
        support[pair] = max(cover - _CHANCE, 0) + 1e-3
        against[pair] = max(link.cover(link.fitting & (attempt.distances[pair] > 3 * TOLERANCE)) - _CHANCE, 0)
    tree = minimum_spanning_tree(-support).toarray()
    for i, j in np.argwhere(tree).tolist():
        cut = tree.copy()
        cut[i, j] = 0
        labels = connected_components(cut, directed=False)[1]
        across = labels[:, None] != labels
        side = min((np.flatnonzero(labels == labels[end]).tolist() for end in (i, j)), key=len)
        yield (against[across].sum() + _CHANCE / 2) / support[across].sum(), (i, j), side
