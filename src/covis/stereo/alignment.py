"""Precise matches all over the confirmed surfaces, for refining the cameras that gave the depth.

A keypoint is found in each photo alone, and slides as the viewpoint changes. A patch is warped by its own plane and
aligned to the other photo, freely in x and y, so its distance from the epipolar line measures the cameras' error.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Float

from covis.geometry.arrays import Mask, Plane
from covis.geometry.camera import Camera, inside, pixel_centres
from covis.geometry.epipolar import PlaneParallax
from covis.geometry.sampling import sample
from covis.geometry.view import View
from covis.matching.patches import BEST_PRECISION, Patches
from covis.matching.prepared import PreparedFrame
from covis.runtime.device import threaded_map
from covis.runtime.progress import track
from covis.stereo.builtin import BuiltinStereo
from covis.stereo.interface import DepthMap, PairMatches
from covis.stereo.multiview import estimate_depths
from covis.stereo.posed_matches import match_views

_SIDE = 11
_BLUR = 0.7  # Against aliasing, where one view is nearer or more slanted.
_PATCHES, _LEAST_PATCHES, _MOST_PATCHES = 6000, 400, 1200  # Cells in all the views, and the limits for one.
_PARTNERS = 4
_SAME_SURFACE = 0.04, 0.01  # How far, as a share of ρ, a pixel may lie off the patch's centre, and then off its plane.
_LEAST_FILL = 0.4  # The share of a patch that must lie on that surface.
_STEPS = 5
_MAX_SHIFT = 3.0
_MIN_CORRELATION = 0.85
_INDEPENDENT = 0.1  # The share of a patch's pixels whose errors count as independent.

_OFFSETS = (pixel_centres(_SIDE, _SIDE) - _SIDE / 2).reshape(-1, 2)


def find_patches(views: Sequence[View], matches: PairMatches) -> list[Patches]:
    """Each view's patches, on the built-in stereo's rough depth. None at all if no two views' matches give any."""
    prepared, cameras = [BuiltinStereo().encode(view.frame) for view in views], [view.camera for view in views]
    if not any(match_views(prepared, cameras, matches)):
        return []
    return align_patches(prepared, cameras, estimate_depths(prepared, cameras, matches, rough=True))


def align_patches(
    views: Sequence[PreparedFrame], cameras: Sequence[Camera], depths: Sequence[DepthMap]
) -> list[Patches]:
    """For each view, its best patch in each cell of a grid, found in the views that share most of its surfaces."""
    greys = [cv2.GaussianBlur(view.texture.grey, (0, 0), _BLUR) for view in views]
    cells = np.clip(_PATCHES / len(views), _LEAST_PATCHES, _MOST_PATCHES)

    def align_view(index: int) -> Patches:
        seen_by, rho = depths[index].seen_by, 1 / depths[index].depth
        pixels = _best_in_cells(greys[index], np.isfinite(rho), cells)
        pixels, planes, weights = _on_planes(pixels, rho)
        columns, rows = pixels.astype(int).T
        seen = {other: np.flatnonzero(mask[rows, columns]) for other, mask in seen_by.items()}
        parts = [(np.empty(0, int), np.empty(0, int), np.empty((0, 2)), np.empty((0, 2, 2)))]
        for other in sorted(seen, key=lambda other: -len(seen[other]))[:_PARTNERS]:
            if len(point := seen[other]):
                geometry = PlaneParallax.between(cameras[index], cameras[other])
                kept, *found = _align(
                    greys[index],
                    greys[other],
                    views[other].mask,
                    geometry,
                    pixels[point],
                    planes[point],
                    weights[point],
                )
                parts.append((point[kept], np.full(kept.sum(), other), found[0][kept], found[1][kept]))
        return Patches(
            pixels.astype(float), 1 / planes[:, 0].astype(float), *map(np.concatenate, zip(*parts, strict=True))
        )

    return list(track(threaded_map(align_view, range(len(views))), "Aligning patches", len(views)))


