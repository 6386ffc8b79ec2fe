"""From photos or a video to a posed scene, for this trainer or another."""

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import covis
from covis.data.loading import load_scene
from covis.data.saving import scene_files, write_scene
from covis.formats.cameras.colmap import SparsePoints
from covis.geometry.view import View
from covis.matching.matchers import MATCHING_SIDE
from covis.options import CamerasOptions
from covis.runtime.device import choose_device
from covis.runtime.errors import CovisError
from covis.runtime.limits import MAX_IMAGE_SIDE, MAX_PLACED_PHOTOS, MIN_SIDE, require_within
from covis.runtime.output import OutputFolder
from covis.sfm.points import sparse_points
from covis.workflows.command import command, say
from covis.workflows.matchers import make_stereo
from covis.workflows.placing import confirmed, recover, recovered_views
from covis.workflows.splat_frames import read_splat_frames

FORMAT = 1


@dataclass(frozen=True)
class CamerasResult:
    views: list[View] = field(repr=False)
    """The placed photos as they were saved: without lens distortion, and with pinhole cameras."""
    points: SparsePoints = field(repr=False)
    unplaced: dict[str, str]
    """Why each of the other photos was left out."""
    seconds: float

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "version": covis.__version__,
            "placed": [view.frame.name for view in self.views],
            "unplaced": self.unplaced,
            "points": len(self.points.positions),
            "seconds": self.seconds,
        }


@command(CamerasOptions)
def recover_cameras(options: CamerasOptions) -> CamerasResult:
    o, began = options, time.perf_counter()
    require_within(o, size=(MIN_SIDE, MAX_IMAGE_SIDE))
    scene = load_scene(o.scene, images=o.images, masks=o.masks, long_side=o.size, own_cameras=False)
    say(scene.notes)
    every = o.all_views or (not scene.is_video and len(scene) <= MAX_PLACED_PHOTOS)
    source = read_splat_frames(scene, None, every, o.size)

    with OutputFolder(Path(o.out), "cameras", scene.files) as folder:
        folder.claim(["masks/", *scene_files(list(map(source.saved_name, source.frames)))], o.overwrite)
        device = choose_device(o.device)
        stereo = make_stereo(o.stereo, o.stereo_weights, device)
        recovery = recover(source, stereo, device)
        if not recovery.is_sure:
            recovery = confirmed(source, recovery, MATCHING_SIDE, stereo)[0]
        placed = recovered_views(source, recovery, o.size)
        if not (points := sparse_points(placed.training, placed.matches or {})):
            raise CovisError("the cameras cannot be trusted: too few matches fit them")
        write_scene(folder.staging, placed.training, with_images=True, points=points)
    return CamerasResult(placed.training, points, placed.unplaced, time.perf_counter() - began)
