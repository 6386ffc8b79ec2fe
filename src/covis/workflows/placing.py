"""From a footage to views with pinhole cameras: the user's own, or recovered and then checked by dense stereo."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from covis.data.scenes import pinhole_view
from covis.geometry.view import View
from covis.matching.links import MATCHING_SIDE, link_photos
from covis.runtime.errors import CovisError, listed
from covis.sfm.recovery import ADVICE, recover_poses
from covis.stereo.builtin import BuiltinStereo
from covis.stereo.interface import DepthMap, Stereo, posed_depths
from covis.workflows.checkpoint import Checkpoint
from covis.workflows.splat_frames import SplatFrames

_LEAST_CONFIRMED = 0.1


@dataclass(frozen=True)
class Placed:
    training: list[View]
    test: list[View]
    unplaced: list[str]
    depths: list[DepthMap] | None = None
    """Of the training views, if checking the cameras needed them."""


def place(source: SplatFrames, size: int, stereo: Stereo, checkpoint: Checkpoint) -> Placed:
    frames, split = source.frames, len(source.frames) - source.tests
    if source.entries:
        views = [pinhole_view(frame.within(size), entry) for frame, entry in zip(frames, source.entries, strict=True)]
        return Placed(views[:split], views[split:], [])

    if (placements := checkpoint.placements) is None:
        small = [frame.within(MATCHING_SIDE) for frame in frames]
        placements = recover_poses(small, link_photos([BuiltinStereo().encode(frame) for frame in small]))
    found = {index: pinhole_view(frames[index].within(size), p.entry()) for index, p in placements.items()}
    training = [view for index, view in found.items() if index < split]
    test = [view for index, view in found.items() if index >= split]
    _require_enough(len(training), split)
    depths = posed_depths(stereo, training)
    if len(confirmed := _confirmed(training, depths)) < len(training):
        _require_enough(len(confirmed), len(training), share=0.75)
        training, depths = confirmed, posed_depths(stereo, confirmed)
    checkpoint.keep_placements(placements)
    names = {view.frame.name for view in training + test}
    if unplaced := [frame.name for frame in frames if frame.name not in names]:
        logging.getLogger("covis").warning(f"Could not place {listed(unplaced, len(unplaced))}: left out.")
    return Placed(list(map(_as_file, training)), list(map(_as_file, test)), unplaced, depths)


def _as_file(view: View) -> View:
    """Under a name that its picture can be saved with."""
    frame = view.frame
    fits = Path(frame.name).suffix.lower() in ({".png", ".jpg", ".jpeg"} if frame.mask is None else {".png"})
    return view if fits else View(replace(frame, name=f"{frame.name}.png"), view.camera)


def _confirmed(views: Sequence[View], depths: Sequence[DepthMap]) -> list[View]:
    """A camera that is wrong by a degree or two leaves little depth that another view agrees with."""
    shares = [
        BuiltinStereo().encode(view.frame).share_of_texture(np.isfinite(found.depth))
        for view, found in zip(views, depths, strict=True)
    ]
    return [view for view, share in zip(views, shares, strict=True) if share >= _LEAST_CONFIRMED]


def _require_enough(kept: int, count: int, share: float = 0.0) -> None:
    if kept < max(2, share * count):
        raise CovisError(f"the cameras cannot be trusted: only {kept} of {count} photos agree in detail. {ADVICE}")
