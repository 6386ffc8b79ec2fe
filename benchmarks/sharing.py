"""Size, speed and fidelity of each export, and the speed of covis render: python benchmarks/sharing.py RUN

RUN is a folder that covis splat wrote. Fidelity is the PSNR against our render of scene.ply from the first training
camera. With --browser, the page and the viewer are photographed in Chromium, which needs the dev extra.
"""

import os

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

import io
import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import tyro
from PIL import Image

import covis
from covis.formats.splats.files import SPLAT_ENDINGS
from covis.geometry.frame import to_bytes
from covis.quality.psnr import psnr
from covis.workflows.saved import open_scene


def timed(job: Callable[[], Any]) -> tuple[Any, float]:
    began = time.perf_counter()
    return job(), time.perf_counter() - began


def photograph(address: str, camera: covis.Camera) -> np.ndarray:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--enable-unsafe-swiftshader"]
        )
        page = browser.new_page(viewport={"width": camera.width, "height": camera.height})
        page.goto(address)
        page.wait_for_timeout(12_000)
        shot = page.screenshot(
            style="body * { visibility: hidden !important } canvas { visibility: visible !important }"
        )
    return np.array(Image.open(io.BytesIO(shot)).convert("RGB"))


def main(run: tyro.conf.Positional[Path], browser: bool = False) -> None:
    scene = open_scene(run)
    camera = scene.capture.cameras[0]
    camera = camera.resized(1008, round(1008 * camera.height / camera.width))
    truth = covis.as_frame("truth", to_bytes(covis.render(scene.gaussians, camera).colour)).image

    def fidelity(picture: np.ndarray) -> str:
        return f"{psnr(covis.as_frame('drawn', picture).image, truth):.1f} dB"

    print(f"{len(scene.gaussians):,} Gaussians")
    with TemporaryDirectory() as folder:
        for ending in SPLAT_ENDINGS:
            file = Path(folder, f"scene{ending}")
            _, writing = timed(partial(covis.write_splat, file, scene.gaussians))
            gaussians, reading = timed(partial(covis.read_splat, file))
            drawn = to_bytes(covis.render(gaussians, camera).colour)
            size = file.stat().st_size / 1e6
            print(f"{ending}: {size:.1f} MB, written in {writing:.2f} s, read in {reading:.2f} s, {fidelity(drawn)}")
        page, seconds = timed(partial(covis.export, run, Path(folder, "scene.html")))
        print(f".html: {page.bytes / 1e6:.1f} MB, exported in {seconds:.2f} s")
        if browser:
            print("page:", fidelity(photograph(page.out.as_uri(), camera)))
            with covis.view(run, port=0) as address:
                print("viewer:", fidelity(photograph(address, camera)))
            return
        for name in ("video.mp4", "images"):
            result, seconds = timed(partial(covis.render_path, run, Path(folder, name), frames=120))
            print(
                f"{name}: {120 / seconds:.0f} frames a second at {result.cameras[0].width}×{result.cameras[0].height}"
            )
        _, seconds = timed(lambda: [covis.render(scene.gaussians, shot).alpha.mean() for shot in result.cameras])
        print(f"drawing alone: {120 / seconds:.0f} frames a second")


if __name__ == "__main__":
    tyro.cli(main)
