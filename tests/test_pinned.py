"""Numbers that must not move unless a change means them to. A preset whose scores move needs a new version."""

import pytest
from synthetic import save_scene, walk
from test_score import tampered

import covis


def test_rigid_scores():
    """To within what bfloat16 moves them, which only some processors use."""
    first, second, third = walk(3)
    pairs = covis.score([first, second, tampered(third)]).sequences[0].pairs
    assert [pair.score for pair in pairs] == pytest.approx([0.001257, 0.03393], rel=0.01)


def test_rigid_scores_under_known_cameras(tmp_path):
    """It is 0.0092 on one processor, and 0.0096 on another."""
    scene = save_scene(tmp_path, count=3, size=(256, 192))
    assert covis.score(scene, cameras=scene).sequences[0].score == pytest.approx(0.0094, rel=0.03)


def test_a_short_splat(tmp_path):
    metrics = covis.splat(save_scene(tmp_path / "scene"), tmp_path / "out", views=3, steps=200, device="cpu").metrics
    assert metrics.psnr == pytest.approx(28.4, abs=0.3)  # Other processors round differently.
