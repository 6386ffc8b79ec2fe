"""The coloured sparse points that other trainers start from."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from covis.formats.cameras.colmap import SparsePoints
from covis.geometry.epipolar import PlaneParallax, epipolar_distance
from covis.geometry.frame import to_bytes
from covis.geometry.view import View
from covis.matching.keypoints import Matches, Pair
from covis.matching.links import CHANCE, TOLERANCE, Link
from covis.matching.matchers import MATCHING_SIDE
from covis.sfm.bundle import residuals
from covis.sfm.cameras import Cameras
from covis.sfm.tracks import Correspondences, triangulate

_LEAST_PARALLAX = np.radians(1)
_CELL = 2.0  # Pixels: so small that no match is thinned out.


def sparse_points(views: Sequence[View], matches: Mapping[Pair, Matches]) -> SparsePoints | None:
    """Triangulate the candidate matches that fit these cameras, which must have square pixels. None if too few do."""
    tolerance = (
        TOLERANCE * max(max(view.camera.width, view.camera.height, MATCHING_SIDE) for view in views) / MATCHING_SIDE
    )
    links = {}
    for (i, j), found in matches.items():
        fundamental = PlaneParallax.between(views[i].camera, views[j].camera).fundamental
        fits = epipolar_distance(fundamental, found[:, 0], found[:, 1]) < tolerance
        if fits.sum() >= max(CHANCE, len(found) / 4):  # A false link has a few that fit by luck.
            links[i, j] = Link(found[fits], _CELL)
    if not any(link.is_credible for link in links.values()):
        return None
    table, cameras = Correspondences.of(links), _cameras_of(views)
    tracks = triangulate(table, cameras, table.misfits(cameras) < tolerance, 2 * tolerance)
    once = np.zeros(len(tracks.point), bool)
    once[np.unique(tracks.point * len(views) + tracks.photo, return_index=True)[1]] = True
    tracks = tracks.only(once & (tracks.parallax(cameras)[tracks.point] > _LEAST_PARALLAX))
    colours = np.zeros((len(tracks.nearness), 3))
    for photo, view in enumerate(views):
        seen = tracks.photo == photo
        x, y = tracks.pixels[seen].astype(int).clip(0, [view.frame.width - 1, view.frame.height - 1]).T
        colours[tracks.point[seen]] += to_bytes(view.frame.image)[y, x]
    errors = np.bincount(tracks.point, np.linalg.norm(residuals(cameras, tracks), axis=1)) / tracks.lengths
    colours = (colours / tracks.lengths[:, None]).round().astype(np.uint8)
    return SparsePoints(tracks.xyz, colours, errors, tracks.point, tracks.photo, tracks.pixels)


def _cameras_of(views: Sequence[View]) -> Cameras:
    own, given = Cameras.unplaced([view.frame for view in views]).separated(), [view.camera for view in views]
    sides = own.sizes.max(1, keepdims=True)
    focals, shifts = (
        np.array([[c.fx] for c in given]) / sides,
        (np.array([(c.cx, c.cy) for c in given]) - own.sizes / 2) / sides,
    )
    return replace(
        own,
        lenses=np.hstack([np.log(focals), np.zeros_like(focals), shifts]),
        rotations=np.array([camera.rotation for camera in given]),
        positions=np.array([camera.position for camera in given]),
        placed=~own.placed,
    )
