"""A second look at a pair, with the slant and the scale of its main plane undone."""

import cv2
import numpy as np
from jaxtyping import Float

from covis.geometry.camera import dehomogenise, homogenise, inside, pixel_centres
from covis.geometry.frame import Frame, as_frame
from covis.geometry.sampling import sample
from covis.matching.links import Link
from covis.matching.two_view import magsac

Homography = Float[np.ndarray, "3 3"]
_LEAST_ON_PLANE = 10
_LEAST_CHANGE = 1.2  # Matchers cope with less stretch than this, or a turn of as many radians less one, unaided.
_MOST_STRETCH = 6.0


def main_plane(link: Link) -> Homography | None:
    """From the first photo to the second, if the link has a plane that is seen differently enough in them."""
    matches = link.thinned(2)
    if len(matches) < _LEAST_ON_PLANE:
        return None
    plane, inliers = magsac(cv2.findHomography, matches, link.cell / 3)
    if plane is None or inliers.sum() < _LEAST_ON_PLANE:
        return None
    on_plane = matches[inliers[:, 0] > 0]
    plane = plane * np.sign(plane[2] @ homogenise(np.median(on_plane[:, 0], axis=0)))
    slope = local_slope(plane, np.median(on_plane[:, 0], axis=0))
    stretches = np.linalg.svd(slope, compute_uv=False)
    if np.linalg.det(slope) <= 0 or max(stretches[0], 1 / stretches[1]) > _MOST_STRETCH:
        return None
    return plane if np.linalg.norm(slope - np.eye(2), 2) > _LEAST_CHANGE - 1 else None


def local_slope(plane: Homography, pixel: Float[np.ndarray, "2"]) -> Float[np.ndarray, "2 2"]:
    mapped = plane @ homogenise(pixel)
    return (plane[:2, :2] - np.outer(mapped[:2] / mapped[2], plane[2, :2])) / mapped[2]


def seen_as(frame: Frame, other: Frame, plane: Homography) -> Frame:
    """`frame`, warped to look like `other`. `plane` takes the pixels of `other` to those of `frame`."""
    positions = dehomogenise(homogenise(pixel_centres(other.height, other.width)) @ plane.T)
    valid = inside(positions, frame.height, frame.width) & sample(frame.content, positions)
    image = frame.array()
    warped = np.where(
        inside(positions, frame.height, frame.width)[..., None], sample(image, positions), image.mean((0, 1))
    )
    valid = cv2.erode(valid.view(np.uint8), np.ones((5, 5), np.uint8)).view(bool)
    return Frame(frame.name, as_frame(frame.name, warped).pixels, keep=valid)
