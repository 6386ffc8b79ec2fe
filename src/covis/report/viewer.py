"""The live viewer. viser gives the controls and draws the cameras, and our rasteriser draws the splat behind them.

viser's own splats would look worse: they have no view-dependent colour, and small faint Gaussians are culled.
"""

import io
import logging
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import urlsplit

import numpy as np
import viser
from scipy.spatial.transform import Rotation

from covis.geometry.camera import Camera
from covis.geometry.capture import Capture, unit
from covis.geometry.frame import to_bytes
from covis.geometry.gaussians import Gaussians
from covis.report.covisibility import LEGEND, PALETTE, Map, paint_covisibility
from covis.report.stage import SUBJECT_DISTANCE, Stage
from covis.splatting.raster.render import render

HOST = "127.0.0.1"
_OWN_HOSTS = HOST, "localhost"
_REST_SECONDS = 0.12
_MOVING_PIXELS, _RESTING_PIXELS = 640 * 400, 2560 * 1440
_MOVING_GAUSSIANS = 250_000
_THUMBNAIL = 256
_FRUSTUM, _INSIDE = 0.03 * SUBJECT_DISTANCE, 0.003 * SUBJECT_DISTANCE
_log = logging.getLogger("covis")


class LocalServer(viser.ViserServer):
    def request_share_url(self, verbose: bool = True) -> None:
        """Hiding the share button is not enough: any client can ask for a tunnel."""

    def is_own_page(self, client: viser.ClientHandle) -> bool:
        """Browsers let any web site open a socket to this machine, and viser does not check which one did."""
        request = self._websock_server._live_connections[client.client_id].request
        return request is not None and urlsplit(request.headers.get("Origin", "")).hostname in _OWN_HOSTS


@dataclass
class _Look:
    """A splat to show."""

    whole: Gaussians

    @cached_property
    def draft(self) -> Gaussians:
        """The Gaussians that cover the most, for while the view moves."""
        if len(self.whole) <= _MOVING_GAUSSIANS:
            return self.whole
        log_sizes = self.whole.log_scales.topk(2).values - self.whole.means.norm(dim=1, keepdim=True).log()
        cover = log_sizes.sum(1) + self.whole.opacity_logits.sigmoid().log()
        kept = cover.topk(_MOVING_GAUSSIANS, sorted=False).indices
        return self.whole.map(lambda tensor: tensor[kept])


@dataclass
class _Exhibit:
    """What every tab is shown."""

    server: LocalServer
    title: str
    capture: Capture
    names: list[str]
    maps: Mapping[str, Map]
    colour: _Look
    painter: ThreadPoolExecutor
    """The one thread that renders: Numba's thread pool may not be entered twice."""

    @cached_property
    def covisibility(self) -> _Look:
        cameras = dict(zip(self.names, self.capture.cameras, strict=True))
        return _Look(paint_covisibility(self.colour.whole, [(cameras[name], m) for name, m in self.maps.items()]))


@contextmanager
def serve(stage: Stage, title: str, names: list[str], maps: Mapping[str, Map], port: int) -> Iterator[str]:
    """Yields the address. `names` are those of the stage's cameras, and are empty if the cameras are a guess."""
    render(stage.gaussians, stage.capture.cameras[0].resized(8, 8))  # The first tab then waits for no compiler.
    with ThreadPoolExecutor(1) as painter, _local_server(port) as server:
        exhibit = _Exhibit(server, title, stage.capture, names, maps, _Look(stage.gaussians), painter)
        server.gui.configure_theme(dark_mode=True, show_logo=False, show_share_button=False)
        server.scene.set_up_direction(tuple(-stage.capture.down))
        opening = server.initial_camera
        opening.position, opening.look_at, opening.up, opening.fov = _viewpoint(stage.capture, 0)

        @server.on_client_connect
        def _(client: viser.ClientHandle) -> None:
            if server.is_own_page(client):
                _Tab(exhibit, client)

        yield f"http://{HOST}:{server.get_port()}"


@contextmanager
def _local_server(port: int) -> Iterator[LocalServer]:
    with redirect_stdout(io.StringIO()):  # viser prints as it starts and stops, even when told not to be verbose.
        server = LocalServer(HOST, port, verbose=False)
    try:
        yield server
    finally:
        with redirect_stdout(io.StringIO()):
            server.stop()


