"""Depth maps for views with known cameras: PatchMatch from the sparse points, coarse to fine, then a cross-check."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np

from covis.geometry.arrays import Mask, Plane
from covis.geometry.camera import Camera, inside, pixel_centres
from covis.geometry.epipolar import PlaneParallax
from covis.geometry.sampling import distance, sample
from covis.matching.prepared import PreparedFrame
from covis.runtime.device import threaded_map
from covis.runtime.errors import CovisError
from covis.runtime.progress import track
from covis.stereo.filling import drop_specks
from covis.stereo.interface import DepthMap, PairMatches
from covis.stereo.patchmatch import Estimate, Search, Source, Trial, improve
from covis.stereo.planes import Planes, creases, despeckled, resized, tangent_to, through_points
from covis.stereo.plans import Plan, plan_view
from covis.stereo.posed_matches import match_views, nearest_views, triangulate
from covis.stereo.sweep import SweepSettings, sweep


@dataclass(frozen=True)
class Stage:
    """The search at one size."""

    reduction: int
    photometric: int
    geometric: int
    """The number of passes that look at the images alone, and then of those that also ask the views to agree."""
    trials: tuple[Trial, ...]
    sweeps_within: float = 0
    """A view whose depths span fewer pixels of parallax starts from a semi-global sweep, which finds the thin and the
    plain things that a local search misses."""
    brief: bool = False
    """Whether that sweep keeps to the sparse points' depths, two neighbours and four paths, in a third of the time."""


_LOCAL = Trial.LEFT, Trial.RIGHT, Trial.UP, Trial.DOWN, Trial.AVERAGE, Trial.NUDGE, Trial.TILT
_STAGES = (
    Stage(4, 4, 2, (Trial.GUESS, *_LOCAL, Trial.SHIFT, Trial.ANY_DEPTH, Trial.ANY_PLANE)),
    Stage(2, 1, 1, (Trial.GUESS, *_LOCAL, Trial.SHIFT, Trial.ANY_DEPTH), sweeps_within=np.inf),
    Stage(1, 1, 1, (Trial.GUESS, *_LOCAL), sweeps_within=200, brief=True),
)
_LONG_SIDE = 512
_SWEEP = SweepSettings(paths=8, step_penalty=0.4, jump_penalty=4.0, colour_weight=0.3)
_MIN_PLANES, _MAX_PLANES = 32, 240
_BRIEF_RANGE = 0.85, 1.1
_MANY_VIEWS = 12  # With more, a splat starts from fewer points in each than half the size gives.
_WITNESSES = 23
_MAX_MISMATCH = 0.6
_ROUND_TRIP = 1.5  # Pixels.
_CREASE = 0.03  # Of ρ. Along a greater jump, windows straddle two surfaces.
_AROUND, _BLANK = 5, (0.25 / 255) ** 2  # A burnt-out sky varies less than this, and matches at any depth.
_CLEARANCE = 0.02  # Of the long side. Nearer to a surface, the coarsest windows take its depth for what lies behind.
_SPECK, _COARSE_SPECK = 100, 60  # Pixels with texture. A smaller or plainer region may agree by chance.


@dataclass(frozen=True)
class Level:
    """All the views at one size. Only those with a plan are searched."""

    views: Sequence[PreparedFrame]
    cameras: Sequence[Camera]
    plans: Mapping[int, Plan]

    def reduced(self, reduction: int) -> "Level":
        views = [view.reduced(max(*view.shape, _LONG_SIDE) / _LONG_SIDE * reduction) for view in self.views]
        cameras = [camera.resized(*view.shape[::-1]) for camera, view in zip(self.cameras, views, strict=True)]
        return Level(views, cameras, self.plans)

    def each[Result](self, work: Callable[[int], Result]) -> dict[int, Result]:
        return dict(zip(self.plans, threaded_map(work, self.plans), strict=True))

    def geometry(self, index: int, other: int) -> PlaneParallax:
        return PlaneParallax.between(self.cameras[index], self.cameras[other])

    def search(self, index: int) -> Search:
        plan = self.plans[index]
        return Search(plan.low, plan.high, 1 / (plan.speed * self.cameras[index].fx))


def estimate_depths(
    views: Sequence[PreparedFrame],
    cameras: Sequence[Camera],
    candidates: PairMatches | None = None,
    *,
    rough: bool = False,
) -> list[DepthMap]:
    """Search each view against its best neighbours, and keep the depths that another view's map confirms.

    A `rough` search stops at half the size: it is quicker, and forgives cameras that are a pixel or two off.
    """
    matches = match_views(views, cameras, candidates)
    if not any(matches):
        raise CovisError(
            "no two images share enough matches that agree with their cameras: check that the cameras belong to these "
            "images, that the views overlap, and that the camera moved between them"
        )
    full = Level(views, cameras, {i: plan_view(views, cameras, matches, i) for i, found in enumerate(matches) if found})
    estimates: dict[int, Estimate] = {}
    results = []
    for stage in track(_STAGES[:-1] if rough or len(views) > _MANY_VIEWS else _STAGES, "Searching for depth"):
        level = full.reduced(stage.reduction)
        estimates = _run_stage(stage, level, level.each(partial(_inherit, full, level, estimates)))
        results.append((level, {i: replace(found, planes=despeckled(found.planes)) for i, found in estimates.items()}))

    def check_view(index: int) -> DepthMap:
        shape, keypoints = views[index].shape, triangulate(cameras, index, matches[index])
        if index not in estimates:
            unseen = dict.fromkeys(nearest_views(cameras, index, _WITNESSES), np.zeros(shape, bool))
            return DepthMap(np.full(shape, np.nan, np.float32), unseen, keypoints)
        depth, seen_by = _confirmed(*results[-1], index, shape, _SPECK)
        if rough:
            return DepthMap(depth, seen_by, keypoints)
        # Grass and foliage look alike from far apart only when blurred.
        coarse, coarsely_seen = _confirmed(*results[0], index, shape, _COARSE_SPECK)
        gaps = cv2.distanceTransform(np.isnan(depth).view(np.uint8), cv2.DIST_L2, 3)
        taken = (gaps > _CLEARANCE * max(shape)) & views[index].mask
        depth = np.where(taken, coarse, depth)
        seen_by = {other: seen | (coarsely_seen[other] & taken) for other, seen in seen_by.items()}
        return DepthMap(depth, seen_by, keypoints)

    return list(track(threaded_map(check_view, range(len(views))), "Checking depth", len(views)))


