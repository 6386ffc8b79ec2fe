"""Point clouds, and the Gaussians that 3DGS seeds from one."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial import KDTree

from covis.geometry.arrays import Mask, Points
from covis.geometry.camera import pixel_centres
from covis.geometry.gaussians import Gaussians
from covis.geometry.view import View
from covis.runtime.limits import require_at_least
from covis.splatting.init.points import round_gaussians
from covis.splatting.training_data import TrainingData

_STRIDE = 3


@dataclass(frozen=True)
class Cloud:
    points: Points
    colours: Points

    @staticmethod
    def join(parts: Iterable["Cloud"]) -> "Cloud":
        points, colours = zip(*((part.points, part.colours) for part in parts), strict=True)
        return Cloud(np.concatenate(points), np.concatenate(colours))

    @staticmethod
    def at(view: View, pixels: Float[np.ndarray, "n 2"], depths: Float[np.ndarray, " n"]) -> "Cloud":
        columns, rows = np.minimum(pixels.astype(int), [view.frame.width - 1, view.frame.height - 1]).T
        return Cloud(view.camera.unproject(pixels, depths), view.frame.array()[rows, columns])

    @staticmethod
    def lifted(view: View, depth: Float[np.ndarray, "height width"], chosen: Mask) -> "Cloud":
        """From every third row and column."""
        thinned = np.s_[_STRIDE // 2 :: _STRIDE, _STRIDE // 2 :: _STRIDE]
        keep = (chosen & np.isfinite(depth) & view.frame.content)[thinned]
        return Cloud.at(view, pixel_centres(*depth.shape)[thinned][keep], depth[thinned][keep])

    def where(self, keep: np.ndarray) -> "Cloud":
        return Cloud(self.points[keep], self.colours[keep])

    def seed(self, data: TrainingData) -> Gaussians:
        require_at_least(len(self.points), 4, "the number of starting points")
        squared_spacing = nearest_three(self.points)[0].clip(min=(0.1 * data.pixel_size) ** 2)
        return round_gaussians(self.points, self.colours, np.sqrt(squared_spacing), opacity=0.1)


def nearest_three(points: Points, of: Points | None = None) -> tuple[Float[np.ndarray, " n"], Int[np.ndarray, "n 3"]]:
    """The mean squared distance to the three nearest other points, and their indices. `of` is a subset to ask for."""
    distances, indices = KDTree(points).query(points if of is None else of, k=[2, 3, 4], workers=-1)
    return (np.nan_to_num(distances, posinf=0) ** 2).mean(1), indices.clip(max=len(points) - 1)


def sparse_cloud(data: TrainingData) -> Cloud:
    """Triangulated keypoints of the training views, in place of a dataset's own points."""
    parts = zip(data.views, data.depths, strict=True)
    return Cloud.join(Cloud.at(view, found.keypoints[:, :2], found.keypoints[:, 2]) for view, found in parts)


def stereo_cloud(data: TrainingData) -> Cloud:
    """Cross-checked depths. A match that an earlier view has turned into a point is skipped."""
    parts = []
    for index, (view, found) in enumerate(zip(data.views, data.depths, strict=True)):
        earlier = np.any([mask for other, mask in found.seen_by.items() if other < index], axis=0)
        parts.append(Cloud.lifted(view, found.depth, ~earlier))
    return Cloud.join(parts)