class _Tab:
    """One browser tab, with its own camera and controls."""

    def __init__(self, exhibit: _Exhibit, client: viser.ClientHandle) -> None:
        self._exhibit, self._client = exhibit, client
        self._cameras, self._covisibility, self._change = True, False, object()
        self._redraw()
        client.gui.set_panel_label(exhibit.title)
        self._frustums = [self._add_frustum(index) for index in range(len(exhibit.names))]
        self._show_cameras(True)
        client.camera.on_update(self._moved)
        if exhibit.names:
            photo = client.gui.add_dropdown("Photo", exhibit.names)
            photo.on_update(lambda _: self._go_to(exhibit.names.index(photo.value)))
            cameras = client.gui.add_checkbox("Cameras", True)
            cameras.on_update(lambda _: self._show_cameras(cameras.value))
        if exhibit.maps:
            covisibility = client.gui.add_checkbox("Covisibility", False)
            self._legend = client.gui.add_markdown(LEGEND, visible=False)
            covisibility.on_update(lambda _: self._show_covisibility(covisibility.value))

    def _add_frustum(self, index: int) -> viser.CameraFrustumHandle:
        camera = self._exhibit.capture.cameras[index]
        frustum = self._client.scene.add_camera_frustum(
            f"/cameras/{index}",
            _field_of_view(camera),
            camera.width / camera.height,
            scale=_FRUSTUM,
            thickness=1.5,
            thickness_units="screen",
            color=(255, 140, 0),
            wxyz=Rotation.from_matrix(camera.rotation.T).as_quat(scalar_first=True),
            position=camera.position,
            cast_shadow=False,
            receive_shadow=False,
        )
        frustum.on_click(lambda _: self._go_to(index))
        return frustum

    def _go_to(self, index: int) -> None:
        camera = self._client.camera
        with self._client.atomic():
            camera.position, camera.look_at, camera.up_direction, camera.fov = _viewpoint(self._exhibit.capture, index)
        self._redraw()

    def _show_cameras(self, on: bool) -> None:
        """All but the one that the view is in."""
        self._cameras = on
        for frustum in self._frustums:
            frustum.visible = on and bool(np.linalg.norm(frustum.position - self._client.camera.position) > _INSIDE)

    def _show_covisibility(self, on: bool) -> None:
        self._covisibility = self._legend.visible = on
        self._redraw()
        for name, frustum in zip(self._exhibit.names, self._frustums, strict=True):
            if (levels := self._exhibit.maps.get(name)) is not None:
                step = max(levels.shape) // _THUMBNAIL + 1
                frustum.image = PALETTE[levels[::step, ::step]] if on else None

    async def _moved(self, camera: viser.CameraHandle) -> None:
        self._redraw()
        self._show_cameras(self._cameras)

    def _redraw(self) -> None:
        self._change = change = object()
        self._exhibit.painter.submit(self._draw, change).add_done_callback(_report_failure)

    def _draw(self, change: object) -> None:
        """A draft at once, and the full picture if nothing changes for a moment."""
        if change is not self._change:
            return
        look = self._exhibit.covisibility if self._covisibility else self._exhibit.colour
        self._send(look.draft, _MOVING_PIXELS, quality=80)
        rested = time.monotonic() + _REST_SECONDS
        while change is self._change:
            if time.monotonic() > rested:
                return self._send(look.whole, _RESTING_PIXELS, quality=97)
            time.sleep(0.003)

    def _send(self, gaussians: Gaussians, most_pixels: int, quality: int) -> None:
        picture = to_bytes(render(gaussians, _as_camera(self._client.camera, most_pixels)).colour)
        if self._client.client_id in self._exhibit.server.get_clients():  # The tab may have closed meanwhile.
            self._client.scene.set_background_image(picture, "jpeg", jpeg_quality=quality)
            self._client.flush()


def _viewpoint(capture: Capture, index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """A camera as viser describes one: its position, target, up direction and vertical field of view."""
    camera = capture.cameras[index]
    centre = np.array([camera.width / 2, camera.height / 2])  # viser has no principal point.
    # Dragging turns the view about its up. This one is the closest to the scene's that keeps the camera's roll.
    right, down, _ = camera.rotation
    level = capture.down - (capture.down @ right) * right
    up = -unit(level if level @ down > 0.2 else down)
    return camera.position, camera.unproject(centre, capture.distances[index]), up, _field_of_view(camera)


def _field_of_view(camera: Camera) -> float:
    return float(2 * np.arctan(camera.height / (2 * camera.fy)))


def _as_camera(view: viser.CameraHandle, most_pixels: int) -> Camera:
    sides = np.array([view.image_width, view.image_height]).clip(1)
    width, height = np.ceil(sides * min(np.sqrt(most_pixels / sides.prod()), 1)).astype(int).tolist()
    focal = height / (2 * np.tan(view.fov / 2))
    rotation = Rotation.from_quat(view.wxyz, scalar_first=True).as_matrix().T
    return Camera(width, height, focal, focal, width / 2, height / 2).placed(rotation, view.position)


def _report_failure(job: Future[None]) -> None:
    if error := job.exception():
        _log.warning(f"The viewer could not draw: {error}")
