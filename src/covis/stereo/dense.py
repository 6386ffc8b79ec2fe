"""From two-view geometry to a dense warp, with occlusion decided by geometry alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np
from jaxtyping import Float, Float32

from covis.geometry.arrays import Mask, Plane
from covis.geometry.camera import inside, pixel_centres
from covis.geometry.epipolar import PlaneParallax
from covis.geometry.sampling import distance, sample
from covis.matching.keypoints import Matches, typical_values
from covis.matching.prepared import PreparedFrame
from covis.matching.texture import Texture
from covis.runtime.lanes import WIDTH
from covis.stereo.filling import drop_specks, smooth
from covis.stereo.interface import Warp
from covis.stereo.sweep import SweepSettings, sweep

Positions = Float32[np.ndarray, "height width 2"]
Span = Float[np.ndarray, "2"]

_SWEEP = SweepSettings(paths=4, step_penalty=0.3, jump_penalty=3.0, colour_weight=0.3)
_SEARCH = 0.2  # How far beyond the sparse matches the survey looks, as a share of the image's long side.
_MAX_PLANES = 160
_MAX_COST = 0.35
_ROUND_TRIP = 1.5
_SPECK, _COARSE_SPECK = 100, 30
_REACH = 8
_DARK = np.float32(0.01)  # Keeps the ratio of two black pixels near 1.
_SOLID, _FRINGE = 40, np.ones((5, 5), np.uint8)


@dataclass(frozen=True)
class Direction:
    """From one view towards another."""

    own: PreparedFrame
    other: PreparedFrame
    geometry: PlaneParallax
    matches: Matches

    @cached_property
    def parallax(self) -> np.ndarray:
        return self.geometry.parallax(self.matches[:, 0], self.matches[:, 1])

    @cached_property
    def pixel(self) -> float:
        """The change of ρ that moves the faster parts of the view by one pixel. Zero if the camera only turned."""
        places = np.concatenate(
            [pixel_centres(*self.own.shape)[4::8, 4::8][self.own.mask[4::8, 4::8]], self.matches[:, 0]]
        )
        speed = float(np.quantile(self.geometry.speed(places, np.full(len(places), np.median(self.parallax))), 0.9))
        return 1 / speed if speed else 0.0

    @cached_property
    def evened(self) -> Texture:
        """The other view's texture, with its colours under this one's exposure and white balance."""
        own, other = (
            sample(view.texture.colours, self.matches[None, :, side])[0] + _DARK
            for side, view in enumerate((self.own, self.other))
        )
        return replace(self.other.texture, colours=self.other.texture.colours * np.median(own / other, axis=0))

    def between(self, own: PreparedFrame, other: PreparedFrame) -> "Direction":
        """For resized copies of the two views."""
        scales = np.divide([own.shape, other.shape], [self.own.shape, self.other.shape])[:, ::-1]
        return Direction(own, other, self.geometry.scaled(*scales), self.matches * scales)

    def land(self, parallax: Plane) -> Positions:
        return self.geometry.warp(pixel_centres(*self.own.shape), parallax)


@dataclass(frozen=True)
class Partial:
    """ρ, where it was matched."""

    parallax: Plane
    matched: Mask
    confidence: Plane


@dataclass(frozen=True)
class Survey:
    """What a wide sweep of small images says about one geometry."""

    directions: tuple[Direction, Direction]
    spans: list[Span]
    """The range of ρ in each direction. Sparse matches alone miss near, plain objects."""
    agreement: float

    def reduced(self, factor: float) -> "Survey":
        there, back = self.directions
        first, second = there.own.reduced(factor), back.own.reduced(factor)
        return replace(self, directions=(there.between(first, second), back.between(second, first)))


def survey(directions: tuple[Direction, Direction]) -> Survey:
    spans = [np.quantile(typical_values(d.matches[:, 0], d.parallax, 3), [0.005, 0.995]) for d in directions]
    wide = [_grown(span, _SEARCH * max(d.own.shape) * d.pixel) for d, span in zip(directions, spans, strict=True)]
    coarse = [d.between(d.own.coarse, d.other.coarse) for d in directions]
    swept = _sweep_both(coarse, wide, _COARSE_SPECK)
    for direction, span, found in zip(directions, spans, swept, strict=True):
        if found.matched.any():
            low, high = np.quantile(found.parallax[found.matched], [0.002, 0.998])
            span[:] = min(low, span[0]), max(high, span[1])
        span[:] = _grown(span, 0.1 * (span[1] - span[0]) + 3 * direction.pixel)
    shares = [d.own.share_of_texture(found.confidence) for d, found in zip(coarse, swept, strict=True)]
    return Survey(directions, spans, sum(shares) / 2)


def dense_warps(surveyed: Survey) -> tuple[Warp, Warp]:
    return complete_warps(surveyed.directions, _sweep_both(surveyed.directions, surveyed.spans, _SPECK))


def enlarged(warp: Warp, small: Direction, full: Direction) -> Warp:
    """A warp that was found between reduced views, in the pixels of the full ones."""
    if small.own is full.own:
        return warp

    def grown(values: np.ndarray, method: int = cv2.INTER_NEAREST_EXACT) -> np.ndarray:
        return cv2.resize(values, full.own.shape[::-1], interpolation=method)

    parallax = small.geometry.parallax(pixel_centres(*small.own.shape), warp.positions).astype(np.float32)
    there = full.land(grown(parallax, cv2.INTER_LINEAR))
    valid, occluded = full.own.mask & inside(there, *full.other.shape), grown(warp.occluded.view(np.uint8)).view(bool)
    assert warp.epipole is not None
    epipole = warp.epipole * np.append(np.divide(full.own.shape, small.own.shape)[::-1], 1)
    return Warp(there, valid, occluded, grown(warp.confidence) * valid, epipole)


def chance_evidence(surveyed: Survey) -> float:
    """The share of texture that matches with the second view upside down. Smooth textures match a good deal."""
    forward, backward = surveyed.directions
    image, mask = (np.ascontiguousarray(array[::-1, ::-1]) for array in (forward.other.image, forward.other.mask))
    decoy = PreparedFrame(image, mask, Texture.of(image), None)
    directions = replace(forward, other=decoy), replace(backward, own=decoy)
    swept = _sweep_both(directions, surveyed.spans, _SPECK)
    return min(
        direction.own.share_of_texture(found.matched) for direction, found in zip(directions, swept, strict=True)
    )


def complete_warps(directions: tuple[Direction, Direction], swept: Sequence[Partial]) -> tuple[Warp, Warp]:
    completed = [_completed(direction, found) for direction, found in zip(directions, swept, strict=True)]
    positions = [direction.land(parallax) for direction, parallax in zip(directions, completed, strict=True)]
    warps = []
    for own, other in ((0, 1), (1, 0)):
        direction, there = directions[own], positions[own]
        occluded = _behind_surface(direction, swept[own], there, positions[other], swept[other].matched)
        occluded |= _behind_outline(direction, completed[own], there, swept[other].matched)
        occluded &= ~swept[own].matched
        # Around a solid occlusion, features straddle both surfaces.
        occluded |= cv2.dilate(drop_specks(occluded, _SOLID).view(np.uint8), _FRINGE).view(bool)
        valid = direction.own.mask & inside(there, *direction.other.shape)
        warps.append(Warp(there, valid, occluded, swept[own].confidence, directions[other].geometry.epipole))
    return warps[0], warps[1]


def _grown(span: Span, margin: float) -> Span:
    return span + np.array([-margin, margin])


def _sweep_both(directions: Sequence[Direction], spans: Sequence[Span], speck: int) -> list[Partial]:
    results = []
    for direction, (low, high) in zip(directions, spans, strict=True):
        wanted = (high - low) / direction.pixel if direction.pixel else 1
        most = np.clip(0.4 * max(direction.own.shape), 48, _MAX_PLANES)
        planes = WIDTH * int(np.ceil(np.clip(wanted, 1, most) / WIDTH))
        others = [(direction.evened, direction.geometry)]
        results.append(sweep(direction.own.texture, others, low, (high - low) / planes, planes, _SWEEP))
    landed = [direction.land(parallax) for direction, (parallax, _) in zip(directions, results, strict=True)]
    swept = []
    for direction, (parallax, cost), there, back in zip(directions, results, landed, landed[::-1], strict=True):
        matched = _returns(there, back) & (cost < _MAX_COST) & direction.own.mask
        matched = drop_specks(
            matched & inside(there, *direction.other.shape) & sample(direction.other.mask, there), speck
        )
        swept.append(Partial(parallax, matched, matched * (1 - cost).clip(max=1)))
    return swept


def _returns(there: Positions, back: Positions) -> Mask:
    return distance(sample(back, there, nearest=True), pixel_centres(*there.shape[:2])) < _ROUND_TRIP


def _completed(direction: Direction, found: Partial) -> Plane:
    """Unmatched pixels continue the surfaces around them: the sweep's best guess would hide their error."""
    weights = found.matched * (direction.own.texture.strength + np.float32(0.01))
    return np.where(found.matched, found.parallax, smooth(found.parallax, weights, direction.own.image, _REACH))


