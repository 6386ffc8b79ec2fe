"""Whether given cameras fit their photos. Files get shuffled, and every tool has its own axes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product

import cv2
import numpy as np
from jaxtyping import Float
from scipy.linalg import block_diag

from covis.geometry.camera import Camera
from covis.geometry.epipolar import PlaneParallax, epipolar_distance
from covis.geometry.sampling import distance
from covis.geometry.view import View
from covis.matching.keypoints import Keypoints, Matches, mutual_matches, turn_in_cell
from covis.matching.two_view import magsac
from covis.runtime.errors import CovisError, listed

Pair = tuple[int, int]
Values = Float[np.ndarray, " n"]
Verdicts = dict[tuple[int, ...], bool]
"""For pairs or triples of views: whether their cameras fit."""

_LOOSEST = 0.0125  # In long sides: about 0.8°. Phone tracking and unmodelled distortion stay within it.
_TIGHTEST, _TIMES_USUAL = 0.004, 4  # Where the better pairs fit closely, the others must too.
_FREE_TOLERANCE = 1.5  # In pixels, for a geometry that is fitted to the matches themselves.
_CELLS, _IN_A_CELL = 25, 2  # Matches are thinned on this grid, so that a patterned rug cannot outvote the rest.
_BY_CHANCE, _LEAST_MATCHES = 20, 30  # False matches reach about the first on some rigid geometry by chance.
_LEAST_TRACKS = 12
_DEPTH_RATIO = 0.1  # As a logarithm. Keypoints that two pairs triangulate agree far better than this.
_SEARCHED = 24  # How many more views are tried for one that fits none of its supposed neighbours.
_TRIED_PAIRS = 30  # Enough to tell one convention from another.
_CHECK_NAMES = "Check that each camera has the right photo's name, or give the photos alone to have cameras recovered"
_AXES = {
    "": np.eye(3),
    "their y and z axes were negated (OpenGL's axes against OpenCV's)": np.diag([1.0, -1, -1]),
    "their x and y axes were negated (PyTorch3D's axes, or photos turned upside down)": np.diag([-1.0, -1, 1]),
    "their x and z axes were negated": np.diag([-1.0, 1, -1]),
    "their axes were taken as down, right and back (LLFF's)": np.array([[0.0, 1, 0], [1, 0, 0], [0, 0, -1]]),
}


@dataclass(frozen=True)
class _Link:
    """Two photos that surely overlap."""

    matches: Matches
    spread: Matches
    support: int
    """How many of `spread` one rigid geometry explains, less the false ones that a repeated pattern may add."""


def misplaced_views(
    views: Sequence[View], keypoints: Sequence[Keypoints], matches: Mapping[Pair, Matches]
) -> list[int]:
    """The views whose cameras the photos contradict. Refuses if the others cannot be told to be right.

    `matches` are candidates between the views that the cameras say are near. A view that matches no other passes.
    """
    cameras = [view.camera for view in views]
    links = {pair: link for pair, found in matches.items() if (link := _link(found, cameras[pair[0]]))}
    near = {index for pair, miss in _pair_misses(cameras, links).items() if miss < _LOOSEST for index in pair}
    for i, j in combinations(range(len(views)), 2):
        untried = not near.issuperset((i, j)) and (i, j) not in matches and j - i <= _SEARCHED // 2
        if untried and (link := _link(mutual_matches(keypoints[i], keypoints[j], ratio=0.85), cameras[i])):
            links[i, j] = link
    if not (misses := _pair_misses(cameras, links)):
        return []
    tolerance = _tolerance(cameras, links, misses)
    pairs: Verdicts = {pair: miss < tolerance for pair, miss in misses.items()}
    triples = dict(_judge_triples(cameras, {pair: link for pair, link in links.items() if pairs[pair]}, tolerance))

    # The most blamed view goes first: those that it was compared with may then be cleared.
    kept = {index for pair in links for index in pair}
    linked, advice = set(kept), None if all(pairs.values()) else _advice(cameras, links, tolerance)
    while max((blame := {i: max(_share(pairs, i, kept), _share(triples, i, kept)) for i in kept}).values()) > 0.5:
        worst = [index for index in sorted(kept) if blame[index] == max(blame.values())]
        kept.remove(worst[0])
        if advice or len(worst) > len(kept) or 2 * len(kept) <= len(linked):
            names = listed([views[index].frame.name for index in sorted(linked - kept | set(worst))])
            raise CovisError(f"the cameras do not fit the photos {names}. {advice or _CHECK_NAMES}")
    return sorted(linked - kept)


def _link(matches: Matches, camera: Camera) -> _Link | None:
    # What stands still in the frame is a watermark, or the backdrop of a turntable.
    matches, cell = matches[distance(matches[:, 0], matches[:, 1]) > 2], max(camera.width, camera.height) / _CELLS
    spread = matches[np.maximum(*(turn_in_cell(side, cell) for side in matches.swapaxes(0, 1))) < _IN_A_CELL]
    if len(spread) < _LEAST_MATCHES:
        return None
    fundamental, _ = magsac(cv2.findFundamentalMat, spread, _FREE_TOLERANCE, 0.99, 1000)
    if fundamental is None:
        return None
    support = int((epipolar_distance(fundamental, *spread.swapaxes(0, 1)) < _FREE_TOLERANCE).sum())
    if support < max(_LEAST_MATCHES, len(spread) / 4):
        return None
    return _Link(matches, spread, support - round(_BY_CHANCE * (1 - support / len(spread))))


def _misses(
    first: Camera, second: Camera, matches: Matches, inverse_depth: Values | None = None
) -> tuple[Values, Values]:
    """How far each match is from where the cameras put it, in long sides, and at what inverse depth in the first.

    By default that is the best one in front of both cameras.
    """
    geometry = PlaneParallax.between(first, second)
    if inverse_depth is None:
        inverse_depth = geometry.parallax(matches[:, 0], matches[:, 1]).clip(1e-300)
    misses = distance(geometry.warp(matches[:, 0], inverse_depth), matches[:, 1])
    return misses / max(second.width, second.height), inverse_depth


def _pair_misses(cameras: Sequence[Camera], links: Mapping[Pair, _Link]) -> dict[Pair, float]:
    """The tolerance at which each pair's cameras explain half as many matches as its own fitted geometry does."""
    return {
        (i, j): float(np.sort(_misses(cameras[i], cameras[j], link.spread)[0])[link.support // 2])
        for (i, j), link in links.items()
    }


def _tolerance(cameras: Sequence[Camera], links: Mapping[Pair, _Link], misses: Mapping[Pair, float]) -> float:
    """Two exchanged cameras that look at one subject nearly fit, with its depth inside out. If they fit far better the
    other way round, that shows how closely these cameras can fit."""
    exchanged = _pair_misses(cameras, {(j, i): link for (i, j), link in links.items()})
    better = [miss for (j, i), miss in exchanged.items() if _TIMES_USUAL * miss < misses[i, j]]
    usual = min([float(np.quantile(list(misses.values()), 0.25)), *better])
    tightest = max(_TIGHTEST, 2 * _FREE_TOLERANCE / max(cameras[0].width, cameras[0].height))
    return max(min(_TIMES_USUAL * usual, _LOOSEST), tightest)


def _judge_triples(
    cameras: Sequence[Camera], links: Mapping[Pair, _Link], tolerance: float
) -> Iterator[tuple[tuple[int, ...], bool]]:
    """Cameras in the wrong places along one line fit every pair, but put one keypoint at different depths."""
    seen: list[dict[int, tuple[Matches, np.ndarray]]] = [{} for _ in cameras]
    for (i, j), link in links.items():
        for own, other, matches in ((i, j, link.matches), (j, i, link.matches[:, ::-1])):
            misses, inverse_depth = _misses(cameras[own], cameras[other], matches)
            seen[own][other] = matches[misses < tolerance], inverse_depth[misses < tolerance]
    for own, partners in enumerate(seen):
        for j, k in combinations(partners, 2):
            (with_j, by_j), (with_k, by_k) = partners[j], partners[k]
            _, in_j, in_k = np.intersect1d(with_j[:, 0] @ [1, 1j], with_k[:, 0] @ [1, 1j], return_indices=True)
            if len(in_j) >= _LEAST_TRACKS:
                crossed = (k, with_k[in_k], by_j[in_j]), (j, with_j[in_j], by_k[in_k])
                miss = min(np.median(_misses(cameras[own], cameras[other], *rest)[0]) for other, *rest in crossed)
                apart = np.median(np.abs(np.log(by_j[in_j]) - np.log(by_k[in_k])))
                yield (own, j, k), bool(miss < tolerance or apart < _DEPTH_RATIO)


def _share(verdicts: Verdicts, index: int, kept: set[int]) -> float:
    """Of the view's verdicts among the kept views, the share that are against it."""
    own = [fits for views, fits in verdicts.items() if index in views and kept.issuperset(views)]
    return own.count(False) / max(len(own), 1)


def _advice(cameras: Sequence[Camera], links: Mapping[Pair, _Link], tolerance: float) -> str | None:
    """The usual mix-up, if any, under which nearly every pair fits, and more closely than as given."""
    readings = {"": [camera.world_to_camera for camera in cameras]}
    # A reader may have turned the axes of a matrix that was the inverse of what it took it for.
    for words, before in (("", np.eye(4)), (", with y and z negated beforehand", np.diag([1.0, -1, -1, 1]))):
        poses = list(np.linalg.inv(before @ readings[""]))
        readings[f"the poses were inverted (camera-to-world against world-to-camera){words}"] = poses
    some, misses = dict(list(links.items())[:: len(links) // _TRIED_PAIRS + 1]), {}
    for (inversion, poses), (change, axes) in product(readings.items(), _AXES.items()):
        tried = [camera.posed(block_diag(axes, 1) @ pose) for camera, pose in zip(cameras, poses, strict=True)]
        words = " and ".join(filter(None, (inversion, change)))
        misses[words] = np.quantile(list(_pair_misses(tried, some).values()), 0.8, method="higher")
    best = min(misses, key=misses.__getitem__)
    return f"They would fit if {best}" if misses[best] < tolerance <= misses[""] else None
