"""Does a clip follow its cameras? Its path is recovered from the frames, and measured as CamI2V does."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import cv2
import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from covis.consistency.results import CameraErrors, CameraPaths
from covis.data.scene import Scene
from covis.geometry.camera import Camera, homogenise
from covis.geometry.capture import unit
from covis.geometry.frame import Frame
from covis.geometry.view import View
from covis.matching.key_frames import TRACKING_SIDE, linked, track_video
from covis.matching.keypoints import Matches, Pair
from covis.runtime.errors import CovisError
from covis.runtime.progress import track
from covis.sfm.recovery import recover_poses

VERSION = 1
"""It rises whenever the numbers change."""
Poses = Float[np.ndarray, "frames 4 4"]
_PLACED = 16  # Frames whose cameras are looked for. The errors between them are interpolated.
_TURN_MISS = 0.7  # Pixels: the median by which tracks may miss a turn on the spot.


def follow(scene: Scene, label: str) -> tuple[CameraErrors, CameraPaths]:
    """For a scene in which every frame has the camera that was asked for. Only its lens is used to find the path.

    Where no camera is found, it is taken to stay where it last was, so a lost clip has the errors of a frozen one.
    """
    chosen = np.unique(np.linspace(0, len(scene) - 1, _PLACED).round().astype(int)).tolist()
    cameras, views = scene.cameras, []

    def frames() -> Iterator[Frame]:
        for index, frame in enumerate(track(scene.read(long_side=TRACKING_SIDE), f"Following {label}", len(scene))):
            if index in chosen:
                views.append(_with_square_pixels(View(frame, cameras[index])))
            yield frame

    keys = [tracked for tracked in track_video(frames(), longest_stride=1) if tracked.index in chosen]
    sizes = np.array([(view.frame.width, view.frame.height) for view in views])
    found = _recover(views, {pair: matches * sizes[list(pair)] for pair, matches in linked(keys).tracks.items()})

    # The first camera that was found stands in for those before it.
    last = np.maximum.accumulate([place if place in found else min(found) for place in range(len(chosen))])
    requested = relative(np.linalg.inv([camera.world_to_camera for camera in cameras]))
    recovered = relative(np.linalg.inv([found[place] for place in last]))
    each = errors_by_frame(requested[chosen], recovered)
    errors = summed(np.array([np.interp(np.arange(len(scene)), chosen, values) for values in each]))
    paths = CameraPaths(
        frames=chosen,
        lost=[index for place, index in enumerate(chosen) if place not in found],
        requested=requested[chosen, :3, 3].tolist(),
        recovered=recovered[:, :3, 3].tolist(),
        rotation_degrees=np.degrees(each[0]).tolist(),
        standing_still=summed(errors_by_frame(requested, np.eye(4)[None])),
    )
    return errors, paths


def relative(camera_to_world: Poses) -> Poses:
    """To the first, with the translations divided by the longest."""
    poses = np.linalg.inv(camera_to_world[0]) @ camera_to_world
    longest = np.linalg.norm(poses[:, :3, 3], axis=1).max()
    moves = longest > 1e-6 * max(np.abs(camera_to_world[:, :3, 3]).max(), 1e-3)  # Not the rounding of a stored pan.
    poses[:, :3, 3] *= 1 / longest if moves else 0
    return poses


def errors_by_frame(first: Poses, second: Poses) -> Float[np.ndarray, "3 frames"]:
    """The angle in radians, the distance, and the Frobenius norm of the difference."""
    angles = Rotation.from_matrix(first[:, :3, :3].swapaxes(1, 2) @ second[:, :3, :3]).magnitude()
    difference = (first - second)[:, :3]
    return np.array([angles, np.linalg.norm(difference[..., 3], axis=1), np.linalg.norm(difference, axis=(1, 2))])


def summed(errors: Float[np.ndarray, "3 frames"]) -> CameraErrors:
    return CameraErrors(float(np.degrees(errors[0].mean())), *errors.sum(1).tolist())


def _with_square_pixels(view: View) -> View:
    """Generators stretch their frames to a size of their own."""
    size = view.frame.width, max(round(view.frame.height * view.camera.fx / view.camera.fy), 1)
    frame = replace(view.frame, keep=None, depth=None).resized(*size)
    if view.frame.keep is not None:
        frame = frame.with_maps(cv2.resize(view.frame.keep.astype(np.uint8), size, interpolation=cv2.INTER_NEAREST))
    return View(frame, view.camera.resized(*size))


def _recover(views: Sequence[View], tracks: Mapping[Pair, Matches]) -> dict[int, Float[np.ndarray, "4 4"]]:
    """World-to-camera matrices, by the places of those views that get one."""
    frames = [
        replace(v.frame, focal=(v.camera.fx + v.camera.fy) / 2 / max(v.frame.width, v.frame.height)) for v in views
    ]
    try:
        placements = recover_poses(frames, tracks=tracks, lenses=[view.camera for view in views]).placements
    except CovisError:  # It refuses a camera that stands still or only turns, as well as frames that do not fit.
        return _turns([view.camera for view in views], tracks)
    return {place: placement.world_to_camera for place, placement in placements.items()}


def _turns(cameras: Sequence[Camera], tracks: Mapping[Pair, Matches]) -> dict[int, Float[np.ndarray, "4 4"]]:
    """From the first view on, for as long as turning on the spot explains the tracks."""
    poses = {0: np.eye(4)}
    for j in range(1, len(cameras)):
        if (j - 1, j) not in tracks:
            break
        before, after = (
            unit(homogenise(pixels) @ np.linalg.inv(camera.intrinsics).T)
            for pixels, camera in zip(tracks[j - 1, j].swapaxes(0, 1), cameras[j - 1 : j + 1], strict=True)
        )
        misses = np.zeros(len(before))
        for _ in range(5):
            turn = Rotation.align_vectors(after, before, 1 / (1 + (misses / _TURN_MISS) ** 2))[0]
            misses = cameras[j].fx * np.linalg.norm(turn.apply(before) - after, axis=1)
        if np.median(misses) > _TURN_MISS:
            break
        poses[j] = poses[j - 1].copy()
        poses[j][:3, :3] = turn.as_matrix() @ poses[j - 1][:3, :3]
    return poses