def _behind_surface(
    direction: Direction, found: Partial, there: Positions, back: Positions, matched_there: Mask
) -> Mask:
    """The pixel lands on a surface that is matched to some other pixel.

    Foreign content fails to match in both views, so it does not. One false match inside it could mislead a fill that
    follows the image's edges, so a fill that ignores them has to agree.
    """
    blind = direction.land(smooth(found.parallax, found.matched, None, _REACH))
    agrees = sample(matched_there, blind) | ~inside(blind, *direction.other.shape)
    return sample(matched_there, there) & ~_returns(there, back) & agrees


def _behind_outline(direction: Direction, parallax: Plane, there: Positions, matched_there: Mask) -> Mask:
    """Content cannot land on the background: it lies at least as far along its epipolar line as the outline.

    If a matched surface is seen there or just beyond, the pixel is on a face that the other view sees edge-on or not
    at all.
    """
    stray = direction.own.mask & ~sample(direction.other.mask, there)
    if stray.any():
        reach = max(direction.other.shape) // 3
        offsets = direction.pixel * np.array(sorted(range(-reach, reach + 1, 2), key=abs), np.float32)
        body = cv2.erode(direction.other.mask.view(np.uint8), _FRINGE).view(bool)
        matched_there = cv2.dilate(matched_there.view(np.uint8), _FRINGE, iterations=4).view(bool)
        hidden = []
        for part in np.array_split(np.argwhere(stray), stray.sum() // 4096 + 1):
            places = direction.geometry.warp(part[:, None, ::-1] + np.float32(0.5), parallax[*part.T, None] + offsets)
            hits = sample(body, places)
            hidden.append((hits & sample(matched_there, places))[np.arange(len(part)), hits.argmax(1)])
        stray[stray] = np.concatenate(hidden)
    return stray
