"""Refining recovered cameras against the photos."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from synthetic import circling, photograph, sparse_matches

import covis
from covis.matching.links import Link
from covis.sfm.cameras import Cameras
from covis.sfm.mapping import settle
from covis.sfm.refinement import refined
from covis.sfm.tracks import Correspondences
from covis.stereo.alignment import find_patches

SIZE = 320, 240
TRUE = [
    circling(angle, y=y, roll=roll, size=SIZE)
    for angle, y, roll in ((-20, 0, 0), (0, 0.7, 20), (20, -0.3, -15), (8, 0, 0))
]
TRUE = [replace(camera, cx=160, cy=120) for camera in TRUE]


@pytest.fixture(scope="module")
def photos():
    images, depths = zip(*map(photograph, TRUE), strict=True)
    # The files state a focal length that is an eighth too long.
    return [replace(covis.as_frame(str(i), image), focal=1.125) for i, image in enumerate(images)], depths


def recovered(photos, noise):
    """Cameras adjusted to a few noisy matches, those matches, and the true cameras in the same form."""
    frames, depths = photos
    random, truth, matches = np.random.default_rng(0), Cameras.unplaced(frames), {}
    for index, camera in enumerate(TRUE):
        truth = truth.with_pose(index, camera.rotation, camera.position)
    for i, j in combinations(range(len(TRUE)), 2):
        exact = sparse_matches([TRUE[i], TRUE[j]], [depths[i], depths[j]], 60)[0, 1]
        matches[i, j] = exact + random.normal(0, noise, exact.shape)
    table = Correspondences.of({pair: Link(found, 10) for pair, found in matches.items()})
    return settle(table, replace(truth, lenses=0 * truth.lenses), 30).adjusted, matches, truth


def test_poses_and_focal_length_improve_and_the_unseen_test_photo_follows(photos):
    def find(views, matches):
        shown.update(view.frame.name for view in views)
        return find_patches(views, matches)

    shown = set()
    model, matches, truth = recovered(photos, 0.7)
    cameras = refined(model, photos[0], matches, find, training=3).cameras
    before, after = truth.disagreement(model.cameras), truth.disagreement(cameras)
    assert shown == {"0", "1", "2"}
    assert after[:3, :3].max() < min(0.1, before[:3, :3].max() / 2)
    assert after[3].max() < before[3].max()
    assert cameras.focals[0] == pytest.approx(320, rel=0.01)


def test_cameras_that_already_fit_are_left_alone(photos):
    model, matches, truth = recovered(photos, 0)
    assert model.rotation_doubts().max() > 0.3  # Or the photos would not even be looked at.
    exact = replace(model, cameras=replace(truth, lenses=0 * truth.lenses))
    assert refined(exact, photos[0], matches, find_patches, training=3) is None


def test_nothing_is_refined_where_stereo_finds_no_depth(photos):
    model, matches, _ = recovered(photos, 0.7)
    blank = [covis.as_frame("blank", np.zeros((*SIZE[::-1], 3), np.uint8))] * len(TRUE)
    assert refined(model, photos[0], {}, find_patches, training=3) is None
    assert refined(model, blank, matches, find_patches, training=3) is None
