"""The viewer, used with a mouse on a laptop and with fingers on a phone. Its pictures are held against our renders."""

import http.client
import json
import re
from contextlib import closing
from types import SimpleNamespace
from urllib.parse import urlsplit

import numpy as np
import pytest
from browser import LAPTOP, PHONE, PIXEL_RATIO, browser, chromium  # noqa: F401
from saved_run import NAMES, decibels, picture, save_run
from scipy.spatial.transform import Rotation
from synthetic import save_scene

import covis
from covis.cli import commands
from covis.formats.images import write_image
from covis.geometry.trajectories import trajectory
from covis.splatting.coverage import LEGEND, Support
from covis.viewer import packing, server, stage
from covis.workflows import watching
from covis.workflows.saved import open_scene, preview_files

# ruff: noqa: F811  The imported fixtures are also arguments.
pytestmark = pytest.mark.flaky(reruns=2)  # On busy cores with no GPU, a picture now and then differs.
SAME = 32  # Decibels. The page blends in eight bits, and may swap Gaussians that are equally far.
on_both = pytest.mark.parametrize("size", [LAPTOP, PHONE], ids=["laptop", "phone"])


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    """A run that is being served. Its photos are negatives, so that they can be told from the splat."""
    folder = tmp_path_factory.mktemp("viewer") / "a &amp; <b>"
    gaussians, cameras = save_run(folder, scale=0.01, size=(640, 480))
    for name, file in zip(NAMES, preview_files(NAMES), strict=True):
        write_image(folder / file, 255 - picture(gaussians, cameras[name]))
    with pytest.MonkeyPatch.context() as patch, covis.view(folder, port=0) as address:
        patch.setattr(stage, "trajectory_seconds", lambda *arguments: 1)
        capture = open_scene(folder).capture
        yield SimpleNamespace(
            folder=folder, address=address, gaussians=gaussians, capture=capture, cameras=capture.cameras
        )


def filling(camera, size):
    """The camera as the page fits it to a window."""
    width, height = (round(PIXEL_RATIO * side) for side in size)
    zoom = max(width / camera.width, height / camera.height)
    cx, cy = width / 2 + zoom * (camera.cx - camera.width / 2), height / 2 + zoom * (camera.cy - camera.height / 2)
    return covis.Camera(width, height, zoom * camera.fx, zoom * camera.fy, cx, cy, camera.world_to_camera)


def likeness(tab, gaussians, camera):
    return decibels(tab.picture(), picture(gaussians, filling(camera, tab.size)))


def orbited(shown, index, angle):
    camera, target = shown.cameras[index], shown.capture.targets[index]
    turn = Rotation.from_rotvec(angle * shown.capture.down).as_matrix()
    return camera.placed(camera.rotation @ turn.T, target + turn @ (camera.position - target))


def backed(shown, index, factor):
    camera, target = shown.cameras[index], shown.capture.targets[index]
    return camera.placed(camera.rotation, target + factor * (camera.position - target))


def picked(tab):
    return tab.page.get_by_label("Photo", exact=True).evaluate("picker => picker.selectedOptions[0].text")


def view_axes(tab):
    """Right, down and forward, as the shader has them."""
    tab.page.wait_for_selector("canvas[aria-busy=false]")
    script = """canvas => {
        const gl = canvas.getContext("webgl2"), program = gl.getParameter(gl.CURRENT_PROGRAM);
        return [...gl.getUniform(program, gl.getUniformLocation(program, "axes"))];
    }"""
    return np.reshape(tab.page.locator("canvas").evaluate(script), (3, 3))


