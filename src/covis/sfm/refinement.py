"""Refining recovered cameras against the photos themselves, through patches that dense stereo aligns.

The keypoints stay in the adjustment. They hold the photos that have few patches, and carry the test photos, whose
pixels the stereo never sees, into the refined frame.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Float

from covis.data.lenses import pinhole_view
from covis.geometry.camera import Camera
from covis.geometry.capture import unit
from covis.geometry.frame import Frame
from covis.geometry.view import View
from covis.matching.keypoints import Matches, Pair
from covis.matching.patches import BEST_PRECISION, Patches
from covis.sfm.bundle import Adjusted, adjust
from covis.sfm.cameras import Cameras, misfit
from covis.sfm.placements import Lens, pinhole_matches, placements_of
from covis.sfm.tracks import Tracks

FindPatches = Callable[[Sequence[View], Mapping[Pair, Matches]], Sequence[Patches]]
"""From posed views and their matches to each view's patches, or to none at all if stereo finds no depth."""
Whitening = Float[np.ndarray, "observations 2 2"]

_LEAST_PHOTOS = 3  # Two leave the focal length open however precise their matches are.
_MOST_PHOTOS = 8  # Among more, the keypoints' noise averages out, and the stereo costs more than all the rest.
_SETTLED = 0.3  # Degrees of doubt. Below it, refining gains little, and would double the time for easy photos.
_LEAST_PATCHES = 100
_CLEARLY_CLOSER = 0.87  # Of the patches' distance from their epipolar lines. A smaller gain only fits the lens's flaws.
_ROUNDS, _FAR = 2, 1.0  # Cameras that turned by more degrees than this give better depth, and are worth another round.
_KEYPOINT_WEIGHT = 0.5  # They slide with the viewpoint, which their residuals do not show.
_STEPS = 15


def refined(
    model: Adjusted, frames: Sequence[Frame], matches: Mapping[Pair, Matches], find: FindPatches, training: int
) -> Adjusted | None:
    """Better poses and lenses, or None if the photos do not clearly prefer any.

    Args:
        model: The cameras, as adjusted to the keypoints.
        frames: All the photos, placed or not.
        matches: Candidates, in the frames' pixels.
        find: The dense stereo.
        training: How many of the photos, from the first, may be looked at.
    """
    photos = np.flatnonzero(model.cameras.placed[:training]).tolist()
    if not _LEAST_PHOTOS <= len(photos) <= _MOST_PHOTOS:
        return None
    if model.rotation_doubts()[np.ix_(photos, photos)].max() < _SETTLED:
        return None
    cameras, keypoints, best = model.cameras, model.tracks, None
    keypoint_whitening = np.tile(np.eye(2) * _KEYPOINT_WEIGHT / model.noise, (len(keypoints.point), 1, 1))
    for _ in range(_ROUNDS):
        if not (found := _patch_tracks(cameras, photos, frames, matches, find)):
            break
        patches, whitening = found[0], np.concatenate([keypoint_whitening, found[1]])
        trial = adjust(cameras, keypoints.joined(patches), _STEPS, whitening=whitening)
        trial = adjust(trial.cameras.unbent(), trial.tracks, _STEPS, whitening=whitening)
        if not _distance(trial.cameras, patches) < _CLEARLY_CLOSER * _distance(cameras, patches):
            break
        keypoints = trial.tracks.only(np.arange(len(whitening)) < len(keypoint_whitening))
        turn, best = cameras.disagreement(trial.cameras).max(), replace(trial, tracks=keypoints, noise=model.noise)
        if turn < _FAR:
            break
        cameras = replace(trial.cameras, leeway=cameras.leeway)
    return best


def _patch_tracks(
    cameras: Cameras, photos: list[int], frames: Sequence[Frame], matches: Mapping[Pair, Matches], find: FindPatches
) -> tuple[Tracks, Whitening] | None:
    """The patches as tracks in the photos' own pixels, if there are enough."""
    placements = placements_of(cameras)
    views = [pinhole_view(frames[photo], placements[photo].entry()) for photo in photos]
    parts: list[tuple[np.ndarray, ...]] = []
    points = 0
    for own, patches in enumerate(find(views, pinhole_matches(matches, placements, photos, views))):
        camera, count = views[own].camera, len(patches.pixels)
        sights = camera.unproject(patches.pixels, patches.depths) - camera.position
        places = np.tile(camera.position, (count, 1)), unit(sights), 1 / np.linalg.norm(sights, axis=1)
        # A patch defines its point, so it is exact in its own view.
        seen = points + np.arange(count), np.full(count, own), patches.pixels
        parts.append((*places, *seen, np.tile(np.eye(2) / BEST_PRECISION, (count, 1, 1))))
        none = (place[:0] for place in places)
        parts.append((*none, points + patches.point, patches.view, patches.positions, patches.whitening))
        points += count
    if not parts:
        return None
    origins, directions, nearness, point, view, pixels, whitening = map(np.concatenate, zip(*parts, strict=True))
    for own, photo in enumerate(photos):
        pixels[view == own] = _as_photographed(pixels[view == own], views[own].camera, placements[photo].lens)
    order = np.argsort(point, kind="stable")
    tracks = Tracks(origins, directions, nearness, point[order], order, np.take(photos, view[order]), pixels[order])
    tracks = tracks.only(np.ones(len(order), bool))
    return (tracks, whitening[tracks.keypoint]) if len(tracks.nearness) >= _LEAST_PATCHES else None


def _as_photographed(pixels: Float[np.ndarray, "n 2"], pinhole: Camera, lens: Lens) -> Float[np.ndarray, "n 2"]:
    rays = (pixels - [pinhole.cx, pinhole.cy]) / [pinhole.fx, pinhole.fy]
    return lens.distortion(rays) * lens.focal + lens.centre


def _distance(cameras: Cameras, tracks: Tracks) -> float:
    """The median distance, in pixels, of a track's later observations from the epipolar lines of its first."""
    first = (np.cumsum(tracks.lengths) - tracks.lengths)[tracks.point]
    later = first != np.arange(len(first))
    rays, positions = cameras.rays(tracks.photo, tracks.pixels), cameras.positions[tracks.photo]
    angles = misfit(rays[first[later]], rays[later], positions[later] - positions[first[later]])[0]
    return float(np.median(np.abs(angles) * cameras.focals[tracks.photo[later]]))
