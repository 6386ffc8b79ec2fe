"""All the photos' cameras as arrays, while they are being solved for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Bool, Float, Int

from covis.geometry.camera import Camera
from covis.geometry.frame import Frame
from covis.runtime.kernels import inlined, kernel
from covis.runtime.vectors import cross, inner, scale
from covis.sfm.vectors import Triple, matrix_row, normalised, plus, put, row

USUAL_FOCAL = 0.9
"""In long sides: a phone's main camera."""
# What is known of a lens before the matches speak, as standard deviations.
_GUESSED_FOCAL, _STATED_FOCAL = 0.4, 0.12  # Of its logarithm. EXIF ignores crops and digital zoom.
_ZOOMING = 0.25  # Between photos that turn out not to share a lens.
_BEND = 0.04  # Cameras correct most of their distortion.
_SHIFT = 0.008  # Of the principal point, in long sides.
_LEAST_BEND = 1.5  # Pixels, in the corners.


@dataclass(frozen=True, eq=False)
class Cameras:
    sizes: Float[np.ndarray, "photos 2"]
    lens_of: Int[np.ndarray, " photos"]
    lenses: Float[np.ndarray, "lenses 4"]
    """The logarithm of the focal length, the radial distortion, and the principal point's shift, in long sides."""
    expected: Float[np.ndarray, "lenses 4"]
    leeway: Float[np.ndarray, "lenses 4"]
    """`expected` and `leeway` are the mean and standard deviation of the prior on `lenses`."""
    rotations: Float[np.ndarray, "photos 3 3"]
    """World to camera."""
    positions: Float[np.ndarray, "photos 3"]
    placed: Bool[np.ndarray, " photos"]

    @staticmethod
    def unplaced(frames: Sequence[Frame]) -> "Cameras":
        """Photos of one shape and stated focal length share a lens, whichever way up they are."""
        sizes = np.array([(frame.width, frame.height) for frame in frames], float)
        kinds = [(*sorted(sizes[i]), frame.focal or 0) for i, frame in enumerate(frames)]
        distinct, lens_of = np.unique(kinds, axis=0, return_inverse=True)
        stated = distinct[:, 2]
        expected = np.array([(np.log(focal or USUAL_FOCAL), 0, 0, 0) for focal in stated])
        leeway = np.array([(_STATED_FOCAL if focal else _GUESSED_FOCAL, _BEND, _SHIFT, _SHIFT) for focal in stated])
        rotations, positions = np.tile(np.eye(3), (len(frames), 1, 1)), np.zeros((len(frames), 3))
        return Cameras(sizes, lens_of, expected, expected, leeway, rotations, positions, np.zeros(len(frames), bool))

    @property
    def focals(self) -> Float[np.ndarray, " photos"]:
        """In pixels."""
        return np.exp(self.lenses[self.lens_of, 0]) * self.sizes.max(1)

    @property
    def centres(self) -> Float[np.ndarray, "photos 2"]:
        """The principal points."""
        return self.sizes / 2 + self.lenses[self.lens_of, 2:] * self.sizes.max(1, keepdims=True)

    @property
    def bends(self) -> Float[np.ndarray, " photos"]:
        return self.lenses[self.lens_of, 1]

    @property
    def optics(self) -> Float[np.ndarray, "photos 5"]:
        """For kernels: the focal length, the distortion, the principal point and the long side."""
        return np.column_stack([self.focals, self.bends, self.centres, self.sizes.max(1)])

    def zoomed(self, deviations: float) -> "Cameras":
        """With the focal lengths this many of the prior's standard deviations longer."""
        return replace(self, lenses=self.lenses + self.leeway * [deviations, 0, 0, 0])

    def separated(self) -> "Cameras":
        """With a focal length of its own for each photo."""
        lenses = self.lenses[self.lens_of]
        leeway = np.tile([_ZOOMING, _BEND / 2, _SHIFT / 2, _SHIFT / 2], (len(lenses), 1))
        return replace(
            self, lens_of=np.arange(len(lenses)), lenses=lenses, expected=lenses * [1, 0, 0, 0], leeway=leeway
        )

    def unbent(self) -> "Cameras":
        """With the lenses held straight whose distortion moves no pixel far. Undoing it would blur the photos."""
        reach = np.zeros(len(self.lenses))
        reach[self.lens_of] = np.abs(self.bends) * np.linalg.norm(self.sizes / 2, axis=1) ** 3 / self.focals**2
        held = (reach < _LEAST_BEND)[:, None] & (np.arange(4) == 1)
        return replace(self, lenses=self.lenses * ~held, leeway=np.where(held, 1e-9, self.leeway))

    def with_lenses(self, known: Sequence[Camera]) -> "Cameras":
        """Held at these intrinsics, one for each photo, with no distortion."""
        stated = np.array([((c.fx + c.fy) / 2, 0, c.cx - c.width / 2, c.cy - c.height / 2) for c in known])
        lenses, lens_of = np.unique(stated / self.sizes.max(1, keepdims=True), axis=0, return_inverse=True)
        lenses[:, 0] = np.log(lenses[:, 0])
        return replace(self, lens_of=lens_of, lenses=lenses, expected=lenses, leeway=np.full_like(lenses, 1e-9))

    def with_pose(self, photo: int, rotation: Float[np.ndarray, "3 3"], position: Float[np.ndarray, "3"]) -> "Cameras":
        rotations, positions, placed = self.rotations.copy(), self.positions.copy(), self.placed.copy()
        rotations[photo], positions[photo], placed[photo] = rotation, position, True
        return replace(self, rotations=rotations, positions=positions, placed=placed)

    def without(self, photos: Sequence[int]) -> "Cameras":
        return replace(self, placed=self.placed & ~np.isin(np.arange(len(self.placed)), photos))

    def disagreement(self, other: "Cameras") -> Float[np.ndarray, "photos photos"]:
        """In the rotation between each two photos, in degrees. Zero unless both place both."""
        worlds = self.rotations.swapaxes(1, 2) @ other.rotations
        cosines = (np.einsum("iab,jab->ij", worlds, worlds) - 1) / 2
        both = self.placed & other.placed
        return np.degrees(np.arccos(cosines.clip(-1, 1))) * np.outer(both, both)

    def straightened(self, photo: int, pixels: Float[np.ndarray, "n 2"]) -> Float[np.ndarray, "n 2"]:
        """Where the pixels' rays cross the plane at depth 1."""
        return straightened(pixels, self.focals[photo], self.bends[photo], self.centres[photo])

    def rays(self, photos: Int[np.ndarray, " n"], pixels: Float[np.ndarray, "n 2"]) -> Float[np.ndarray, "n 3"]:
        """Unit directions in the world."""
        return _rays(self.rotations, self.optics, photos, pixels)


