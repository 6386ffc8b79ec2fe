"""From frames to views with cameras: the user's own, or recovered ones. Both are checked against the photos."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from covis.data.lenses import pinhole_view
from covis.geometry.view import View
from covis.matching.links import MATCHING_SIDE, link_photos
from covis.runtime.errors import CovisError, listed
from covis.sfm.checking import misplaced_views
from covis.sfm.recovery import ADVICE, recover_poses
from covis.stereo.builtin import BuiltinStereo
from covis.stereo.interface import DepthMap, PairMatches, Stereo, posed_depths
from covis.stereo.posed_matches import candidate_matches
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
    matches: PairMatches | None = None
    """The same for candidate matches."""


def place(source: SplatFrames, size: int, stereo: Stereo, checkpoint: Checkpoint) -> Placed:
    frames, split = source.frames, len(source.frames) - source.tests
    if source.cameras:
        views = list(map(View, frames, source.cameras))
        return _checked(views[:split], views[split:])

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
    training, test = (
        [View(replace(v.frame, name=source.saved_name(v.frame)), v.camera) for v in part] for part in (training, test)
    )
    return Placed(training, test, unplaced, depths)


def _checked(training: list[View], test: list[View]) -> Placed:
    """Without the views whose given cameras do not fit their photos."""
    prepared = [BuiltinStereo().encode(view.frame) for view in training]
    matches = candidate_matches(prepared, [view.camera for view in training])
    wrong = misplaced_views(training, [frame.sift for frame in prepared], matches)
    if names := [training[index].frame.name for index in wrong]:
        logging.getLogger("covis").warning(f"The cameras of {listed(names)} do not fit their photos: left out.")
    kept = {old: new for new, old in enumerate(index for index in range(len(training)) if index not in wrong)}
    matches = {(kept[i], kept[j]): found for (i, j), found in matches.items() if i in kept and j in kept}
    return Placed([training[index] for index in kept], test, names, matches=matches)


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
