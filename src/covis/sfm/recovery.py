"""From photos to cameras: match cheaply, solve, and match harder only where the verdict is not sure."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from covis.geometry.arrays import Mask, Plane
from covis.geometry.camera import Camera
from covis.geometry.frame import Frame
from covis.geometry.view import View
from covis.matching.graph import MatchGraph
from covis.matching.keypoints import Matches, Pair, among
from covis.matching.links import CHANCE
from covis.matching.matchers import Matcher, SiftMatcher
from covis.matching.turning import moving_subject, only_turns
from covis.runtime.errors import CovisError
from covis.sfm.bundle import Adjusted
from covis.sfm.cameras import Cameras
from covis.sfm.cuts import rejoined
from covis.sfm.loops import with_loops_closed
from covis.sfm.mapping import LEAST_COVER, Reconstruction, converged, grow, reconstruct, settle
from covis.sfm.placements import Placements, placements_of, upright
from covis.sfm.strain import unstrained
from covis.sfm.tracks import Correspondences
from covis.sfm.verdict import Weakness, unplaced_reasons, weaknesses

ADVICE = "Take more photos, in smaller steps round the scene, or give their cameras"
DenseDepths = Callable[[Sequence[View], Mapping[Pair, Matches]], Sequence[Plane]]
"""From posed views and their matches to each one's camera z, which is NaN where it is not known."""
Refine = Callable[[Adjusted, Sequence[Frame], Mapping[Pair, Matches]], Adjusted | None]
"""From the cameras, the photos and their matches to better cameras, if there are any."""

_ROUNDS = 2  # Of matching harder where the verdict points.
_EFFORT, _MOST_STARTS = 30, 5  # Photos placed over all the starts, so that few photos get many starts.
_CLEARLY_BETTER = 1.06  # For a focal length to each photo, which would always fit a little better.
_LEAST_PARALLAX = np.radians(0.4)  # Of the nearest tenth of the points.


@dataclass(frozen=True)
class Recovery:
    placements: Placements
    """Upright, centred on the cameras, and with the scene about four units from them."""
    left_out: dict[int, str] = field(default_factory=dict)
    """The reason for each photo that has no placement."""
    matches: dict[Pair, Matches] | None = None
    """Candidates, in the frames' pixels. Some are wrong."""
    subject: list[Mask] | None = None
    """Where each frame shows the subject, if the rest is a still background that the cameras do not describe."""
    is_sure: bool = False
    """Whether the matches settle every camera so firmly that dense stereo need not confirm them."""


@dataclass(frozen=True)
class _Solution:
    model: Reconstruction | None
    weak: list[Weakness] = field(default_factory=list)

    @property
    def is_sure(self) -> bool:
        return self.model is not None and bool(self.model.cameras.placed.all()) and not self.weak


def recover_poses(
    frames: Sequence[Frame],
    stronger: Callable[[], Matcher | None] = lambda: None,
    tracks: Mapping[Pair, Matches] = {},
    depths: DenseDepths | None = None,
    refine: Refine | None = None,
    lenses: Sequence[Camera] | None = None,
) -> Recovery:
    """Place the largest group of photos that can be trusted, and refuse if there is none.

    Args:
        frames: No larger than `MATCHING_SIDE`.
        stronger: Gives the matcher for what SIFT leaves in doubt, or None. It is called at most once.
        tracks: Corners that were tracked from one frame of a video to another, in the frames' pixels.
        depths: For a photo whose matches have no sparse points near them.
        refine: The last step, once the cameras are trusted.
        lenses: For each frame, a camera with its true intrinsics, which the last adjustment holds.
    """
    graph = MatchGraph(frames, tracks)
    graph.match_likely_pairs(SiftMatcher())
    if subject := moving_subject(frames, graph.links):
        masked = [replace(frame, keep=mask & frame.content) for frame, mask in zip(frames, subject.masks, strict=True)]
        graph = MatchGraph(masked, backgrounds=subject.backgrounds)
        graph.match_likely_pairs(SiftMatcher())
    _require_movement(graph)

    solution = _solve(graph) if graph.is_strong() else None
    if not (solution and solution.is_sure):
        solution = _matched_harder(graph, stronger() or SiftMatcher(), solution)
        _require_movement(graph)
    if solution.model is None:
        raise CovisError(f"no two photos share enough to be placed. They must overlap and show a still scene. {ADVICE}")
    if depths:
        solution = _with_dense_depth(solution.model, graph, depths) or solution

    model, left_out, weak = _trusted(solution, graph.frames)
    if np.quantile(model.adjusted.tracks.parallax(model.cameras), 0.9) < _LEAST_PARALLAX:
        raise CovisError("the photos show no depth: the camera hardly moves between them. It must move, not only turn")
    model = with_loops_closed(model, graph)
    final = refine(model.adjusted, graph.frames, graph.matches) if refine else None
    cameras, steps = (model.cameras.with_lenses(lenses), 30) if lenses else (model.cameras.unbent(), 10)
    final = final or (settle(model.table, cameras, steps, fine=True) or model).adjusted
    placements = upright(placements_of(final.cameras), final.tracks.xyz[final.tracks.nearness > 0])
    return Recovery(placements, left_out, graph.matches, subject.masks if subject else None, not weak)


