"""When two views disagree, their error cannot say whose fault it is. Agreement with any third view clears a pixel."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Bool, Float

from covis.consistency.results import ErrorMap
from covis.geometry.camera import Camera
from covis.geometry.epipolar import PlaneParallax, epipolar_distance
from covis.matching.keypoints import Matches

_SURE, _LIKELY = 0.6, 0.3  # Errors at which a region is blamed, and to which it then grows.
_SPECK, _FRINGE = 9, 13  # In pixels. Error maps blur a region's corners away, so the fringe is wide.
_FAR_OFF, _LEAST_MATCHES = 8.0, 20
_SLIGHT, _TIMES_USUAL = 0.4, 2.5
_LONELY, _MOSTLY = 1.5, 0.6


@dataclass(frozen=True)
class Testimony:
    """What one other view says about a view."""

    errors: ErrorMap | None
    """None if the two do not match at all."""
    slip: float
    """The median distance of their keypoint matches from where the cameras allow them, in pixels; NaN if unknown."""


def slip_between(matches: Matches, cameras: Sequence[Camera]) -> float:
    """Error maps bear with a pixel or two of deformation, which training does not."""
    geometry = PlaneParallax.between(*cameras)
    distances = epipolar_distance(geometry.fundamental, matches[:, 0], matches[:, 1])
    near = distances[distances < _FAR_OFF]
    return float(np.median(near)) if len(near) >= _LEAST_MATCHES and geometry.epipole.any() else np.nan


def blamed_pixels(testimonies: Sequence[Testimony]) -> Bool[np.ndarray, "height width"] | None:
    """The regions that every view which sees them disagrees with, if there are two or more. None if no view matches."""
    maps = [testimony.errors for testimony in testimonies if testimony.errors]
    if not maps:
        return None
    witnesses = np.sum([found.overlap for found in maps], axis=0)
    least = np.min([np.where(found.overlap, found.error, 1) for found in maps], axis=0)
    sure = cv2.erode(((least > _SURE) & (witnesses > 1)).view(np.uint8), _disc(_SPECK)).view(bool)
    labels = cv2.connectedComponents(((least > _LIKELY) & (witnesses > 0)).view(np.uint8))[1]
    grown = cv2.morphologyEx(np.isin(labels, labels[sure]).view(np.uint8), cv2.MORPH_CLOSE, _disc(2 * _FRINGE + 1))
    return cv2.dilate(grown, _disc(_FRINGE)).view(bool)


def outlier_views(
    testimonies: Sequence[Sequence[Testimony]], blamed: Sequence[np.ndarray | None], gaps: Float[np.ndarray, " views"]
) -> list[int]:
    """Views that are mostly blamed, that slip against even their best partner, or that match no view though they have
    one as near as is usual (`gaps`). Only a minority can be outliers."""
    slips = np.array([min((t.slip for t in found if np.isfinite(t.slip)), default=np.nan) for found in testimonies])
    usual = np.nanmedian(slips) if np.isfinite(slips).any() else np.inf
    odd = slips > max(_SLIGHT, _TIMES_USUAL * usual)
    near = gaps <= _LONELY * np.median(gaps)
    odd |= [near[index] if mask is None else mask.mean() > _MOSTLY for index, mask in enumerate(blamed)]
    return np.flatnonzero(odd).tolist() if 2 * odd.sum() < len(odd) else []


def _disc(size: int) -> np.ndarray:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (size, size))
