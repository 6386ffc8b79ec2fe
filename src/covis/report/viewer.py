"""The live viewer. The browser draws the splat while the view moves, and our rasteriser draws it once it rests."""

import logging
import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from urllib.parse import urlsplit

import numpy as np
import viser
from scipy.spatial.transform import Rotation

from covis.formats.frames import to_bytes
from covis.geometry.camera import Camera
from covis.report.covisibility import LEGEND, PALETTE, Map, paint_covisibility
from covis.report.stage import BLACK, HOST, Stage, field_of_view, local_server
from covis.splatting.raster.render import render

_REST_SECONDS = 0.15
_MOST_PIXELS = 2560 * 1440
_THUMBNAIL = 256
_FRUSTUM_SHARE = 0.03
_log = logging.getLogger("covis")


@dataclass
class _Exhibit:
    """What every browser is shown."""

    stage: Stage
    names: list[str]
    maps: Mapping[str, Map]
    painter: ThreadPoolExecutor
    """The one thread that renders: Numba's thread pool may not be entered twice."""

    @cached_property
    def covisibility(self) -> Stage:
        cameras = dict(zip(self.names, self.stage.capture.cameras, strict=True))
        views = [(cameras[name], levels) for name, levels in self.maps.items()]
        return replace(
            self.stage, gaussians=self.painter.submit(paint_covisibility, self.stage.gaussians, views).result()
        )


@contextmanager
def serve(stage: Stage, title: str, names: list[str], maps: Mapping[str, Map], port: int) -> Iterator[str]:
    """Yields the address. `names` are those of the stage's cameras, and are empty if the cameras are a guess."""
    with ThreadPoolExecutor(1) as painter, local_server(port) as server:
        exhibit = _Exhibit(stage, names, maps, painter)
        stage.prepare(server)
        server.gui.set_panel_label(title)

        @server.on_client_connect
        def _(client: viser.ClientHandle) -> None:
            if _is_local_page(server, client):
                _Tab(exhibit, client)

        yield f"http://{HOST}:{server.get_port()}"


def _is_local_page(server: viser.ViserServer, client: viser.ClientHandle) -> bool:
    """Browsers let any web site open a socket to this machine, and viser does not check which one did."""
    origin = server._websock_server._live_connections[client.client_id].request.headers.get("Origin", "")
    return urlsplit(origin).hostname in (HOST, "localhost")


class _Tab:
    """One browser tab, with its own camera and controls."""

    def __init__(self, exhibit: _Exhibit, client: viser.ClientHandle) -> None:
        self._exhibit, self._client, self._shown = exhibit, client, exhibit.stage
        self._lock, self._changes = threading.Lock(), 0
        self._splat = self._shown.add_splat(client.scene)
        self._frustums = [self._add_frustum(index) for index in range(len(exhibit.names))]
        if exhibit.names:
            photo = client.gui.add_dropdown("Photo", exhibit.names)
            photo.on_update(lambda _: self._go_to(exhibit.names.index(photo.value)))
            cameras = client.gui.add_checkbox("Cameras", True)
            cameras.on_update(lambda _: self._show_cameras(cameras.value))
        if exhibit.maps:
            covisibility = client.gui.add_checkbox("Covisibility", False)
            self._legend = client.gui.add_markdown(LEGEND, visible=False)
            covisibility.on_update(lambda _: self._show_covisibility(covisibility.value))
        client.camera.on_update(lambda _: self._redraw())
        self._redraw()

    def _add_frustum(self, index: int) -> viser.CameraFrustumHandle:
        capture = self._exhibit.stage.capture
        camera = capture.cameras[index]
        frustum = self._client.scene.add_camera_frustum(
            f"/cameras/{index}",
            field_of_view(camera),
            camera.width / camera.height,
            scale=_FRUSTUM_SHARE * capture.distance,
            thickness=1.5,
            thickness_units="screen",
            color=(255, 140, 0),
            wxyz=Rotation.from_matrix(camera.rotation.T).as_quat(scalar_first=True),
            position=camera.position,
        )
        frustum.on_click(lambda _: self._go_to(index))
        return frustum

    def _go_to(self, index: int) -> None:
        camera = self._client.camera
        with self._client.atomic():
            camera.position, camera.look_at, camera.up_direction, camera.fov = self._shown.viewpoint(index)

    def _show_cameras(self, visible: bool) -> None:
        for frustum in self._frustums:
            frustum.visible = visible

    def _show_covisibility(self, on: bool) -> None:
        shown = self._exhibit.covisibility if on else self._exhibit.stage
        with self._lock:
            self._shown, self._splat = shown, shown.add_splat(self._client.scene)
        self._legend.visible = on
        for name, frustum in zip(self._exhibit.names, self._frustums, strict=True):
            if (levels := self._exhibit.maps.get(name)) is not None:
                step = max(levels.shape) // _THUMBNAIL + 1
                frustum.image = PALETTE[levels[::step, ::step]] if on else None
        self._redraw()

    def _redraw(self) -> None:
        with self._lock, self._client.atomic():
            self._changes += 1
            self._splat.visible = True
            self._client.scene.set_background_image(BLACK, "png")
            self._exhibit.painter.submit(self._draw_at_rest, self._changes).add_done_callback(_report_failure)

    def _draw_at_rest(self, change: int) -> None:
        if change == self._changes:
            time.sleep(_REST_SECONDS)
        if change != self._changes:
            return
        picture = to_bytes(render(self._shown.gaussians, _as_camera(self._client.camera)).colour)
        with self._lock, self._client.atomic():
            if change == self._changes:
                self._client.scene.set_background_image(picture, "jpeg", jpeg_quality=97)
                self._splat.visible = False


def _as_camera(view: viser.CameraHandle) -> Camera:
    sides = np.array([view.image_width, view.image_height]).clip(1)
    width, height = np.ceil(sides * min(np.sqrt(_MOST_PIXELS / sides.prod()), 1)).astype(int).tolist()
    focal = height / (2 * np.tan(view.fov / 2))
    rotation = Rotation.from_quat(view.wxyz, scalar_first=True).as_matrix().T
    return Camera(width, height, focal, focal, width / 2, height / 2).placed(rotation, view.position)


def _report_failure(job: Future[None]) -> None:
    if error := job.exception():
        _log.warning(f"The viewer could not draw a still picture: {error}")
