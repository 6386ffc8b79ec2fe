"""From frames to views with cameras: the user's own, or recovered ones. Both are checked against the photos."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np
import torch

from covis.data.lenses import pinhole_view
from covis.geometry.arrays import Plane
from covis.geometry.view import View
from covis.matching.keypoints import among
from covis.matching.matchers import MATCHING_SIDE
from covis.runtime.errors import CovisError, listed
from covis.sfm.checking import misplaced_views
from covis.sfm.placements import pinhole_matches
from covis.sfm.recovery import ADVICE, Recovery, recover_poses
from covis.sfm.refinement import refined
from covis.stereo.alignment import find_patches
from covis.stereo.builtin import BuiltinStereo
from covis.stereo.interface import DepthMap, PairMatches, Stereo, posed_depths
from covis.stereo.posed_matches import candidate_matches
from covis.workflows.checkpoint import Checkpoint
from covis.workflows.command import say
from covis.workflows.matchers import strong_matcher
from covis.workflows.splat_frames import SplatFrames

# A camera that is wrong by a degree or two leaves little depth that another view agrees with. So does a right one that
# is far from the rest, so a photo's share of confirmed texture is also held against the others'.
_ENOUGH_CONFIRMED, _OF_TYPICAL, _LEAST_CONFIRMED = 0.1, 0.15, 0.005
_NEAR = 0.015  # To a match, in long sides.


@dataclass(frozen=True)
class Placed:
    training: list[View]
    test: list[View]
    unplaced: dict[str, str]
    """The reason for each photo that was left out."""
    depths: list[DepthMap] | None = None
    """Of the training views, if checking the cameras needed them."""
    matches: PairMatches | None = None
    """Candidate matches between the training views."""


def place(source: SplatFrames, size: int, stereo: Stereo, device: torch.device, checkpoint: Checkpoint) -> Placed:
    """Views within `size`, with the cameras that they came with, or that the checkpoint holds, or else new ones."""
    if source.cameras:
        views, split = list(map(View, source.frames, source.cameras)), len(source.frames) - source.tests
        return _checked(views[:split], views[split:])
    recovery = checkpoint.recovery or recover(source, stereo, device)
    kept, depths = confirmed(source, recovery, size, stereo)
    checkpoint.keep_recovery(recovery)
    return replace(recovered_views(source, kept, size), depths=depths)


def recover(source: SplatFrames, stereo: Stereo, device: torch.device) -> Recovery:
    def depths(views: Sequence[View], matches: PairMatches) -> list[Plane]:
        return [found.depth for found in posed_depths(stereo, views, matches)]

    frames = [frame.within(MATCHING_SIDE) for frame in source.frames]
    sizes = np.array([(frame.width, frame.height) for frame in frames])
    tracks = {pair: found * sizes[list(pair)] for pair, found in source.tracks.items()}
    refine = partial(refined, find=find_patches, training=len(frames) - source.tests)
    return recover_poses(frames, partial(strong_matcher, stereo, device), tracks, depths, refine)


def confirmed(source: SplatFrames, recovery: Recovery, size: int, stereo: Stereo) -> tuple[Recovery, list[DepthMap]]:
    """Without the training photos whose depth no other confirms; and the depth of the rest, within `size`."""
    training, views, matches = _training(source, recovery, size)
    depths = posed_depths(stereo, views, matches)
    shares = _unconfirmed(views, depths, matches)
    if not shares:
        return recovery, depths
    reasons = {training[place]: f"dense stereo confirms only {share:.1%} of it" for place, share in shares.items()}
    placements = {index: placement for index, placement in recovery.placements.items() if index not in reasons}
    recovery = replace(recovery, placements=placements, left_out=recovery.left_out | reasons)
    return recovery, posed_depths(stereo, *_training(source, recovery, size)[1:])


def recovered_views(source: SplatFrames, recovery: Recovery, size: int) -> Placed:
    """Pinhole views within `size`. The user is told what was left out."""
    training, views, matches = _training(source, recovery, size)
    test = [_pinhole(source, recovery, index, size) for index in recovery.placements if index not in training]
    if recovery.subject:
        say(["The subject moves before a still background, as on a turntable, so the background is masked."])
    missing = [index for index in range(len(source.frames)) if index not in recovery.placements]
    unplaced = {source.frames[index].name: recovery.left_out.get(index, "no camera was found") for index in missing}
    for reason in dict.fromkeys(unplaced.values()):
        say([f"Left out {', '.join(name for name, own in unplaced.items() if own == reason)}: {reason}."])
    return Placed(views, test, unplaced, matches=matches)


def _training(source: SplatFrames, recovery: Recovery, size: int) -> tuple[list[int], list[View], PairMatches | None]:
    """The placed training photos: their indices, their views, and the matches in those views' pixels."""
    split = len(source.frames) - source.tests
    indices = [index for index in recovery.placements if index < split]
    if len(indices) < 2:
        raise CovisError(f"the cameras cannot be trusted: no two of the {split} photos agree in detail. {ADVICE}")
    views = [_pinhole(source, recovery, index, size) for index in indices]
    if recovery.matches is None:
        return indices, views, None
    return indices, views, pinhole_matches(recovery.matches, recovery.placements, indices, views)


def _pinhole(source: SplatFrames, recovery: Recovery, index: int, size: int) -> View:
    frame = source.frames[index].within(size)
    if recovery.subject:
        subject = frame.with_maps(recovery.subject[index], None)
        frame = replace(frame, keep=subject.content & frame.content)
    return pinhole_view(replace(frame, name=source.saved_name(frame)), recovery.placements[index].entry())


def _checked(training: list[View], test: list[View]) -> Placed:
    """Without the views whose given cameras do not fit their photos."""
    prepared = [BuiltinStereo().encode(view.frame) for view in training]
    matches = candidate_matches(prepared, [view.camera for view in training])
    wrong = misplaced_views(training, [frame.sift for frame in prepared], matches)
    if names := [training[index].frame.name for index in wrong]:
        say([f"The cameras of {listed(names)} do not fit their photos: left out."])
    kept = [index for index in range(len(training)) if index not in wrong]
    unplaced = dict.fromkeys(names, "its camera does not fit")
    return Placed([training[index] for index in kept], test, unplaced, matches=among(matches, kept))


def _unconfirmed(views: Sequence[View], depths: Sequence[DepthMap], matches: PairMatches | None) -> dict[int, float]:
    """The views in which too little of the texture round the matches has a depth, and their shares. The rest of a
    photo may show what no other does."""
    shares = []
    for index, (view, found) in enumerate(zip(views, depths, strict=True)):
        near = np.full(found.depth.shape, matches is None, np.uint8)
        own = [both[:, pair.index(index)] for pair, both in (matches or {}).items() if index in pair]
        for pixel in np.concatenate([np.empty((0, 2)), *own]).astype(int).tolist():
            cv2.circle(near, pixel, round(_NEAR * max(near.shape)), 1, -1)
        prepared = BuiltinStereo().encode(view.frame)
        confirmed, possible = (prepared.share_of_texture(near * part) for part in (np.isfinite(found.depth), 1))
        shares.append(confirmed / max(possible, 1e-9))
    least = np.clip(_OF_TYPICAL * np.median(shares), _LEAST_CONFIRMED, _ENOUGH_CONFIRMED)
    return {index: share for index, share in enumerate(shares) if share < least}