def _confirmed(
    level: Level, estimates: Mapping[int, Estimate], index: int, shape: tuple[int, int], speck: int
) -> tuple[Plane, dict[int, Mask]]:
    """A view's confirmed depth, and which views confirm it, enlarged to `shape`."""
    seen_by = {
        other: cv2.resize(seen.view(np.uint8), shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT).view(bool)
        for other, seen in _cross_check(level, estimates, index, speck).items()
    }
    depth = 1 / resized(estimates[index].planes, shape)[0]
    return np.where(np.any(list(seen_by.values()), axis=0), depth, np.nan), seen_by


def _inherit(full: Level, level: Level, coarser: Mapping[int, Estimate], index: int) -> Planes:
    """The planes of the stage before, or at first those of the sparse points."""
    shape, plan = level.views[index].shape, level.plans[index]
    if coarser:
        return resized(coarser[index].planes, shape)
    return through_points(plan.pixels * np.divide(shape, full.views[index].shape)[::-1], plan.inverse_depths, shape)


def _run_stage(stage: Stage, level: Level, inherited: Mapping[int, Planes]) -> dict[int, Estimate]:
    """Each pass reads only the results of the one before, so the order of the views and threads does not matter."""

    def run_pass(before: Mapping[int, Estimate], turn: int, index: int) -> Estimate:
        sources = [
            Source(level.views[other].texture, level.geometry(index, other), gains, before[other].planes[0])
            for other, gains in level.plans[index].neighbours.items()
        ]
        view, search, geometric = level.views[index], level.search(index), turn >= stage.photometric
        return improve(view, sources, search, before[index], inherited[index], stage.trials, turn, geometric)

    def start(index: int) -> Estimate:
        sweeps = level.search(index).parallax < stage.sweeps_within
        return Estimate.untried(_swept(level, index, stage.brief) if sweeps else inherited[index])

    estimates = level.each(start)
    for turn in range(stage.photometric + stage.geometric):
        estimates = level.each(partial(run_pass, estimates, turn))
    return estimates


def _swept(level: Level, index: int, brief: bool) -> Planes:
    search, plan, settings = level.search(index), level.plans[index], _SWEEP
    others = [(level.views[other].texture, level.geometry(index, other)) for other in plan.neighbours]
    if brief:
        low, high = np.quantile(plan.inverse_depths, [0.002, 0.998]) * _BRIEF_RANGE
        search, others, settings = replace(search, low=low, high=high), others[:2], replace(_SWEEP, paths=4)
    count = int(np.clip(search.parallax, _MIN_PLANES, _MAX_PLANES))
    step = (search.high - search.low) / count
    return tangent_to(sweep(level.views[index].texture, others, search.low, step, count, settings)[0])


def _cross_check(level: Level, estimates: Mapping[int, Estimate], index: int, speck: int) -> dict[int, Mask]:
    """For each nearby view, the well-matched pixels that come back to themselves by way of its depth."""
    view, estimate = level.views[index], estimates[index]
    rho: Plane = estimate.planes[0]
    grid = pixel_centres(*view.shape)
    seen_by = dict.fromkeys(nearest_views(level.cameras, index, _WITNESSES), np.zeros(view.shape, bool))
    for other in seen_by.keys() & estimates.keys():
        forward, witness = level.geometry(index, other), level.views[other]
        there = forward.warp(grid, rho)
        back = level.geometry(other, index).warp(there, sample(estimates[other].planes[0], there, nearest=True))
        seen = inside(there, *witness.shape) & sample(witness.mask, there) & (distance(back, grid) < _ROUND_TRIP)
        # With no parallax, any depth would make the round trip.
        seen_by[other] = seen & (distance(there, forward.warp(grid, 0.8 * rho)) > 0.5)
    sound = (
        view.mask & (cv2.blur(estimate.costs[1], (3, 3)) < _MAX_MISMATCH) & (creases(estimate.planes) < _CREASE * rho)
    )
    sound &= cv2.blur(view.texture.variance, (_AROUND, _AROUND)) >= _BLANK
    confirmed = drop_specks(sound & np.any(list(seen_by.values()), axis=0), speck, view.texture.strength)
    return {other: seen & confirmed for other, seen in seen_by.items()}
