"""The starting cloud of CoMapGS (Jang and Pérez-Pellitero 2025)."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from covis.geometry.camera import inside
from covis.geometry.gaussians import Gaussians
from covis.splatting.init.clouds import Cloud, sparse_cloud, stereo_cloud
from covis.splatting.init.completion import complete_depths
from covis.splatting.training_data import TrainingData


@dataclass(frozen=True)
class ComapInit:
    multi_view: bool = True
    """Add triangulated dense matches that are more than a pixel's footprint from every sparse point."""
    single_view: bool = True
    """Add the regions that only one view sees."""

    def __call__(self, data: TrainingData) -> Gaussians:
        cloud = sparse_cloud(data)
        if self.multi_view:
            dense = stereo_cloud(data)
            cloud = Cloud.join([cloud, dense.where(KDTree(cloud.points).query(dense.points)[0] > data.pixel_size)])
        if self.single_view:
            lone = zip(data.views, complete_depths(data), data.covisibility, strict=True)
            lifted = [Cloud.lifted(view, depth, counts == 0) for view, depth, counts in lone]
            cloud = Cloud.join([cloud.where(_covisible(cloud, data)), *lifted])
        return cloud.seed(data)


def _covisible(cloud: Cloud, data: TrainingData) -> np.ndarray:
    keep = np.zeros(len(cloud.points), bool)
    for camera, counts in zip(data.cameras, data.covisibility, strict=True):
        pixels = camera.project(cloud.points)[0]
        seen = inside(pixels, *counts.shape)
        columns, rows = pixels[seen].astype(int).T
        keep[seen] |= counts[rows, columns] > 0
    return keep