def _require_movement(graph: MatchGraph) -> None:
    links = {pair: link for pair, link in graph.links.items() if link.strength >= 2 * LEAST_COVER}
    linked = len({index for pair in links for index in pair}) == len(graph.frames)
    if linked and all(only_turns(link, graph.frames[i], graph.frames[j]) for (i, j), link in links.items()):
        raise CovisError(
            "the photos show no depth: the camera only turns or zooms between them, or they are crops of one picture. "
            "It must move"
        )


def _solve(graph: MatchGraph) -> _Solution:
    if not any(link.strength >= LEAST_COVER and link.is_credible for link in graph.links.values()):
        return _Solution(None)
    table, cameras = Correspondences.of(graph.links), Cameras.unplaced(graph.frames)
    found = reconstruct(table, cameras, int(np.clip(_EFFORT // len(graph.frames), 1, _MOST_STARTS)))
    if not found:
        return _Solution(None)
    # Of groups that share no photo, the one with more photos is built, however rich the other's texture.
    apart = [other for other in found if not set(other.photos) & set(found[0].photos)]
    first = max([found[0], *apart], key=lambda other: len(other.photos))
    found = [other for other in found if other is not first and set(other.photos) & set(first.photos)]
    best, *rivals = rejoined(unstrained(first))
    if not best.is_settled and not graph.postponed and (zoomed := settle(table, best.cameras.separated(), 15)):
        zoomed = converged(grow(zoomed))
        best = zoomed if zoomed.merit > _CLEARLY_BETTER * best.merit + CHANCE else best
    best = settle(table, best.cameras, 30, fine=True) or best
    return _Solution(best, weaknesses(best, [*rivals, *found], graph.frames))


def _matched_harder(graph: MatchGraph, matcher: Matcher, solution: _Solution | None) -> _Solution:
    """First wherever the links are weak, if they were too weak to solve, and then where the verdict points."""
    if solution is None:
        graph.strengthen(matcher)
        solution = _solve(graph)
    for _ in range(_ROUNDS):
        if solution.is_sure:
            break
        placed = solution.model.photos if solution.model else []
        lost = [photo for photo in range(len(graph.frames)) if photo not in placed]
        changed = graph.strengthen(matcher, [weak.side for weak in solution.weak] + [[photo] for photo in lost])
        pairs = [weak.pair for weak in solution.weak] + [graph.best_pair(photo, placed) for photo in lost]
        if not (graph.look_again(matcher, pairs) or changed):
            break
        solution = _solve(graph)
    return solution


def _with_dense_depth(model: Reconstruction, graph: MatchGraph, depths: DenseDepths) -> _Solution | None:
    """With any photos that are well linked to placed ones, but that share no part of the scene with two of them."""
    table = model.table
    reaching = (model.cameras.placed[table.pairs].sum(1) == 1) & (table.strengths >= 2 * LEAST_COVER)
    if not reaching.any():
        return None
    views = [View(graph.frames[photo], found.camera) for photo, found in placements_of(model.cameras).items()]
    maps = depths(views, among(graph.matches, model.photos))
    grown = grow(model, dict(zip(model.photos, maps, strict=True)))
    if grown is model or not (settled := settle(table, grown.cameras, 30, fine=True)):
        return None
    return _Solution(settled, weaknesses(settled, [], graph.frames))


def _trusted(solution: _Solution, frames: Sequence[Frame]) -> tuple[Reconstruction, dict[int, str], list[Weakness]]:
    """Without the smaller group at each faulty link; the reason for each missing photo; and the doubts that remain."""
    model, weak = solution.model, solution.weak
    assert model
    left_out = unplaced_reasons(model.table, model.photos, [frame.name for frame in frames])
    while faults := [found for found in weak if found.fault]:
        worst = min(faults, key=lambda found: len(found.side))
        left_out |= dict.fromkeys(worst.side, str(worst.fault))
        rest = model.cameras.without(worst.side)
        if rest.placed.sum() < 2 or not (model := settle(model.table, rest, 30, fine=True)):
            raise CovisError(f"the cameras cannot be trusted: {worst.fault}. {ADVICE}")
        # A fault that a rival showed is not seen again without the rival, so the others are carried over.
        kept = [found for found in faults if rest.placed[list(found.pair)].all()]
        weak = [*weaknesses(model, [], frames), *(found.among(model.photos) for found in kept)]
    return model, dict(sorted(left_out.items())), weak
