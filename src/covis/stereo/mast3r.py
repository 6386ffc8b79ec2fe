"""MASt3R as a stereo: its reciprocal matches are checked against rigid geometry, and painted into dense maps."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from jaxtyping import Float

from covis.geometry.arrays import Mask, Plane
from covis.geometry.camera import Camera, pixel_centres
from covis.geometry.epipolar import PlaneParallax
from covis.geometry.frame import Frame
from covis.matching.keypoints import Matches
from covis.matching.prepared import PreparedFrame
from covis.matching.two_view import motion_of
from covis.networks.mast3r import Encoding, Mast3r, PointMap
from covis.networks.transformer import PATCH
from covis.runtime.errors import CovisError
from covis.runtime.progress import track
from covis.stereo.builtin import BuiltinStereo
from covis.stereo.dense import Direction, Partial, complete_warps
from covis.stereo.interface import DepthMap, Match, PairMatches
from covis.stereo.pairs import hypotheses, settled_match
from covis.stereo.posed_matches import fit_to_cameras, match_views, nearby_pairs, triangulate
from covis.stereo.reciprocal import two_way_matches

_LONG_SIDE, _STEP, _BORDER = 512, 8, 3


@dataclass(frozen=True)
class Mast3rView:
    picture: PreparedFrame
    encoding: Encoding

    @property
    def scale(self) -> Float[np.ndarray, "2"]:
        """From the network's pixels to the frame's, in x and y."""
        return np.divide(self.picture.shape, self.encoding.size)[::-1]

    def paint(self, pixels: Float[np.ndarray, "n 2"], values: Float[np.ndarray, " n"]) -> Plane:
        """Each pixel takes the value of the nearest match within one step of the seed grid; the rest are NaN."""
        sparse = np.full(self.picture.shape, np.nan, np.float32)
        sparse[pixels[:, 1].astype(int), pixels[:, 0].astype(int)] = values
        empty = np.isnan(sparse)
        if empty.all():
            return sparse
        gaps, nearest = cv2.distanceTransformWithLabels(
            empty.view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
        )
        return np.where(
            (gaps < 0.75 * _STEP * self.scale.max()) & self.picture.mask, sparse[~empty][nearest - 1], np.nan
        )


@dataclass(frozen=True)
class Mast3rStereo:
    network: Mast3r

    def encode(self, frame: Frame, tokens: Float[np.ndarray, "channels rows columns"] | None = None) -> Mast3rView:
        factor = _LONG_SIDE / max(frame.width, frame.height) / PATCH
        size = (max(round(side * factor), 1) * PATCH for side in (frame.width, frame.height))
        return Mast3rView(BuiltinStereo().encode(frame), self.network.encode(frame.resized(*size).image))

    def point_maps(self, first: Mast3rView, second: Mast3rView) -> tuple[PointMap, PointMap]:
        return self.network(first.encoding, second.encoding)

    def matches(self, first: Mast3rView, second: Mast3rView) -> Matches:
        one, two = (found.descriptors for found in self.point_maps(first, second))
        assert one is not None and two is not None
        indices = two_way_matches(one, two, _STEP).cpu().numpy()
        pixels = np.stack(
            [
                pixel_centres(*view.encoding.size).reshape(-1, 2)[indices[:, side]]
                for side, view in enumerate((first, second))
            ],
            1,
        )
        sizes = np.array([first.encoding.size[::-1], second.encoding.size[::-1]])
        return pixels[((pixels > _BORDER) & (pixels < sizes - _BORDER)).all((1, 2))] * [first.scale, second.scale]

    def cameras(self, first: Mast3rView, second: Mast3rView) -> tuple[Camera, Camera]:
        """Both cameras in the first one's frame: each lens from its own point map, and the pose by PnP."""
        own, seen = self.point_maps(first, second)
        lens, other_lens = _lens(own), _lens(self.point_maps(second, first)[0])
        trusted = (seen.confidence >= seen.confidence.median())[::4, ::4].cpu().numpy()
        points, pixels = (
            seen.points[::4, ::4].cpu().numpy()[trusted],
            pixel_centres(*second.encoding.size)[::4, ::4][trusted],
        )
        solved, turn, shift, _ = cv2.solvePnPRansac(
            points, pixels, other_lens.intrinsics, None, reprojectionError=5, flags=cv2.SOLVEPNP_SQPNP
        )
        if not solved:
            raise CovisError("MASt3R's points fit no camera")
        rotation = cv2.Rodrigues(turn)[0]
        placed = other_lens.placed(rotation, -rotation.T @ shift[:, 0])
        return lens.resized(*first.picture.shape[::-1]), placed.resized(*second.picture.shape[::-1])

    def match(self, first: Mast3rView, second: Mast3rView, cameras: tuple[Camera, Camera] | None = None) -> Match:
        matches = self.matches(first, second)
        if settled := settled_match(first.picture, second.picture, matches):
            return settled
        directions = next(hypotheses(first.picture, second.picture, matches, cameras), None)
        # The network matches anything, so most of its matches must fit one geometry.
        if directions is None or len(directions[0].matches) < len(matches) / 2:
            return Match("unmatched")
        return Match(
            "ok",
            complete_warps(
                directions, [_painted(view, d) for view, d in zip((first, second), directions, strict=True)]
            ),
            motion_of(matches),
        )

    def depths(
        self, views: Sequence[Mast3rView], cameras: Sequence[Camera], matches: PairMatches | None = None
    ) -> list[DepthMap]:
        seen_by: list[dict[int, Mask]] = [{} for _ in views]
        sums = [np.zeros((2, *view.picture.shape), np.float32) for view in views]
        for i, j in track(nearby_pairs(cameras), "Matching with MASt3R"):
            both = self.matches(views[i], views[j])
            for own, other, found in ((i, j, both), (j, i, both[:, ::-1])):
                geometry = PlaneParallax.between(cameras[own], cameras[other])
                found, shifts = fit_to_cameras(geometry, found, 2 * views[other].scale.max())
                here, there = found[shifts > 1].swapaxes(0, 1)
                painted = views[own].paint(here, geometry.parallax(here, there))
                seen_by[own][other] = np.isfinite(painted)
                # Least squares over all the views that share the match: a wider baseline counts for more.
                sums[own] += (
                    np.nan_to_num([painted, seen_by[own][other]])
                    * np.square(cameras[i].position - cameras[j].position).sum()
                )
        sparse = match_views([view.picture for view in views], cameras, matches)
        depths = [np.divide(weight, total, out=np.full_like(total, np.nan), where=total > 0) for total, weight in sums]
        return [DepthMap(depths[i], seen_by[i], triangulate(cameras, i, sparse[i])) for i in range(len(views))]


def _painted(view: Mast3rView, direction: Direction) -> Partial:
    parallax = view.paint(direction.matches[:, 0], direction.parallax)
    return Partial(np.nan_to_num(parallax), np.isfinite(parallax), np.isfinite(parallax).astype(np.float32))


def _lens(own: PointMap) -> Camera:
    height, width = own.confidence.shape
    offsets = own.points.new_tensor(pixel_centres(height, width)) - own.points.new_tensor([width / 2, height / 2])
    focal = float(torch.nanmedian(offsets.norm(dim=-1) * own.points[..., 2] / own.points[..., :2].norm(dim=-1)))
    return Camera(width, height, focal, focal, width / 2, height / 2)