@on_both
def test_the_view_stays_oriented(browser, shown, size):
    tab = browser(shown.address, size)
    page, (x, y), beyond = tab.page, (size[0] / 2, size[1] / 3), tab.page.get_by_text("No photo was taken from here")
    assert likeness(tab, shown.gaussians, shown.cameras[1]) > SAME and picked(tab) == NAMES[1]
    assert page.title() == shown.folder.name and tab.picture().max(-1).min() > 0 and tab.fits()
    assert ("Pinch" if tab.is_touch else "Scroll") in page.locator("#hint").inner_text()
    for control in page.locator("button:visible, select").all():
        box = control.bounding_box()
        assert min(box["width"], box["height"]) >= 44 and 0 <= box["x"] <= size[0] - box["width"]

    # Among the photos a drag turns freely, and the picker follows.
    tab.drag((x, y), (x + 45, y))
    assert likeness(tab, shown.gaussians, orbited(shown, 1, 2 * 45 / size[1])) > SAME
    assert picked(tab) == f"Near {NAMES[0]}" and not beyond.is_visible()
    page.get_by_label("Photo", exact=True).select_option(label=NAMES[0])
    assert likeness(tab, shown.gaussians, shown.cameras[0]) > SAME and picked(tab) == NAMES[0]

    # Past them it slows and says so, and it stops short of the top.
    tab.drag((10, y), (380, y))
    turn = np.arccos(view_axes(tab)[2] @ shown.cameras[0].rotation[2])
    assert beyond.is_visible() and 0.3 < turn / (2 * 370 / size[1]) < 0.6
    for _ in range(8):
        tab.drag((x, 70), (x, 560))
    _, down, forward = view_axes(tab) @ shown.capture.down
    assert down > 0 and forward > 0.99
    tab.press("Reset")
    assert likeness(tab, shown.gaussians, shown.cameras[1]) > SAME and not beyond.is_visible()

    if tab.is_touch:
        tab.touch([(x - 120, y), (x + 120, y)], [(x - 80, y), (x + 80, y)])
    else:
        page.mouse.move(x, y)
        page.mouse.wheel(0, PIXEL_RATIO * 1000 * np.log(1.5))
    page.wait_for_function("() => document.querySelector('select').selectedIndex === 0")
    assert likeness(tab, shown.gaussians, backed(shown, 1, 1.5)) > 25
    tab.press("Next view")
    if tab.is_touch:
        tab.touch([(x, y), (x, y + 200)], [(x + 40, y), (x + 40, y + 200)])
    else:
        tab.drag((x, y), (x + 40, y), button="right")
    camera = shown.cameras[2]
    shift = 40 * PIXEL_RATIO / filling(camera, size).fx * shown.capture.distances[2] * camera.rotation[0]
    assert likeness(tab, shown.gaussians, camera.placed(camera.rotation, camera.position - shift)) > 25
    page.keyboard.press("Home")
    page.keyboard.press("ArrowRight")
    assert likeness(tab, shown.gaussians, orbited(shown, 1, -2 * 20 / size[1])) > SAME


@on_both
def test_cameras_covisibility_guesses_photo_path_and_crop(browser, shown, size, run, tmp_path):
    tab = browser(shown.address, size)
    page = tab.page
    tab.picture()
    tab.press("Cameras")
    assert page.locator("#frustums title").count() == 3 and set(
        page.locator("#frustums text").all_text_contents()
    ) <= set(NAMES)
    assert (np.abs(tab.picture("#overlay *") - np.array([255, 140, 0])).max(-1) < 90).sum() > 20
    box = page.get_by_role("button", name=NAMES[2]).locator("path").first.bounding_box()
    tab.press_at(box["x"] + 0.3 * box["width"], box["y"] + 0.6 * box["height"])
    assert likeness(tab, shown.gaussians, shown.cameras[2]) > SAME and picked(tab) == NAMES[2]
    tab.press("Cameras")

    tab.press("Compare")
    page.wait_for_function("() => document.images[0]?.naturalWidth")
    tab.drag((size[0] / 2, 300), (0.75 * size[0], 300))
    both, drawn = tab.picture("canvas, img"), picture(shown.gaussians, filling(shown.cameras[2], size))
    split = round(0.75 * drawn.shape[1])
    assert decibels(both[:, : split - 2], 255 - drawn[:, : split - 2]) > 28
    assert decibels(both[:, split + 2 :], drawn[:, split + 2 :]) > SAME

    tab.press("Reset")
    tab.press("Covisibility")
    painted = tab.picture()[-20]
    for share, support in ((0.2, Support.CONFIRMED), (0.8, Support.OVERLAP)):
        words, colour = LEGEND[support]
        assert np.abs(painted[int(share * len(painted))] - np.array(colour)).max() < 52
        assert page.get_by_text(words, exact=True).is_visible()
    tab.press("Covisibility")

    tab.press("Play")
    page.wait_for_selector("#play[aria-pressed=false]")
    end = trajectory(shown.capture, "sway", shown.cameras[1], 160)[-1]
    assert likeness(tab, shown.gaussians, end) > SAME

    # What the page hides is what an export leaves out.
    tab.press("Reset")
    for _ in range(8):
        page.keyboard.press("-")
    afar = backed(shown, 1, 1.15**8)
    tab.press("Hide guesses")
    assert run("export", shown.folder, "--out", tmp_path / "seen.ply", "--hide-guesses")[0] == 0
    seen = covis.read_splat(tmp_path / "seen.ply")
    assert likeness(tab, seen, afar) > SAME > likeness(tab, shown.gaussians, afar) + 5
    tab.press("Crop")
    tab.slide(page.get_by_label("Left"), 0, 0.4)
    tab.slide(page.get_by_label("Bottom"), 1, 0.7)
    option = page.locator("#crop-option").inner_text().split()
    assert run("export", shown.folder, "--out", tmp_path / "cropped.ply", "--hide-guesses", *option)[0] == 0
    cropped = covis.read_splat(tmp_path / "cropped.ply")
    assert 0.3 < len(cropped) / len(seen) < 0.55 and likeness(tab, cropped, afar) > SAME and tab.fits()


