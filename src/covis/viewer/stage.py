"""A splat set up for the page: what is shown, and where the view may go."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, UInt8
from scipy.spatial.transform import Rotation

from covis.geometry.arrays import RgbImage, Vector
from covis.geometry.camera import Camera, inside
from covis.geometry.capture import Capture
from covis.geometry.gaussians import Gaussians
from covis.geometry.paths import interpolate
from covis.geometry.trajectories import trajectory, trajectory_seconds

SUBJECT_DISTANCE = 10.0
"""In the page's units. The scene is centred on its cameras and scaled, to suit float32 and the controls."""
_PATH_POSES = 160
_CROP_STOPS = 101  # A crop's sliders go by percentiles, so that a far background leaves room for the subject.
_SAMPLE = 50_000
_CELLS, _FILLED = 6, 0.6  # A view is filled if this share of its outermost cells hold Gaussians.


@dataclass(frozen=True)
class Stage:
    title: str
    gaussians: Gaussians
    capture: Capture
    names: Sequence[str] = ()
    """Of the cameras. There are none if the cameras are a guess."""
    support: UInt8[np.ndarray, " n"] | None = None
    """Each Gaussian's `Support`."""
    photos: Mapping[int, Callable[[], RgbImage]] = field(default_factory=dict)
    """By camera, a way to read its photo."""

    def only(self, kept: Bool[np.ndarray, " n"]) -> "Stage":
        support = None if self.support is None else self.support[kept]
        return replace(self, gaussians=self.gaussians.map(lambda tensor: tensor[kept]), support=support)

    @cached_property
    def _origin(self) -> Vector:
        return self.capture.positions.mean(0)

    @cached_property
    def _zoom(self) -> float:
        return SUBJECT_DISTANCE / self.capture.distance

    def in_page_units(self, rows: slice) -> Gaussians:
        some = self.gaussians.map(lambda tensor: tensor[rows])
        return replace(some, means=(some.means - torch.from_numpy(self._origin)).float()).scaled(self._zoom)

    def description(self) -> dict[str, Any]:
        capture = self.capture
        lens, distance = self._opening()
        centred = replace(lens, cx=lens.width / 2, cy=lens.height / 2)
        path = trajectory(capture, capture.motion, centred, _PATH_POSES)
        return {
            "title": self.title,
            "count": len(self.gaussians),
            "origin": self._origin.tolist(),
            "zoom": self._zoom,
            "down": capture.down.tolist(),
            "cameras": list(map(self._view, capture.cameras, capture.distances.tolist())),
            "names": list(self.names),
            "photos": list(self.photos),
            "opening": self._view(lens, distance),
            "fills": self._fills(lens),
            "path": [self._view(camera, distance) for camera in path],
            "seconds": trajectory_seconds(capture, capture.motion),
            "supported": self.support is not None,
            "crop": self._crop() if len(self.gaussians) else None,
        }

    def _opening(self) -> tuple[Camera, float]:
        """The middle photo, or halfway between two. Of guessed cameras, the first."""
        cameras, distances = self.capture.cameras, self.capture.distances
        if len(self.names) == 2:
            return interpolate(cameras[0], cameras[1], 0.5), self.capture.distance
        index = self.capture.middle if self.names else 0
        return cameras[index], float(distances[index])

    def _view(self, camera: Camera, distance: float) -> dict[str, Any]:
        return {
            "size": [camera.width, camera.height],
            "focal": [camera.fx, camera.fy],
            "centre": [camera.cx, camera.cy],
            "axes": camera.rotation.round(7).tolist(),
            "position": (self._zoom * (camera.position - self._origin)).round(6).tolist(),
            "distance": self._zoom * distance,
        }

    def _fills(self, camera: Camera) -> bool:
        """Whether the scene reaches the frame's edges. It then fills the window, where an object is shown whole."""
        points = self.gaussians.means[:: len(self.gaussians) // _SAMPLE + 1].numpy()
        pixels, _ = camera.resized(_CELLS, _CELLS).project(points)
        cells = np.zeros((_CELLS, _CELLS), bool)
        cells[tuple(pixels[inside(pixels, _CELLS, _CELLS)].astype(int).T)] = True
        return bool(np.r_[*cells[[0, -1]], *cells.T[[0, -1]]].mean() > _FILLED)

    def _crop(self) -> dict[str, Any]:
        """The box is level and faces as the cameras do. Its stops are in the file's units, which `export` takes."""
        turn = Rotation.from_matrix(self.capture.level_axes).as_rotvec(degrees=True).round(2)
        axes = Rotation.from_rotvec(turn, degrees=True).as_matrix()
        stops = np.quantile(self.gaussians.means.numpy() @ axes.T, np.linspace(0, 1, _CROP_STOPS), axis=0)
        digits = max(int(np.log10(self._zoom)) + 3, 0)
        stops[[0, -1]] += np.array([[-1], [1]]) * 10.0**-digits
        return {"turn": turn.tolist(), "axes": axes.tolist(), "stops": stops.T.round(digits).tolist(), "digits": digits}
