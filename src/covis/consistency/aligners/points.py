"""Alignment as MEt3R does it: both frames' features ride on a network's points, and are drawn in one plane."""

from covis.consistency.aligners.interface import Aligned
from covis.consistency.aligners.learned import Held, LearnedAligner
from covis.consistency.filters import Planes, resize
from covis.consistency.point_render import Raster, draw_points, estimate_focal
from covis.geometry.frame import Frame
from covis.networks.mast3r import Encoding, Mast3r, PointMap


class PointAligner(LearnedAligner[Encoding]):
    def __init__(self, network: Mast3r, raster: Raster, symmetric: bool, measure_motion: bool) -> None:
        super().__init__(symmetric, measure_motion)
        self.network, self.raster = network, raster

    def prepare(self, frame: Frame) -> Encoding:
        return self.network.encode(frame.image)

    def towards(self, own: Held[Encoding], other: Held[Encoding]) -> Aligned:
        clouds = self.network(own.geometry[0], other.geometry[0])
        return draw_both(clouds, (own.features.maps[0], other.features.maps[0]), self.raster)


def draw_both(clouds: tuple[PointMap, PointMap], values: tuple[Planes, Planes], raster: Raster) -> Aligned:
    focal = estimate_focal(*clouds)
    (first, first_covers), (second, second_covers) = (
        draw_points(cloud.points, resize(maps, cloud.confidence.shape), focal, raster)
        for cloud, maps in zip(clouds, values, strict=True)
    )
    mask = first_covers & second_covers
    return Aligned((first,), (second,), mask, float(mask.float().mean()))
