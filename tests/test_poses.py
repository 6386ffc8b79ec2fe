import json

import numpy as np
import pytest
import skimage.data
from PIL import ExifTags, Image
from scipy.spatial.transform import Rotation
from synthetic import camera_at, photograph, save_frames, save_video

import covis
from covis.data.loading import load_scene
from covis.data.splits import benchmark_split
from covis.formats.cameras.colmap import read_colmap
from covis.formats.images import read_image
from covis.matching.key_frames import key_frames
from covis.workflows import placing

CAMERAS = [camera_at(x=x, y=x * x / 3, yaw=12 * x, size=(320, 240)) for x in (-0.6, -0.2, 0.2, 0.6)]


def worst_rotation_error(found, true):
    turns = Rotation.from_matrix([a.rotation.T @ b.rotation for a, b in zip(true, found, strict=True)])
    return max(np.degrees((turn.inv() * turns).magnitude().max()) for turn in turns)


def save_photo(path, image, orientation=1, **tags):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    exif[ExifTags.IFD.Exif] = {ExifTags.Base[name]: value for name, value in tags.items()}
    Image.fromarray(image).save(path, exif=exif, quality=95)


def test_a_folder_as_a_phone_leaves_it(tmp_path, run):
    photos, out = tmp_path / "photos", tmp_path / "out"
    photos.mkdir()
    names = ["1.JPG", "2 фото.jpeg", "3.webp", "10.jpg"]
    for index, (name, camera) in enumerate(zip(names, CAMERAS, strict=True)):
        image, turned = photograph(camera)[0], index == 1
        save_photo(photos / name, np.rot90(image) if turned else image, 6 if turned else 1, FocalLengthIn35mmFilm=35)
    save_photo(photos / "cat.jpg", skimage.data.chelsea())
    for stray in (".DS_Store", "._1.JPG", "1.MOV"):
        (photos / stray).write_bytes(b"\0")

    status, printed, notes = run("splat", photos, "--out", out, "--steps", 150, "--json")
    metrics = json.loads(printed)
    assert (status, metrics["cameras"], metrics["unplaced"]) == (0, "recovered", ["cat.jpg"])
    assert "cat.jpg" in notes
    found = {view.frame.name: view for view in load_scene(out).views()}
    views = [found[name] for name in metrics["training_views"]]
    assert worst_rotation_error([view.camera for view in views], CAMERAS) < 0.7
    assert all(view.camera.rotation[1, 1] > 0.98 for view in views)
    drawn = covis.render(covis.read_ply(out / "scene.ply"), views[1].camera).colour
    assert (drawn - views[1].frame.image).abs().mean() < 0.1
    assert not (out / "checkpoint.pt").exists()


def test_two_arrays_are_enough(tmp_path):
    result = covis.splat([photograph(camera)[0] for camera in CAMERAS[1:3]], tmp_path, steps=0)
    first, second = (view.camera for view in result.views)
    step = first.rotation @ (second.position - first.position)
    assert step[0] / np.linalg.norm(step) > 0.98


def test_a_video_gives_key_frames(tmp_path):
    places = [*np.linspace(-0.5, 0.5, 7), *[0.5] * 23]
    save_video(tmp_path / "a.mp4", [photograph(camera_at(x=x, yaw=10 * x))[0] for x in places])
    names = covis.splat(tmp_path / "a.mp4", tmp_path / "out", steps=0).metrics.training_views
    assert 5 <= len(names) <= 8
    assert [entry.name for entry in read_colmap(tmp_path / "out/sparse/0")] == names


def test_key_frames_avoid_blur():
    images = [photograph(camera_at(x=0.02 * index, size=(96, 72)))[0] for index in range(40)]
    frames = [covis.as_frame("frame", image) for image in images]
    frames = [frame.scaled(0.3).resized(96, 72) if index % 2 else frame for index, frame in enumerate(frames)]
    chosen = key_frames(frames, 5, 5).indices
    assert len(chosen) == 5 and not any(index % 2 for index in chosen)


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("turned", "only turns"),
        ("same", "only turns"),
        ("cropped", "crops of one"),
        ("unrelated", "no two photos share"),
    ],
)
def test_photos_that_show_no_depth_are_refused(tmp_path, kind, cause):
    images = [photograph(camera_at(yaw=yaw * (kind == "turned")))[0] for yaw in (0, 6, 12)]
    images = [images[0], skimage.data.chelsea(), skimage.data.coffee()] if kind == "unrelated" else images
    if kind == "cropped":
        images = [
            skimage.data.astronaut()[y : y + side, x : x + side]
            for x, y, side in ((0, 0, 400), (90, 30, 400), (60, 99, 330))
        ]
    with pytest.raises(covis.CovisError, match=cause):
        covis.splat(save_frames(tmp_path / "in", images), tmp_path / "out", steps=0)
    assert not list((tmp_path / "out").iterdir())


def test_dense_stereo_catches_a_wrong_camera(tmp_path, monkeypatch):
    def tilted(*arguments):
        recovery = recover(*arguments)
        placements = recovery.placements
        placements[3].world_to_camera[:3] = tilt @ placements[3].world_to_camera[:3]
        return recovery

    recover, tilt = placing.recover_poses, Rotation.from_euler("x", 3, degrees=True).as_matrix()
    monkeypatch.setattr(placing, "recover_poses", tilted)
    folder = save_frames(tmp_path / "in", [photograph(camera)[0] for camera in CAMERAS])
    assert covis.splat(folder, tmp_path / "out", steps=0).metrics.unplaced == ["3.png"]


def test_the_photos_are_never_written_over(tmp_path):
    folder = save_frames(tmp_path / "images", [photograph(camera)[0] for camera in CAMERAS[:2]])
    with pytest.raises(covis.CovisError, match="would replace the input"):
        covis.splat(folder, tmp_path, overwrite=True)


@pytest.mark.parametrize(
    ("tags", "focal"),
    [
        ({"FocalLengthIn35mmFilm": 36}, 1.0),
        ({"FocalLength": 20.0, "FocalPlaneXResolution": 5080.0, "ExifImageWidth": 8000, "ExifImageHeight": 99}, 0.5),
        ({"FocalLengthIn35mmFilm": 0, "FocalLength": 4.0}, None),
    ],
)
def test_the_stated_focal_length_and_fast_decoding(tmp_path, tags, focal):
    save_photo(tmp_path / "a.jpg", photograph(camera_at(size=(600, 400)))[0], **tags)
    fast, whole = read_image(tmp_path / "a.jpg", long_side=60), read_image(tmp_path / "a.jpg").within(60)
    assert fast.focal == pytest.approx(focal)
    assert (fast.image - whole.image).abs().mean() < 0.005


def test_phone_photos_are_placed_as_ferns_cameras_are(data, tmp_path):
    result = covis.splat(data / "scenes" / "phone", tmp_path, steps=0)
    photos = load_scene(data / "scenes" / "fern").posed().frames
    true = [photos[index].camera for index in benchmark_split(len(photos), 3)[0]]
    assert worst_rotation_error([view.camera for view in result.views], true) < 0.5
