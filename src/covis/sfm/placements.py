"""What camera recovery finds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from covis.formats.cameras.entry import CameraEntry
from covis.geometry.arrays import Points, Vector
from covis.geometry.camera import Camera
from covis.geometry.capture import unit
from covis.geometry.distortion import Distortion
from covis.geometry.view import View
from covis.matching.keypoints import Matches, Pair, among
from covis.sfm.cameras import Cameras, straightened

_DISTANCE = 4.0


@dataclass(frozen=True)
class Lens:
    """A lens with square pixels and one coefficient of radial distortion, as COLMAP's SIMPLE_RADIAL."""

    width: int
    height: int
    focal: float
    bend: float = 0.0
    shift_x: float = 0.0
    """Of the principal point from the centre, in pixels."""
    shift_y: float = 0.0

    @property
    def centre(self) -> Float[np.ndarray, "2"]:
        return np.array([self.width / 2 + self.shift_x, self.height / 2 + self.shift_y])

    @property
    def distortion(self) -> Distortion:
        return Distortion(radial=(self.bend,))

    def straightened(self, pixels: Float[np.ndarray, "n 2"]) -> Float[np.ndarray, "n 2"]:
        """Where the pixels' rays cross the plane at depth 1."""
        return straightened(pixels, self.focal, self.bend, self.centre)


@dataclass(frozen=True)
class Placement:
    lens: Lens
    world_to_camera: Float[np.ndarray, "4 4"]

    @property
    def camera(self) -> Camera:
        """Without the distortion."""
        lens, (x, y) = self.lens, self.lens.centre
        return Camera(lens.width, lens.height, lens.focal, lens.focal, x, y, self.world_to_camera)

    def entry(self) -> CameraEntry:
        return CameraEntry(None, self.camera, self.lens.distortion)


Placements = dict[int, Placement]
"""By the index of each placed photo."""


def placements_of(cameras: Cameras) -> Placements:
    # A lens that was held straight has a distortion of about 1e-12.
    lenses = np.column_stack([cameras.focals, cameras.bends.round(6), cameras.centres - cameras.sizes / 2]).tolist()
    sizes = cameras.sizes.astype(int).tolist()
    return {
        photo: Placement(Lens(*sizes[photo], *lenses[photo]), _pose(cameras.rotations[photo], cameras.positions[photo]))
        for photo in np.flatnonzero(cameras.placed).tolist()
    }


def pinhole_matches(
    matches: Mapping[Pair, Matches], placements: Placements, photos: Sequence[int], views: Sequence[View]
) -> dict[Pair, Matches]:
    """The matches between `photos`, numbered by their place there, in the pixels of their undistorted `views`."""

    def moved(pixels: Float[np.ndarray, "n 2"], place: int) -> Float[np.ndarray, "n 2"]:
        camera, lens = views[place].camera, placements[photos[place]].lens
        return lens.straightened(pixels) * [camera.fx, camera.fy] + [camera.cx, camera.cy]

    pairs = among(matches, photos).items()
    return {(i, j): np.stack([moved(m[:, 0], i), moved(m[:, 1], j)], axis=1) for (i, j), m in pairs}


def upright(placements: Placements, points: Points) -> Placements:
    """With y down, the origin amid the cameras, and `points` about four units from the first."""
    rotations = np.array([placement.camera.rotation for placement in placements.values()])
    positions = np.array([placement.camera.position for placement in placements.values()])
    # People hold a camera level more surely than they hold it upright, so its right-hand axis tells more.
    rights, down = rotations[:, 0], rotations[:, 1].mean(0)
    down = np.linalg.solve(rights.T @ rights / len(rights) + 0.02 * np.eye(3), down) + 1e-9 * rotations[0, 1]
    forward = np.cross(rights[0], down)
    axes = unit(np.array([np.cross(down, forward), down, forward]))
    scale = _DISTANCE / np.median(np.linalg.norm(points - positions[0], axis=1))
    poses = map(_pose, rotations @ axes.T, scale * (positions - positions.mean(0)) @ axes.T)
    return {photo: Placement(old.lens, pose) for (photo, old), pose in zip(placements.items(), poses, strict=True)}


def _pose(rotation: Float[np.ndarray, "3 3"], position: Vector) -> Float[np.ndarray, "4 4"]:
    return np.vstack([np.column_stack([rotation, -rotation @ position]), [0, 0, 0, 1]])
