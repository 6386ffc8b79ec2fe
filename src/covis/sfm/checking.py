"""Whether given cameras fit their photos. Files get shuffled, and every tool has its own axes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product

import cv2
import numpy as np
from jaxtyping import Bool, Float
from scipy.linalg import block_diag

from covis.geometry.camera import Camera
from covis.geometry.epipolar import PlaneParallax, epipolar_distance
from covis.geometry.sampling import distance
from covis.geometry.view import View
from covis.matching.keypoints import Keypoints, Matches, mutual_matches, turn_in_cell
from covis.matching.two_view import magsac
from covis.runtime.errors import CovisError, listed

Pair = tuple[int, int]
Verdicts = dict[tuple[int, ...], bool]
"""For pairs or triples of views: whether their cameras fit."""

_TOLERANCE = 0.0125  # In long sides: about 0.8°. Phone tracking and unmodelled distortion stay within it.
_FREE_TOLERANCE = 1.5  # In pixels, for a geometry that is fitted to the matches themselves.
_CELLS, _IN_A_CELL = 25, 2  # Matches are thinned on this grid, so that a patterned rug cannot outvote the rest.
_LEAST_MATCHES = 30  # False matches reach about 20 on some rigid geometry by chance.
_EXPLAINED = 0.5  # Right cameras explain about as many matches as the fitted geometry does.
_LEAST_TRACKS = 12
_DEPTH_RATIO = 0.2  # As a logarithm. Keypoints that two pairs triangulate agree far better than this.
_SEARCHED = 24  # How many more views are tried for one that fits none of its supposed neighbours.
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
    """How many of `spread` one rigid geometry explains."""


def misplaced_views(
    views: Sequence[View], keypoints: Sequence[Keypoints], matches: Mapping[Pair, Matches]
) -> list[int]:
    """The views whose cameras the photos contradict. Refuses if the others cannot be told to be right.

    `matches` are candidates between the views that the cameras say are near. A view that matches no other passes.
    """
    cameras = [view.camera for view in views]
    links = {pair: link for pair, found in matches.items() if (link := _link(found, cameras[pair[0]]))}
    pairs = _judge_pairs(cameras, links)
    lonely = set(range(len(views))) - {index for pair, fits in pairs.items() if fits for index in pair}
    for i, j in combinations(range(len(views)), 2):
        untried = {i, j} & lonely and (i, j) not in matches and j - i <= _SEARCHED // 2
        if untried and (link := _link(mutual_matches(keypoints[i], keypoints[j], ratio=0.85), cameras[i])):
            links[i, j] = link
    pairs = _judge_pairs(cameras, links)
    triples = dict(_judge_triples(cameras, {pair: link for pair, link in links.items() if pairs[pair]}))

    kept = set(range(len(views)))
    while max((blame := {i: max(_share(pairs, i, kept), _share(triples, i, kept)) for i in kept}).values()) > 0.5:
        worst = [index for index in sorted(kept) if blame[index] == max(blame.values())]
        kept.remove(worst[0])
        if len(worst) > len(kept) or 2 * len(kept) <= len(views):
            suspects = sorted(set(range(len(views))) - kept | set(worst))
            names = listed([views[index].frame.name for index in suspects])
            raise CovisError(f"the cameras do not fit the photos {names}. {_advice(cameras, links)}")
    return sorted(set(range(len(views))) - kept)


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
    return _Link(matches, spread, support) if support >= max(_LEAST_MATCHES, len(spread) / 4) else None


def _explained(
    first: Camera, second: Camera, matches: Matches
) -> tuple[Bool[np.ndarray, " n"], Float[np.ndarray, " n"]]:
    """Which matches a point in front of both cameras explains, and its inverse depth in the first."""
    geometry = PlaneParallax.between(first, second)
    inverse_depth = geometry.parallax(matches[:, 0], matches[:, 1]).clip(0)
    misses = distance(geometry.warp(matches[:, 0], inverse_depth), matches[:, 1])
    return misses < _TOLERANCE * max(second.width, second.height), inverse_depth


def _judge_pairs(cameras: Sequence[Camera], links: Mapping[Pair, _Link]) -> Verdicts:
    return {
        (i, j): bool(_explained(cameras[i], cameras[j], link.spread)[0].sum() >= _EXPLAINED * link.support)
        for (i, j), link in links.items()
    }


def _judge_triples(cameras: Sequence[Camera], links: Mapping[Pair, _Link]) -> Iterator[tuple[tuple[int, ...], bool]]:
    """Cameras in the wrong places along one line fit every pair, but put one keypoint at different depths."""
    seen: list[dict[int, tuple[Matches, np.ndarray]]] = [{} for _ in cameras]
    for (i, j), link in links.items():
        for own, other, matches in ((i, j, link.matches), (j, i, link.matches[:, ::-1])):
            fits, inverse_depth = _explained(cameras[own], cameras[other], matches)
            seen[own][other] = matches[fits], inverse_depth[fits] + 1e-300
    for own, partners in enumerate(seen):
        for j, k in combinations(partners, 2):
            places = (partners[other][0][:, 0] @ [1, 1j] for other in (j, k))
            _, in_j, in_k = np.intersect1d(*places, return_indices=True)
            if len(in_j) >= _LEAST_TRACKS:
                depths = partners[j][1][in_j], partners[k][1][in_k]
                misses = []
                for other, rows, depth in ((k, in_k, depths[0]), (j, in_j, depths[1])):
                    matches, camera = partners[other][0][rows], cameras[other]
                    there = PlaneParallax.between(cameras[own], camera).warp(matches[:, 0], depth)
                    misses.append(np.median(distance(there, matches[:, 1])) / max(camera.width, camera.height))
                apart = np.median(np.abs(np.log(depths[0]) - np.log(depths[1])))
                yield (own, j, k), bool(min(misses) < _TOLERANCE or apart < _DEPTH_RATIO)


def _share(verdicts: Verdicts, index: int, kept: set[int]) -> float:
    """Of the view's verdicts among the kept views, the share that are against it."""
    own = [fits for views, fits in verdicts.items() if index in views and kept.issuperset(views)]
    return own.count(False) / max(len(own), 1)


def _advice(cameras: Sequence[Camera], links: Mapping[Pair, _Link]) -> str:
    """The usual mix-up, if any, under which nearly every pair fits."""

    def fit(cameras: Sequence[Camera]) -> bool:
        return bool(np.mean(list(_judge_pairs(cameras, links).values())) > 0.9)

    readings = {"": [camera.world_to_camera for camera in cameras]}
    # A reader may have turned the axes of a matrix that was the inverse of what it took it for.
    for words, before in (("", np.eye(4)), (", with y and z negated beforehand", np.diag([1.0, -1, -1, 1]))):
        poses = list(np.linalg.inv(before @ readings[""]))
        readings[f"the poses were inverted (camera-to-world against world-to-camera){words}"] = poses
    for (inversion, poses), (change, axes) in product(readings.items(), _AXES.items()) if not fit(cameras) else ():
        if fit([camera.posed(block_diag(axes, 1) @ pose) for camera, pose in zip(cameras, poses, strict=True)]):
            return f"They would fit if {' and '.join(filter(None, (inversion, change)))}"
    return "Check that each camera has the right photo's name, or give the photos alone to have cameras recovered"
