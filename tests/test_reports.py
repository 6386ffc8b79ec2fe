"""What the reports conclude, and the score and compare pages in a browser."""

from dataclasses import replace

import av
import numpy as np
import pytest
import skimage.data
from browser import LAPTOP, PHONE, browser, chromium  # noqa: F401
from saved_run import NAMES, save_run
from synthetic import circling, save_frames, save_video, walk

import covis
from covis.consistency.results import Header, PairScore, SequenceScore, Summary
from covis.geometry.capture import Capture
from covis.report.advice import advise
from covis.report.faults import find_faults
from covis.report.review import Review
from covis.report.scale import is_default
from covis.splatting.coverage import Coverage, Support
from covis.workflows.saved import open_scene

# ruff: noqa: F811  The imported fixtures are also arguments.
HEADER = Header("rigid", 2, 256, "builtin", "dino16+detail", None, "cosine", False, False, 1.0)
LONG = "a-generator-with-a-very-long-name-and-its-checkpoint-number-0123456789"
on_both = pytest.mark.parametrize("size", [LAPTOP, PHONE], ids=["laptop", "phone"])


def faults_of(scores, pairing="neighbours"):
    pairs = [PairScore(*ends, score, 1, 9, "unmatched" if score is None else "ok") for ends, score in scores.items()]
    outliers = [] if pairing == "all" else None
    sequence = SequenceScore(**vars(Summary.of("a", pairs, HEADER)), pairs=pairs, frames=[], outliers=outliers)
    return find_faults(replace(sequence, pairing=pairing), HEADER)


@pytest.mark.parametrize("bad", [{0}, {1}, {11}, {4, 5}, {2, 4}, {2, 4, 6}, {2, 6, 9}])
@pytest.mark.parametrize("score", [0.04, None])
def test_the_frames_that_were_spoilt_are_blamed(bad, score):
    found = faults_of({(i, i + 1): score if bad & {i, i + 1} else 0.01 for i in range(11)})
    assert {frame for fault in found for frame in fault.blamed} == bad and all(fault.blamed for fault in found)


def test_no_frame_is_blamed_for_a_cut_a_poor_clip_a_stretch_or_distance():
    (cut,) = faults_of({(0, 1): 0.01, (1, 2): None, (2, 3): 0.01})
    assert cut.is_break and not cut.blamed
    poor = faults_of({(i, i + 1): 0.07 + 0.02 * (i % 3 > 0) for i in range(9)})
    assert len(poor) == 6 and not any(fault.blamed or fault.is_break for fault in poor)
    sampled = faults_of({(0, 5): 0.01, (5, 9): 0.2, (12, 13): None, (13, 14): None, (20, 25): 0.01}, "motion")
    assert [(fault.pair.first, fault.blamed) for fault in sampled] == [(12, (13,)), (13, (13,)), (5, ())]
    assert not faults_of({(i, j): 0.01 if j - i < 3 else None for j in range(8) for i in range(j)}, "all")


def review_of(degrees, confirmed, overlap, left_out=0):
    cameras = [circling(angle, size=(100, 4)) for angle in degrees]
    frames = [covis.as_frame(f"{index:02d}.jpg", np.zeros((4, 100, 3), np.uint8)) for index in range(len(cameras))]
    shares = np.tile(np.arange(100) / 100, (4, 1))
    levels = (Support.ONE_PHOTO + (shares < overlap).astype(int) + (shares < confirmed)).astype(np.uint8)
    capture = Capture(cameras, np.full(len(cameras), 3.6), np.array([0.0, 1, 0]))
    return Review(list(map(covis.View, frames, cameras)), capture, [levels] * len(cameras), left_out, Coverage([], []))


def test_the_verdict_and_the_advice_follow_the_gaps_and_the_depth():
    close = review_of([0, 10, 20], 0.8, 0.9)
    assert close.line.startswith("Good: depth is confirmed in 80 %") and "no gap" in advise(close, [])[0].text
    gapped = review_of([0, 50, 10, 60], 0.4, 0.6)
    first, second = advise(gapped, [])[:2]
    assert gapped.verdict[0] == "partial" and first.text.startswith("Take 2 photos between 01.jpg and 02.jpg")
    assert np.allclose(first.place, circling(30).position) and "40 % of it is in no other photo" in second.text
    assert review_of([0, 10, 20], 0.06, 0.9).verdict[0] == review_of([0, 70, 140], 0.3, 0.9).verdict[0] == "weak"
    assert "3 of the 6 photos" in review_of([0, 10, 20], 0.8, 0.9, left_out=3).line
    assert "almost one place" in review_of([0, 0.5, 1], 0.8, 0.9).line
    assert "include lost.jpg" in advise(close, ["lost.jpg"])[0].text
    assert "between 00.jpg and 29.jpg" in advise(review_of(range(0, 300, 10), 0.8, 0.9), [])[0].text