def _best_in_cells(grey: Plane, known: Mask, cells: float) -> Float[np.ndarray, "n 2"]:
    """The most corner-like pixel of each cell, among those that lie well within a known surface."""
    within = np.zeros(known.shape, np.uint8)
    middle = np.s_[_SIDE // 2 : -(_SIDE // 2), _SIDE // 2 : -(_SIDE // 2)]
    within[middle] = cv2.erode(known.view(np.uint8), np.ones((5, 5), np.uint8))[middle]
    side = max(round(np.sqrt(max(known.sum(), known.size / 4) / cells)), _SIDE // 2)
    rows, columns = (length // side for length in grey.shape)
    merit = (cv2.cornerMinEigenVal(grey, 5) * within)[: rows * side, : columns * side]
    merit = merit.reshape(rows, side, columns, side).swapaxes(1, 2).reshape(rows, columns, side * side)
    row, column = np.nonzero(merit.max(-1) > 0)
    down, across = np.divmod(merit.argmax(-1)[row, column], side)
    return np.column_stack([column * side + across + 0.5, row * side + down + 0.5]).astype(np.float32)


def _on_planes(
    pixels: Float[np.ndarray, "n 2"], rho: Plane
) -> tuple[Float[np.ndarray, "m 2"], Float[np.ndarray, "m 3"], Float[np.ndarray, "m k"]]:
    """The patches that lie mostly on one plane, its ρ and slopes, and 1 for each pixel that lies on it."""
    columns, rows = np.moveaxis((pixels[:, None] + _OFFSETS).astype(int), -1, 0)
    terms, values = np.column_stack([np.ones(len(_OFFSETS), np.float32), _OFFSETS]), np.nan_to_num(rho[rows, columns])
    expected = centres = values[:, len(_OFFSETS) // 2, None]
    for tolerance in _SAME_SURFACE:
        weights = (np.abs(values - expected) < tolerance * centres).astype(np.float32)
        weighted = weights[:, None] * terms.T
        planes = np.linalg.solve(weighted @ terms + 1e-4 * np.eye(3, dtype=np.float32), weighted @ values[..., None])[
            ..., 0
        ]
        expected = planes @ terms.T
    kept = weights.mean(1) > _LEAST_FILL
    return pixels[kept], planes[kept], weights[kept]


def _align(
    grey: Plane,
    other: Plane,
    content: Mask,
    geometry: PlaneParallax,
    pixels: Float[np.ndarray, "n 2"],
    planes: Float[np.ndarray, "n 3"],
    weights: Float[np.ndarray, "n k"],
) -> tuple[np.ndarray, Float[np.ndarray, "n 2"], Float[np.ndarray, "n 2 2"]]:
    """Inverse-compositional Lucas-Kanade on normalised patches: which converged, where, and how precisely."""
    window = pixels[:, None] + _OFFSETS
    own, contrast = _normalised(sample(grey, window), weights)
    steps = np.eye(2, dtype=np.float32)
    changes = (sample(grey, window + step) - sample(grey, window - step) for step in steps)
    slopes = np.stack([_centred(change, weights) / (2 * contrast) for change in changes], axis=1)
    slopes -= (slopes @ own[..., None]) * own[:, None]  # A shift that only changes the contrast cannot be seen.
    stiffness = slopes @ slopes.swapaxes(1, 2) + 1e-4 * steps
    solver = np.linalg.inv(stiffness) @ slopes

    landed = geometry.warp(window, planes[:, :1] + planes[:, 1:] @ _OFFSETS.T)
    centres = landed[:, len(_OFFSETS) // 2]
    stretch = (np.linalg.pinv(_OFFSETS) @ (landed - centres[:, None])).swapaxes(1, 2)
    shifts = np.zeros_like(pixels)
    for _ in range(_STEPS):
        moved = landed + (stretch @ shifts[..., None]).swapaxes(1, 2)
        errors = _normalised(sample(other, moved), weights)[0] - own
        shifts -= (solver @ errors[..., None])[..., 0]

    squares = (errors**2).sum(1)
    kept = (1 - squares / 2 > _MIN_CORRELATION) & (np.linalg.norm(shifts, axis=1) < _MAX_SHIFT)
    kept &= (inside(moved, *other.shape) & sample(content, moved)).all(1)
    variance = (squares / (_INDEPENDENT * weights.sum(1)))[:, None, None]
    covariance = stretch @ (variance * np.linalg.inv(stiffness.astype(float))) @ stretch.swapaxes(1, 2)
    covariance = np.where(kept[:, None, None], covariance, 0) + BEST_PRECISION**2 * np.eye(2)
    return kept, centres + (stretch @ shifts[..., None])[..., 0], np.linalg.inv(np.linalg.cholesky(covariance))


def _centred(patches: Float[np.ndarray, "n k"], weights: Float[np.ndarray, "n k"]) -> Float[np.ndarray, "n k"]:
    return (patches - np.average(patches, axis=1, weights=weights, keepdims=True)) * weights


def _normalised(
    patches: Float[np.ndarray, "n k"], weights: Float[np.ndarray, "n k"]
) -> tuple[Float[np.ndarray, "n k"], Float[np.ndarray, "n 1"]]:
    """With zero mean and unit length, and the length that they had."""
    patches = _centred(patches, weights)
    lengths = np.linalg.norm(patches, axis=1, keepdims=True) + 1e-6
    return patches / lengths, lengths
