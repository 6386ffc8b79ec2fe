import json
import shutil

import numpy as np
import pytest
from colmap_library import load_pycolmap
from scipy.spatial.transform import Rotation
from synthetic import save_scene

from covis import CovisError
from covis.data.loading import load_scene
from covis.formats.cameras.colmap import read_colmap
from covis.formats.cameras.files import find_cameras, read_cameras

KINDS = ["binary", "text", "transforms", "re10k", "llff"]


def rewrite(scene, kind):
    """Replace the scene's binary model. Returns the files that now hold the cameras."""
    model, entries = scene / "sparse" / "0", read_cameras(scene)
    if kind == "binary":
        return [model / "cameras.bin", model / "images.bin"]
    loaded = load_pycolmap().Reconstruction(model)
    shutil.rmtree(scene / "sparse")
    if kind == "text":
        model.mkdir(parents=True)
        loaded.write_text(model)
        return [model / "cameras.txt", model / "images.txt"]
    cameras = [entry.camera for entry in entries]
    if kind == "transforms":
        path = scene / "transforms.json"
        frames = [
            {"file_path": f"./images/{e.name}", "transform_matrix": opengl(c), "fl_x": c.fx, "cx": c.cx, "cy": c.cy}
            for e, c in zip(entries, cameras, strict=True)
        ]
        path.write_text(json.dumps({"w": 160, "h": 120, "fl_x": 1, "frames": frames[::-1]}, indent=1))
    elif kind == "re10k":
        path = scene / "clip.txt"
        rows = [[c.fx / 160, c.fy / 120, c.cx / 160, c.cy / 120, 0, 0, *c.world_to_camera[:3].flat] for c in cameras]
        lines = [" ".join([str(900 + 70 * i), *(f"{x:.9f}" for x in row)]) for i, row in enumerate(rows)]
        path.write_text("\n".join(["https://example.org/watch", *lines, ""]))
    else:
        path = scene / "poses_bounds.npy"
        axes = [np.column_stack([*c.rotation[[1, 0]], -c.rotation[2], c.position, [120, 160, 160]]) for c in cameras]
        np.save(path, [[*matrix.flat, 1, 9] for matrix in axes])
    return [path]


def opengl(camera):
    return (np.linalg.inv(camera.world_to_camera) * [1, -1, -1, 1]).tolist()


def numbers(scene):
    cameras = [photo.camera.resized(160, 120) for photo in load_scene(scene).posed().frames]
    return np.array([[c.fx, c.fy, c.cx, c.cy, *c.world_to_camera.flat] for c in cameras])


@pytest.mark.parametrize("kind", ["text", "transforms", "re10k"])
def test_each_format_gives_the_same_cameras_also_when_saved_again(tmp_path, kind):
    scene = save_scene(tmp_path, count=4)
    expected = numbers(scene)
    files = rewrite(scene, kind)
    np.testing.assert_allclose(numbers(scene), expected, atol=1e-6)
    for path in files:
        lines = [" " + line.replace(" ", " \t ") + " " for line in path.read_text().splitlines() if line]
        path.write_bytes("\r\n".join([*lines, "", ""]).encode("utf-8-sig"))
    np.testing.assert_allclose(numbers(scene), expected, atol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_damaged_files_are_read_or_named(tmp_path, kind):
    random, scene = np.random.default_rng(0), save_scene(tmp_path, count=3)
    for path in rewrite(scene, kind):
        whole, refused = path.read_bytes(), 0
        for trial in range(60):
            data = np.frombuffer(whole, np.uint8).copy()
            data[random.integers(len(data), size=3 * (trial % 2))] = random.integers(256)
            path.write_bytes(data[: None if trial % 2 else random.integers(len(data))].tobytes())
            try:
                read_cameras(path.parent if kind in ("binary", "text") else path)
                assert trial % 2 or kind in ("text", "re10k")
            except CovisError as error:
                assert path.name in str(error)
                refused += 1
        assert refused > 25
        path.write_bytes(whole)


def test_transforms_with_missing_frames_an_angle_and_no_extensions(tmp_path):
    scene = save_scene(tmp_path, count=3)
    entries = read_cameras(scene)
    shutil.rmtree(scene / "sparse")
    (scene / "images").rename(scene / "train")
    (scene / "train" / "view01.png").unlink()
    frames = [{"file_path": f".\\train\\{e.name[:-4]}", "transform_matrix": opengl(e.camera)} for e in entries]
    (scene / "transforms_train.json").write_text(json.dumps({"camera_angle_x": 2 * np.arctan(0.5), "frames": frames}))
    photos = load_scene(scene).posed().frames
    assert [photo.name for photo in photos] == ["view00.png", "view02.png"]
    assert photos[1].camera.fy == pytest.approx(160)
    np.testing.assert_allclose(photos[1].camera.position, entries[2].camera.position, atol=1e-9)


def test_transforms_distortion_is_opencvs(tmp_path):
    frame = {"file_path": "a.png", "transform_matrix": np.eye(4).tolist(), "k1": 0.1, "k3": 0.5}
    (tmp_path / "t.json").write_text(json.dumps({"w": 200, "h": 100, "fl_x": 100, "frames": [frame]}))
    (entry,) = read_cameras(tmp_path / "t.json")
    np.testing.assert_allclose(entry.distortion(np.array([[1.0, 0]])), [[1.6, 0]])


def test_a_caption_is_no_camera_file(tmp_path):
    (tmp_path / "clip.txt").write_text("A walk through 2 rooms\n")
    assert find_cameras(tmp_path) is None and find_cameras(tmp_path / "clip.mp4") is None


@pytest.mark.parametrize("model", ["opencv/bin", "opencv/txt", "simple_radial/bin", "simple_radial/txt"])
def test_models_are_read_as_colmap_reads_them(data, model):
    folder = data / "formats" / "colmap" / model
    images = {image.name: image for image in load_pycolmap().Reconstruction(folder).images.values()}
    entries = read_colmap(folder)
    assert len(entries) == len(images)
    for entry in entries:
        pose = images[entry.name].cam_from_world()
        np.testing.assert_allclose(entry.camera.rotation, Rotation.from_quat(pose.rotation.quat).as_matrix(), atol=1e-9)
        np.testing.assert_allclose(entry.camera.translation, pose.translation)