def test_overlap_is_told_from_confirmed_depth_and_what_no_photo_shows_is_a_guess(tmp_path):
    gaussians, cameras = save_run(tmp_path)
    cameras = [cameras[name] for name in NAMES]
    coverage = Coverage.of(gaussians, cameras, [np.zeros((121, 161), bool)] * 3, 64)
    shares = [np.mean(levels == Support.OVERLAP) for levels in coverage.maps]
    assert 0.8 < min(shares) < 0.99 and not any((levels == Support.CONFIRMED).any() for levels in coverage.maps)
    middle, pixels = cameras[1], np.array([[80.0, 60], [80, 60], [80, -60]])
    points = middle.unproject(pixels, np.array([3.2, 50, 5]))  # On the card, behind the wall, and over the frame.
    assert coverage.at(points).tolist() == [Support.OVERLAP, Support.GUESSED, Support.GUESSED]
    assert set(open_scene(tmp_path).support()) == set(Support)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Two methods' photos, of which one has three spoilt ones, and a video with a cut."""
    root, images = tmp_path_factory.mktemp("reports"), walk(10, step=0.06)
    names = [f"shot_{number:02d}.png" for number in range(1, 11)]
    save_video(root / "cut.mp4", [*images[:4], *(skimage.data.coffee()[:192, x : x + 256] for x in (0, 5, 10, 15))])
    save_frames(root / "methods/clean/photos", images[:3], names)
    for index in (2, 8):
        images[index][40:130, 20:110] = skimage.data.grass()[:90, :90, None] * np.uint8([0, 1, 0])
    images[5] = skimage.data.coffee()[:192, :256]
    save_frames(root / "methods" / LONG / "photos", images, names)
    return root


@pytest.fixture(scope="module")
def scored(root):
    return covis.score([root / "methods" / LONG / "photos", root / "cut.mp4"], out=root / "scores")


def assert_lists_the_planted_faults(tab):
    faults = tab.page.locator(".fault figcaption", has_text="shot_").all_inner_texts()
    assert len(faults) == 6 and all("unmatched" in line for line in faults[:2])
    assert sorted(line.split()[-1] for line in faults) == sorted(["shot_03.png.", "shot_06.png.", "shot_09.png."] * 2)
    assert tab.fits() and min(tab.image_widths()) > 100


def assert_scrubs(tab, scrubber):
    """From the patched third frame to the clean first."""
    shown, patches = scrubber.locator(".stop:visible"), []
    for name in ("shot_03.png", "shot_01.png"):
        assert shown.inner_text().startswith(name)
        shown.scroll_into_view_if_needed()
        plain, marked = (tab.screenshot(clip=image.bounding_box()).astype(int) for image in shown.locator("img").all())
        patch = slice(int(0.3 * len(plain)), int(0.6 * len(plain))), slice(int(0.2 * len(plain)), len(plain) // 2), 0
        patches.append(np.mean(marked[patch] - plain[patch]))
        tab.slide(scrubber.locator("input"), 2 / 9, 0)
    assert patches[0] > 120 and abs(patches[1]) < 15


@on_both
def test_the_score_report_names_every_fault_and_scrubs(root, scored, browser, size):
    tab = browser((root / "scores/report.html").as_uri(), size)
    page, ticks = tab.page, tab.page.locator(".timeline .ticks")
    assert_lists_the_planted_faults(tab)
    assert is_default(scored.header) and page.get_by_text("Green is real video").is_visible()
    assert page.locator(".glossary dt").all_inner_texts() == page.locator("th").all_text_contents()[1:]
    assert [each.inner_text().split()[0] for each in ticks.all()] == ["shot_01.png", "0.00"]
    assert page.get_by_text("0.30 s (frame 3) and 0.40 s (frame 4): unmatched. The scene changes").is_visible()
    assert_scrubs(tab, page.locator(".scrubber").first)
    links = page.locator("a[href]:not([href^='#'])").evaluate_all("links => links.map(a => a.getAttribute('href'))")
    assert len(links) > 10 and all((root / "scores" / link).is_file() for link in links)


def test_the_overlay_is_a_video_of_the_whole_clip_at_its_rate(root, scored):
    with av.open(root / "scores/overlays/001-cut-mp4.mp4") as video:
        assert video.streams.video[0].average_rate == 10
        corners = [frame.to_ndarray(format="rgb24")[2, 2].astype(int) for frame in video.decode(video=0)]
    assert [np.abs(corner - [198, 40, 40]).max() < 20 for corner in corners] == [i in (3, 4) for i in range(8)]


@on_both
def test_the_compare_report_names_every_fault_and_scrubs(root, browser, size):
    if not (root / "comparison").exists():
        covis.compare(root / "methods", out=root / "comparison", size=128)
    tab = browser((root / "comparison/report.html").as_uri(), size)
    assert_lists_the_planted_faults(tab)
    assert_scrubs(tab, tab.page.locator(".scrubber").last)
    chart = tab.page.get_by_alt_text("along the sequence").evaluate("image => atob(image.currentSrc.split(',')[1])")
    assert "shot_05.png" in chart and tab.page.get_by_text("only with the default preset").is_visible()
