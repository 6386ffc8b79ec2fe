"""Headless Chromium. A test module takes the fixtures with `from browser import browser, chromium`."""

import io
import os
import shutil
import time
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image

_FLAGS = "--enable-unsafe-swiftshader", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


class Tab:
    """A page that records its script errors, and every request that would leave this machine."""

    def __init__(self, chromium, address, size):
        self.page = chromium.new_page(viewport={"width": size[0], "height": size[1]})
        self.page.set_default_timeout(180_000)
        self.errors, self.remote_requests = [], []
        self.page.on("pageerror", lambda error: self.errors.append(error.message))
        self.page.on("request", self._note)
        self.page.on("websocket", self._note)
        self.page.goto(address)

    def _note(self, request):
        url = urlsplit(request.url)
        if url.scheme not in ("data", "blob", "file") and url.hostname != "127.0.0.1":
            self.remote_requests.append(request.url)

    def picture(self):
        """What the 3D canvas shows, without the controls that lie over it."""
        only_canvas = "body * { visibility: hidden !important } canvas { visibility: visible !important }"
        return np.array(Image.open(io.BytesIO(self.page.screenshot(style=only_canvas))).convert("RGB"))

    def wait_for_picture(self, accept, seconds=180):
        deadline = time.monotonic() + seconds
        while not accept(picture := self.picture()):
            assert time.monotonic() < deadline, f"the page never showed the expected picture: {self.errors}"
            self.page.wait_for_timeout(300)
        return picture

    def image_widths(self):
        """0 for an image that did not decode."""
        return self.page.evaluate("[...document.images].map(image => image.naturalWidth)")


@pytest.fixture(scope="module")
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("there is no Chromium on the PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_FLAGS)


@pytest.fixture
def browser(chromium):
    """`browser(address)` opens a `Tab`. The test fails if a tab had a script error or reached for the network."""
    tabs = []

    def open_tab(address, size=(1000, 750)):
        tabs.append(Tab(chromium, address, size))
        return tabs[-1]

    yield open_tab
    for tab in tabs:
        tab.page.close()
    assert [problem for tab in tabs for problem in tab.errors + tab.remote_requests] == []
