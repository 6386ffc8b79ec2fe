"""Alignment by a stereo's rigid warp. Features are warped, never images, and the warp carries no gradient."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch

from covis.consistency.aligners.interface import Aligned, Alignment, Encoded
from covis.consistency.features.interface import Features
from covis.consistency.filters import read_at, resize
from covis.consistency.motion import MOTION_QUANTILE
from covis.consistency.observation import Observation
from covis.geometry.camera import dehomogenise, homogenise, pixel_centres
from covis.geometry.sampling import distance, sample
from covis.matching.two_view import MIN_MATCHES, magsac
from covis.stereo.interface import Match, Stereo, Warp
from covis.stereo.known_depth import match_known

_COARSEST = 8  # Token maps are compared at least every this many pixels.
_SURE = 0.7  # The confidence of the pixels that parallax is read from.
_SPARSE = np.s_[::4, ::4]
_PARALLAX_SAMPLES = 1000
_PARALLAX_QUANTILE = 0.9  # A near object before a far wall shows depth, though it covers little.


@dataclass(frozen=True)
class RigidAligner[Encoding]:
    stereo: Stereo[Encoding]

    def encode(self, observation: Observation, features: Features) -> Encoded[Encoding]:
        tokens = None if features.tokens is None else features.tokens.detach().cpu().numpy()
        return Encoded(observation, features, self.stereo.encode(observation.frame, tokens))

    def align(self, first: Encoded[Encoding], second: Encoded[Encoding]) -> Alignment:
        match = self._match(first, second)
        directions = zip(match.warps or (), (first, second), (second, first), strict=False)
        aligned = tuple(_warped(*direction) for direction in directions)
        if not match.warps:
            return Alignment(match.status, match.motion, aligned)
        return Alignment(match.status, match.motion, aligned, _parallax(match.warps[0]), _displacement(match.warps))

    def _match(self, first: Encoded[Encoding], second: Encoded[Encoding]) -> Match:
        a, b = first.observation, second.observation
        if a.camera is None or b.camera is None:
            return self.stereo.match(first.geometry, second.geometry)
        if a.frame.depth is None or b.frame.depth is None:
            return self.stereo.match(first.geometry, second.geometry, (a.camera, b.camera))
        return match_known((a.camera, a.frame.depth, a.frame.content), (b.camera, b.frame.depth, b.frame.content))


def _displacement(warps: Sequence[Warp]) -> float | None:
    moves = np.concatenate(
        [distance(w.positions[_SPARSE], pixel_centres(*w.valid.shape)[_SPARSE])[w.covisible[_SPARSE]] for w in warps]
    )
    return float(np.quantile(moves, MOTION_QUANTILE)) if moves.size else None


def _parallax(warp: Warp) -> float | None:
    """How far the matched pixels lie from the best homography, which explains any pan, zoom or flat picture."""
    sure = warp.confidence > _SURE
    matches = np.stack([pixel_centres(*sure.shape)[sure], warp.positions[sure]], axis=1)
    matches = matches[:: len(matches) // _PARALLAX_SAMPLES + 1]
    homography = magsac(cv2.findHomography, matches, 1.0)[0] if len(matches) >= MIN_MATCHES else None
    if homography is None:
        return None
    misses = distance(dehomogenise(homogenise(matches[:, 0]) @ homography.T), matches[:, 1])
    return float(np.quantile(misses, _PARALLAX_QUANTILE))


def _warped(warp: Warp, own: Encoded, other: Encoded) -> Aligned:
    # Landing on the other frame's background is an error. Landing on something that the user masked is not.
    keep, frame = other.observation.frame.keep, other.observation.frame
    mask = warp.covisible if keep is None else warp.covisible & sample(keep, warp.positions)
    device = own.features.maps[0].device
    grid = torch.from_numpy(warp.positions * np.array([1 / frame.width, 1 / frame.height], np.float32)).to(device)
    here, there = [], []
    for mine, theirs in zip(own.features.maps, other.features.maps, strict=True):
        size = tuple(max(have, side // _COARSEST) for have, side in zip(mine.shape[1:], mask.shape, strict=True))
        places = resize(grid.movedim(-1, 0), size).movedim(0, -1)
        here.append(resize(mine, size))
        there.append(read_at(theirs, places))
    overlap = float(mask.sum() / max(own.observation.frame.content.sum(), 1))
    return Aligned(tuple(here), tuple(there), torch.from_numpy(mask).to(device), overlap, warp.epipole, grid)
