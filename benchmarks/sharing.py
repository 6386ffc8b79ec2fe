"""Size, speed and fidelity of each export, and the speed of covis render: python benchmarks/sharing.py RUN

RUN is a folder that covis splat wrote. Fidelity is the PSNR against our render of scene.ply from the middle training
camera. The options draw in Chromium, which needs the dev extra:

--browser      photographs our own page.
--readers DIR  has Spark and PlayCanvas draw each format. In DIR, run npm install three @sparkjsdev/spark playcanvas.
--large N      loads a page with N Gaussians, copied from the run's, and times its longest pause while it turns.
"""

import os

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

import io
import json
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from typing import Any
from urllib.parse import quote

import numpy as np
import torch
import tyro
from PIL import Image

import covis
from covis.formats.splats.files import SPLAT_ENDINGS
from covis.geometry.frame import to_bytes
from covis.quality.psnr import psnr
from covis.workflows.saved import open_scene

FLAGS = "--enable-unsafe-swiftshader", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
WIDTH = 640
# Each file, its reader, and the signs that take a PLY's axes to those that the reader should find in it.
READINGS = [
    *((f"scene{ending}", "spark", (1, 1, 1)) for ending in (".ply", ".compressed.ply", ".splat", ".sog")),
    ("scene.spz", "spark", (1, -1, -1)),
    ("rdf.spz", "spark", (1, 1, 1)),
    ("scene.sog", "playcanvas", (1, 1, 1)),
    ("scene.glb", "playcanvas", (-1, -1, 1)),
]
WATCH_PAUSES = """() => {
    let last = performance.now();
    window.longest = 0;
    setInterval(() => { longest = Math.max(longest, performance.now() - last); last = performance.now(); }, 5);
}"""


def timed(job: Callable[[], Any]) -> tuple[Any, float]:
    began = time.process_time()
    return job(), time.process_time() - began


@contextmanager
def tab(address: str, camera: covis.Camera) -> Iterator[Any]:
    """Once the page has drawn."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        page = browser.new_page(viewport={"width": camera.width, "height": camera.height})
        page.on("pageerror", lambda error: print(error.message))
        page.set_default_timeout(300_000)
        page.goto(address)
        page.wait_for_selector("canvas[aria-busy=false]")
        yield page


def photograph(address: str, camera: covis.Camera) -> np.ndarray:
    with tab(address, camera) as page:
        shot = page.screenshot(style="body * { visibility: hidden } canvas { visibility: visible }")
    return np.array(Image.open(io.BytesIO(shot)).convert("RGB"))


def fidelity(picture: np.ndarray, gaussians: covis.Gaussians, camera: covis.Camera) -> str:
    pictures = picture, to_bytes(covis.render(gaussians, camera).colour)
    return f"{psnr(*(covis.as_frame('drawn', each).image for each in pictures)):.1f} dB"


def other_readers(folder: Path, packages: Path, gaussians: covis.Gaussians, camera: covis.Camera) -> None:
    class Files(SimpleHTTPRequestHandler):
        def log_message(self, *arguments: object) -> None:
            pass

    (folder / "node_modules").symlink_to((packages / "node_modules").resolve())
    shutil.copy(Path(__file__).with_name("readers.html"), folder)
    covis.write_splat(folder / "rdf.spz", gaussians, spz_axes="rdf")
    camera = replace(camera, fx=camera.fy, cx=camera.width / 2, cy=camera.height / 2)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Files, directory=folder)) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        for file, reader, signs in READINGS:
            pose = np.diag([*signs, 1]) @ np.linalg.inv(camera.world_to_camera) @ np.diag([1, -1, -1, 1])
            degrees = np.degrees(2 * np.arctan(camera.cy / camera.fy))
            job = quote(json.dumps({"file": file, "reader": reader, "pose": pose.T.ravel().tolist(), "fov": degrees}))
            drawn = photograph(f"http://127.0.0.1:{server.server_port}/readers.html#{job}", camera)
            print(f"{file} in {reader}: {fidelity(drawn, gaussians, camera)}", flush=True)
        server.shutdown()


def large_page(folder: Path, gaussians: covis.Gaussians, count: int, camera: covis.Camera) -> None:
    """Copies are shrunk to cover as much as the original."""
    many = gaussians.map(lambda tensor: tensor[torch.arange(count) % len(gaussians)])
    many.means.add_(torch.randn(count, 3) * many.log_scales.mean(1, keepdim=True).exp())
    many.log_scales.sub_(np.log(count / len(gaussians)) / 2)
    covis.write_splat(folder / "large.glb", many)
    page, seconds = timed(partial(covis.export, folder / "large.glb", folder / "large.html"))
    print(f"{count:,} Gaussians: {page.bytes / 1e6:.0f} MB, exported in {seconds:.0f} CPU s", flush=True)
    began = time.perf_counter()
    with tab(page.out.as_uri(), camera.resized(320, 240)) as shown:
        print(f"first picture after {time.perf_counter() - began:.0f} s")
        shown.evaluate(WATCH_PAUSES)
        shown.keyboard.press("ArrowLeft")
        shown.wait_for_selector("canvas[aria-busy=false]")
        print(f"longest pause while it sorts and draws: {shown.evaluate('longest'):.0f} ms")
        print(f"mean level of the picture: {np.mean(Image.open(io.BytesIO(shown.screenshot()))):.0f}")


def main(run: tyro.conf.Positional[Path], browser: bool = False, readers: Path | None = None, large: int = 0) -> None:
    scene = open_scene(run)
    gaussians, camera = scene.gaussians, scene.capture.cameras[scene.capture.middle]
    camera = camera.resized(WIDTH, round(WIDTH * camera.height / camera.width))
    print(f"{len(gaussians):,} Gaussians")
    with TemporaryDirectory() as name:
        folder = Path(name)
        for ending in SPLAT_ENDINGS:
            file = folder / f"scene{ending}"
            _, writing = timed(partial(covis.write_splat, file, gaussians))
            read, reading = timed(partial(covis.read_splat, file))
            kept = fidelity(to_bytes(covis.render(read, camera).colour), gaussians, camera)
            size = file.stat().st_size / 1e6
            print(f"{ending}: {size:.1f} MB, written in {writing:.2f} CPU s, read in {reading:.2f}, {kept}")
        page, seconds = timed(partial(covis.export, run, folder / "scene.html"))
        print(f".html: {page.bytes / 1e6:.1f} MB, exported in {seconds:.2f} CPU s", flush=True)
        if browser:
            print("page:", fidelity(photograph(page.out.as_uri(), camera), gaussians, camera), flush=True)
        if readers:
            other_readers(folder, readers, gaussians, camera)
        if large:
            large_page(folder, gaussians, large, camera)
        if not (browser or readers or large):
            for out in ("video.mp4", "images"):
                began = time.perf_counter()
                shot = covis.render_path(run, folder / out, frames=120).cameras[0]
                print(f"{out}: {120 / (time.perf_counter() - began):.0f} frames a second at {shot.width}×{shot.height}")


if __name__ == "__main__":
    tyro.cli(main)