def straightened(
    pixels: Float[np.ndarray, "n 2"], focal: float, bend: float, centre: Float[np.ndarray, "2"]
) -> Float[np.ndarray, "n 2"]:
    """Where the pixels' rays cross the plane at depth 1, without the radial distortion."""
    rays = _rays(np.eye(3)[None], np.array([[focal, bend, *centre]]), np.zeros(len(pixels), int), pixels)
    return rays[:, :2] / rays[:, 2:]


def _rays(rotations: np.ndarray, optics: np.ndarray, photos: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    rays = np.empty((len(pixels), 3))
    _fill_rays(np.ascontiguousarray(rotations), optics, photos, np.ascontiguousarray(pixels, float), rays)
    return rays


@kernel
def _fill_rays(
    rotations: np.ndarray, optics: np.ndarray, photos: np.ndarray, pixels: np.ndarray, rays: np.ndarray
) -> None:
    for n in range(len(photos)):
        c, shrink = photos[n], 1.0
        x, y = (pixels[n, 0] - optics[c, 2]) / optics[c, 0], (pixels[n, 1] - optics[c, 3]) / optics[c, 0]
        for _ in range(6):  # Fixed-point iteration undoes the distortion.
            shrink = 1 / min(max(1 + optics[c, 1] * (x * x + y * y) * shrink * shrink, 0.5), 2.0)
        across = plus(scale(x, matrix_row(rotations, c, 0)), y, matrix_row(rotations, c, 1))
        put(rays, n, normalised(plus(matrix_row(rotations, c, 2), shrink, across)))


def dot(first: Float[np.ndarray, "*batch 3"], second: Float[np.ndarray, "*batch 3"]) -> Float[np.ndarray, "*batch"]:
    return np.einsum("...i,...i->...", first, second)


def misfit(
    first: Float[np.ndarray, "*batch 3"], second: Float[np.ndarray, "*batch 3"], baseline: Float[np.ndarray, "*batch 3"]
) -> tuple[Float[np.ndarray, "*batch"], Float[np.ndarray, "*batch"]]:
    """By what angle two unit rays fail to meet in front of their cameras, and their parallax, in radians.

    `baseline` leads from the first camera to the second. The angle is signed, for least squares.
    """
    angles = np.empty((2, *second.shape[:-1]))
    parts = np.broadcast_arrays(first, second, baseline)
    first, second, baseline = (np.array(part, float, order="C").reshape(-1, 3) for part in parts)
    _fill_misfits(first, second, baseline, angles.reshape(2, -1))
    return angles[0], angles[1]


@kernel
def _fill_misfits(firsts: np.ndarray, seconds: np.ndarray, baselines: np.ndarray, angles: np.ndarray) -> None:
    for n in range(len(firsts)):
        first, second, baseline = row(firsts, n), row(seconds, n), row(baselines, n)
        angles[0, n], meet = ray_misfit(first, second, baseline)
        baseline, angles[1, n] = normalised(baseline), 0.0
        if meet:
            angles[1, n] = math.acos(max(inner(baseline, second), -1.0)) - math.acos(min(inner(baseline, first), 1.0))


@inlined
def ray_misfit(first: Triple, second: Triple, baseline: Triple) -> tuple[float, bool]:
    """The angle of `misfit`, and whether the rays draw nearer."""
    baseline = normalised(baseline)
    along_first, along_second, cosine = inner(baseline, first), inner(baseline, second), inner(first, second)
    sideways = inner(cross(baseline, first), second) / math.sqrt(max(2 - along_first**2 - along_second**2, 1e-12))
    # Rays that part, or that leave on opposite sides of the baseline, come closest to meeting at infinity.
    meet = along_second < along_first and cosine > along_first * along_second
    return sideways if meet else math.copysign(math.sqrt(max(1 - cosine, 0.0)), sideways), meet