def test_the_exported_page_works_offline_names_nothing_and_survives_a_lost_context(
    browser, shown, tmp_path, monkeypatch
):
    monkeypatch.setattr(packing, "_BLOCK_ROWS", 1)
    file = covis.export(shown.folder, tmp_path / "a.html").out
    text = file.read_text(encoding="utf-8")
    assert not re.search(r"\.png|\.jpg|data:image|" + re.escape(str(shown.folder.parent)), text)
    tab = browser(file.as_uri(), PHONE)
    assert likeness(tab, shown.gaussians, shown.cameras[1]) > SAME and picked(tab) == "View 2"
    assert tab.page.title() == shown.folder.name and not tab.page.locator("#compare").is_visible()
    for restore in ("setTimeout(() => gpu.restoreContext(), 200)", ""):  # A browser may never give it back.
        tab.page.locator("canvas").evaluate(
            f"""canvas => new Promise(done => {{
                const gpu = canvas.getContext("webgl2").getExtension("WEBGL_lose_context");
                canvas.addEventListener("webglcontextlost", () => {{ done(); {restore} }}, {{ once: true }});
                gpu.loseContext();
            }})"""
        )
        assert likeness(tab, shown.gaussians, shown.cameras[1]) > SAME

    last = text.rindex('<script class="block"')
    for index, part in enumerate([text[:3000], text[:last], text[:-5000], text[: last + 99] + text[last + 199 :]]):
        (tmp_path / f"{index}.html").write_text(part, encoding="utf-8")
        tab.page.goto((tmp_path / f"{index}.html").as_uri())
        tab.page.get_by_role("alert").get_by_text("cut short").wait_for()


def test_a_run_is_shown_while_it_trains_and_afterwards(browser, tmp_path, monkeypatch, run):
    """The run is held at each scene until the page shows it."""
    tabs, pictures, show = [], {}, server.Viewer.show

    def show_and_look(viewer, make, note, final=True):
        show(viewer, make, note, final=final)
        tabs[:] = tabs or [browser(viewer.address)]
        tabs[0].page.wait_for_function("note => document.getElementById('note').textContent === note", arg=note)
        if make():
            pictures[note] = tabs[0].picture(), tabs[0].page.locator("#frustums text").count()

    def interrupt(seconds):
        assert fetch(tabs[0].page.url, "/")[0] == 200
        raise KeyboardInterrupt

    monkeypatch.setattr(server.Viewer, "show", show_and_look)
    monkeypatch.setattr(commands, "time", SimpleNamespace(sleep=interrupt))
    scene, out = save_scene(tmp_path / "scene", count=3, size=(96, 72)), tmp_path / "out"
    status, printed, _ = run("splat", scene, "--out", out, "--steps", 100, "--view", "--port", 0)
    *notes, verdict = pictures
    assert status == 0 and notes == ["Finding depth…", "Training…", "Training: step 100 of 100"]
    assert verdict in printed.splitlines() and verdict in (out / "report.html").read_text(encoding="utf-8")
    (empty, cameras), (start, _), (trained, _), (last, _) = pictures.values()
    saved = open_scene(out)
    truth = picture(saved.gaussians, filling(saved.capture.cameras[1], LAPTOP))
    assert not empty.any() and cameras == 3 and len(saved.photos) == 3
    assert decibels(start, truth) + 3 < decibels(trained, truth) and decibels(last, truth) > SAME


def fetch(address, path, **headers):
    with closing(http.client.HTTPConnection(urlsplit(address).netloc)) as connection:
        connection.request("GET", path, headers={name.replace("_", "-"): value for name, value in headers.items()})
        answer = connection.getresponse()
        return answer.status, answer.read(), answer.headers


def test_the_server_answers_only_its_own_page(shown):
    assert shown.address.startswith("http://127.0.0.1:")
    assert "frame-ancestors 'none'" in fetch(shown.address, "/")[2]["Content-Security-Policy"]
    assert fetch(shown.address, "/", Host="other.example")[0] == 403
    for path in ("/scene?after=0", "/photo/0"):
        assert fetch(shown.address, path, Host="localhost:9000")[0] == 200
        for header in (
            {"Host": "localhost.example"},
            {"Origin": "http://other.example"},
            {"Sec_Fetch_Site": "same-site"},
        ):
            assert fetch(shown.address, path, **header)[:2] == (403, b"")
    assert {fetch(shown.address, path)[0] for path in ("/photo/3", "/photo/../scene.ply", "/metrics.json")} == {404}


def test_a_port_in_use_is_passed_over_and_is_free_again_afterwards(shown, tmp_path):
    taken = urlsplit(shown.address).port
    with watching.watching(True, taken, "title", shown.folder) as watcher:
        port = watcher.viewer.server_address[1]
        assert port > taken
    with covis.view(shown.folder, port=port) as address:
        assert json.loads(fetch(address, "/scene?after=0")[1].partition(b"\n")[0])["final"]
        assert urlsplit(address).port == port
