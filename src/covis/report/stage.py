"""A splat set up for viser, which both the viewer and the exported page draw with."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, replace

import numpy as np
import torch
import viser

from covis.formats.splats.packing import nearest_bytes, pack_opacities
from covis.geometry.camera import Camera
from covis.geometry.capture import Capture, spread, unit
from covis.geometry.gaussians import Gaussians
from covis.splatting.turning import mean_colours

HOST = "127.0.0.1"
BLACK = np.zeros((1, 1, 3), np.uint8)
# viser keeps covariances in half precision and sorts depths into 65,536 bins, so scenes are brought to one size.
_SUBJECT_DISTANCE = 10.0
_FARTHEST = 30
_LARGEST_LOG_SCALE = 5.5
_COLOUR_VIEWS = 12


class LocalServer(viser.ViserServer):
    def request_share_url(self, verbose: bool = True) -> None:
        """Hiding the share button is not enough: any client can ask for a tunnel."""


@contextmanager
def local_server(port: int) -> Iterator[viser.ViserServer]:
    with redirect_stdout(io.StringIO()):  # viser prints as it starts and stops, even when told not to be verbose.
        server = LocalServer(HOST, port, verbose=False)
    try:
        yield server
    finally:
        with redirect_stdout(io.StringIO()):
            server.stop()


@dataclass(frozen=True)
class Stage:
    gaussians: Gaussians
    capture: Capture
    """Both about the middle of the cameras, in viser's units."""

    @staticmethod
    def of(gaussians: Gaussians, capture: Capture) -> "Stage":
        middle, zoom = capture.positions.mean(0), _SUBJECT_DISTANCE / capture.distance
        moved = replace(gaussians, means=(gaussians.means - torch.from_numpy(middle)).float()).scaled(zoom)
        cameras = [camera.placed(camera.rotation, zoom * (camera.position - middle)) for camera in capture.cameras]
        return Stage(moved, Capture(cameras, zoom * capture.distances, capture.down))

    @property
    def radius(self) -> float:
        return _FARTHEST * (_SUBJECT_DISTANCE + spread(self.capture.positions))

    def prepare(self, server: viser.ViserServer) -> None:
        """Upright and on black, as the splat was trained, and opening at the first camera."""
        server.gui.configure_theme(dark_mode=True, show_logo=False, show_share_button=False)
        server.scene.set_up_direction(tuple(-self.capture.down))
        server.scene.set_background_image(BLACK, "png")
        opening = server.initial_camera
        opening.position, opening.look_at, opening.up, opening.fov = self.viewpoint(0)
        opening.near, opening.far = 0.02 * _SUBJECT_DISTANCE, 10 * self.radius

    def viewpoint(self, index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        """A camera as viser describes one: its position, target, up direction and vertical field of view."""
        camera = self.capture.cameras[index]
        centre = np.array([camera.width / 2, camera.height / 2])  # viser has no principal point.
        target = camera.unproject(centre, self.capture.distances[index])
        # Dragging turns the view about `up`. This is the closest to the scene's that keeps the camera's roll.
        right, down, _ = camera.rotation
        level = self.capture.down - (self.capture.down @ right) * right
        return camera.position, target, -unit(level if level @ down > 0.2 else down), field_of_view(camera)

    def add_splat(self, scene: viser.SceneApi) -> viser.GaussianSplatHandle:
        """viser has no view-dependent colour, so each Gaussian shows its mean colour from the cameras."""
        near = self.gaussians.pulled_within(self.radius)
        viewpoints = self.capture.positions[:: len(self.capture.cameras) // _COLOUR_VIEWS + 1]
        return scene.add_gaussian_splats(
            "/splat",
            centers=near.means.numpy(),
            covariances=replace(near, log_scales=near.log_scales.clamp(max=_LARGEST_LOG_SCALE)).covariances(),
            rgbs=nearest_bytes(255 * mean_colours(self.gaussians, viewpoints).numpy()),
            opacities=pack_opacities(near.opacity_logits.numpy())[:, None],
        )


def field_of_view(camera: Camera) -> float:
    return float(2 * np.arctan(camera.height / (2 * camera.fy)))
