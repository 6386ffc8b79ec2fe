from unittest.mock import Mock

import numpy as np
import pytest
import viser
from browser import browser, chromium  # noqa: F401
from saved_run import NAMES, decibels, picture, save_run
from synthetic import save_frames, walk

import covis
from covis.report import viewer
from covis.report.covisibility import PALETTE

# ruff: noqa: F811  The imported fixtures are also arguments.
SIZE = 640, 480


def shows(expected, least):
    assert decibels(expected, expected[::-1]) < least - 10
    return lambda drawn: decibels(drawn, expected) > least


def test_the_viewer_shows_our_render_the_cameras_and_the_covisibility(browser, tmp_path):
    gaussians, cameras = save_run(tmp_path, scale=0.01, size=SIZE)
    with covis.view(tmp_path, port=0) as address:
        assert address.startswith("http://127.0.0.1:")
        tab = browser(address, SIZE)
        tab.wait_for_picture(shows(picture(gaussians, cameras[NAMES[0]]), 36))
        assert tab.page.get_by_label("Photo").first.input_value() == NAMES[0]
        assert not tab.page.locator(".tabler-icon-share").count()

        tab.page.get_by_label("Photo").first.click()
        tab.page.get_by_role("option", name=NAMES[1], exact=True).click()
        tab.wait_for_picture(shows(picture(gaussians, cameras[NAMES[1]]), 36))

        tab.page.mouse.move(100, 400)
        tab.page.mouse.wheel(0, 500)
        tab.wait_for_picture(lambda drawn: orange(drawn) > 200)
        tab.page.get_by_role("checkbox", name="Cameras").click()
        tab.wait_for_picture(lambda drawn: orange(drawn) < 20)

        tab.page.get_by_role("checkbox", name="Covisibility").click()
        tab.wait_for_picture(lambda drawn: np.abs(drawn[240, [230, 410]] - PALETTE[[255, 0]].astype(int)).max() < 30)
        tab.page.close()


def orange(drawn):
    return (np.abs(drawn - np.array([238, 165, 40])).max(-1) < 20).sum()


def test_the_viewer_opens_no_tunnel_and_shows_nothing_to_other_pages(browser, tmp_path, monkeypatch):
    tunnel, tab_class, verdicts = Mock(), Mock(), []
    check = viewer.LocalServer.is_own_page

    def spy(server, client):
        server.request_share_url()
        verdicts.append((server.get_host(), check(server, client)))
        return verdicts[-1][1]

    monkeypatch.setattr(viser._viser, "ViserTunnel", tunnel)
    monkeypatch.setattr(viewer, "_Tab", tab_class)
    monkeypatch.setattr(viewer, "_OWN_HOSTS", ["localhost"])  # The page at 127.0.0.1 now counts as another site.
    monkeypatch.setattr(viewer.LocalServer, "is_own_page", spy)
    save_run(tmp_path)
    with covis.view(tmp_path, port=0) as address:
        tab = browser(address, (200, 150))
        tab.wait_for_picture(lambda _: verdicts)
        tab.page.close()
    assert set(verdicts) == {("127.0.0.1", False)} and not tunnel.called and not tab_class.called


@pytest.mark.parametrize("scale", [0.01, 100])
def test_the_exported_page_shows_our_render_offline(browser, tmp_path, scale):
    folder = tmp_path / "a &amp; b"
    gaussians, cameras = save_run(folder, scale, SIZE)
    tab = browser(covis.export(folder, tmp_path / "a.html").out.as_uri(), SIZE)
    tab.wait_for_picture(shows(picture(gaussians, cameras[NAMES[0]]), 38))
    assert tab.page.title() == folder.name

    tab.page.get_by_label("Next view").click()
    second = shows(picture(gaussians, cameras[NAMES[1]]), 38)
    tab.wait_for_picture(second)
    tab.page.mouse.move(300, 200)
    tab.page.mouse.down()
    tab.page.mouse.move(350, 200)
    turned = tab.wait_for_picture(lambda drawn: not second(drawn))
    # Dragging to the right carries the camera to the left, as the first photo is.
    assert decibels(turned, picture(gaussians, orbited(cameras[NAMES[1]], 3.2 * scale, 100 / 480))) > 25


def orbited(camera, distance, angle):
    cos, sin = np.cos(angle), np.sin(angle)
    rotation = np.array([[cos, 0, -sin], [0, 1, 0], [sin, 0, cos]]) @ camera.rotation
    return camera.placed(rotation, camera.position + distance * (camera.rotation[2] - rotation[2]))


def test_the_score_report_shows_its_table_and_pictures(browser, tmp_path, run):
    assert run("score", save_frames(tmp_path / "walk", walk(2)), "--out", tmp_path / "out")[0] == 0
    tab = browser((tmp_path / "out/report.html").as_uri())
    assert tab.page.get_by_role("link", name="walk").is_visible()
    assert len(tab.image_widths()) >= 5 and min(tab.image_widths()) > 100
