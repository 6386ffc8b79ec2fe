"""Headless Chromium. A test module takes the fixtures with `from browser import browser, chromium`."""

import io
import os
import shutil
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image

_FLAGS = "--enable-unsafe-swiftshader", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


LAPTOP, PHONE = (1280, 720), (390, 844)
PIXEL_RATIO = 0.5  # Pages are laid out at their full size, but there is no GPU to draw so many pixels.


class Tab:
    """A page that records its script errors, and every request that would leave this machine.

    At the size of a phone it has a touch screen, and `press` and `drag` use a finger. Otherwise they use the mouse.
    """

    def __init__(self, chromium, address, size):
        self.size, self.is_touch = size, size == PHONE
        self.page = chromium.new_page(
            viewport={"width": size[0], "height": size[1]},
            device_scale_factor=PIXEL_RATIO,
            has_touch=self.is_touch,
            is_mobile=self.is_touch,
            reduced_motion="reduce",
        )
        self.page.set_default_timeout(120_000)
        self.errors, self.remote_requests = [], []
        self.page.on("pageerror", lambda error: self.errors.append(error.message))
        self.page.on("request", self._note)
        self.page.on("websocket", self._note)
        self.page.goto(address)
        self.devtools = self.page.context.new_cdp_session(self.page)

    def _note(self, request):
        url = urlsplit(request.url)
        if url.scheme not in ("data", "blob", "file") and url.hostname != "127.0.0.1":
            self.remote_requests.append(request.url)

    def press(self, name):
        button = self.page.get_by_role("button", name=name, exact=True)
        button.tap() if self.is_touch else button.click()

    def press_at(self, x, y):
        self.page.touchscreen.tap(x, y) if self.is_touch else self.page.mouse.click(x, y)

    def drag(self, start, end, button="left"):
        if self.is_touch:
            return self.touch([start], [end])
        self.page.mouse.move(*start)
        self.page.mouse.down(button=button)
        self.page.mouse.move(*end)
        return self.page.mouse.up(button=button)

    def touch(self, starts, ends):
        for kind, places in (("touchStart", starts), ("touchMove", ends), ("touchMove", ends), ("touchEnd", [])):
            points = [{"x": float(x), "y": float(y), "id": finger} for finger, (x, y) in enumerate(places)]
            self.devtools.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    def slide(self, slider, start, end):
        """Drag a slider's thumb between two shares of its length."""
        slider.scroll_into_view_if_needed()
        box, thumb = slider.bounding_box(), 16
        x, y = box["x"] + thumb / 2, box["y"] + box["height"] / 2
        self.drag(*((x + share * (box["width"] - thumb), y) for share in (start, end)))

    def picture(self, shown="canvas"):
        """Once the viewer has drawn, without the controls that lie over it."""
        self.page.wait_for_selector("canvas[aria-busy=false]")
        return self.screenshot(style=f"body * {{ visibility: hidden }} {shown} {{ visibility: visible }}")

    def screenshot(self, **options):
        return np.array(Image.open(io.BytesIO(self.page.screenshot(**options))).convert("RGB"))

    def fits(self):
        """Whether nothing makes the page scroll sideways, and no text is squeezed into a tall, thin column."""
        return self.page.evaluate(
            """width => document.documentElement.scrollWidth <= width && [...document.querySelectorAll("td, th, dd, p")]
                .every(cell => cell.offsetWidth > 60 || cell.offsetHeight < 60)""",
            self.size[0],
        )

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

    def open_tab(address, size=LAPTOP):
        tabs.append(Tab(chromium, address, size))
        return tabs[-1]

    yield open_tab
    for tab in tabs:
        tab.page.close()
    assert [problem for tab in tabs for problem in tab.errors + tab.remote_requests] == []
