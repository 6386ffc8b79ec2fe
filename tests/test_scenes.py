"""A scene as people really save it is read rightly, and alike by every command."""

import json
import shutil
import struct
import zlib
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from PIL import Image, ImageCms
from synthetic import camera_at, photograph, save_frames, save_scene, save_video, walk, write_colmap

import covis
from covis.data.splits import benchmark_split

SIZE = 160, 120
CAMERAS = [camera_at(x=x, y=0.3 * x * x, yaw=8 * x, size=SIZE) for x in (-0.6, -0.3, 0, 0.3, 0.6)]
BARS = [(200, 40, 40), (40, 180, 60), (50, 70, 200), (224, 172, 140), (255, 255, 255), (118, 118, 118)]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_transforms(folder, cameras=CAMERAS, names=None, images=None, change=lambda pose: pose, **extra):
    names = names or [f"images/{index}.png" for index in range(len(cameras))]
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, image in zip(names, images or [photograph(camera)[0] for camera in cameras], strict=True):
        save_frames(Path(folder, name).parent, [image], [Path(name).name])
    poses = [change(np.linalg.inv(camera.world_to_camera) * [1, -1, -1, 1]).tolist() for camera in cameras]
    frames = [{"file_path": name, "transform_matrix": pose} for name, pose in zip(names, poses, strict=True)]
    c = cameras[0]
    document = {"w": c.width, "h": c.height, "fl_x": c.fx, "cx": c.cx, "cy": c.cy, "frames": frames, **extra}
    Path(folder, "transforms.json").write_text(json.dumps(document))
    return Path(folder)


def edit_frames(scene, edit):
    document = json.loads((scene / "transforms.json").read_text())
    edit(document["frames"])
    (scene / "transforms.json").write_text(json.dumps(document))


def save_sideways(folder, turns, cameras=CAMERAS[:3], names=("1.png", "2.png", "10.png")):
    """Stored so that `turns` anticlockwise quarter turns make them upright, with cameras for the stored pixels."""
    exif, stored = Image.Exif(), {}
    exif[0x0112] = {0: 1, 1: 8, 2: 3, 3: 6}[turns]
    Path(folder, "images").mkdir(parents=True)
    for name, c in zip(names, cameras, strict=True):
        Image.fromarray(np.rot90(photograph(c)[0], -turns)).save(Path(folder, "images", name), exif=exif)
        for _ in range(turns):
            pose = c.world_to_camera[[1, 0, 2, 3]] * [[-1], [1], [1], [1]]
            c = covis.Camera(c.height, c.width, c.fy, c.fx, c.height - c.cy, c.cx, pose)
        stored[name] = c
    write_colmap(Path(folder, "sparse/0"), stored)
    return Path(folder)


def numbers(cameras):
    return np.array([[c.fx / c.width, c.cx / c.width, c.cy / c.height, *c.world_to_camera.flat] for c in cameras])


def picture(frame):
    return (255 * frame.image).round().movedim(0, -1).numpy()


def test_every_command_gets_the_same_frames_order_cameras_and_masks(monkeypatch):
    from covis.consistency.scorer import Scorer
    from covis.workflows import generate

    scene, names = save_sideways("root/method/scene", 3), ["1.png", "2.png", "10.png"]
    keep = np.ones(SIZE[::-1], bool)
    keep[:30, :50] = False
    save_frames(scene / "masks", [np.rot90(keep, -3) * np.uint8(255)] * 3, names)
    seen, fit = [], Scorer.fit
    monkeypatch.setattr(Scorer, "fit", lambda self, observation: seen.append(observation) or fit(self, observation))
    covis.score(scene, cameras=scene, size=64)
    covis.compare("root", size=64, cache="cache", sed=False)
    views = covis.splat(scene, "run", steps=0).views
    for frames in ([each.frame for each in part] for part in (seen[:3], seen[3:], views)):
        assert [frame.name for frame in frames] == names
        for frame, camera in zip(frames, CAMERAS, strict=False):
            assert np.array_equal(picture(frame), photograph(camera)[0]) and np.array_equal(frame.keep, keep)

    def intercept(shot, *rest):
        raise StopIteration(shot)

    monkeypatch.setattr(generate, "_generate", intercept)
    monkeypatch.setattr(generate.MvLdm, "pretrained", lambda local: torch.nn.Identity())
    monkeypatch.setattr(torch.nn.Identity, "at_size", lambda self, size: self, raising=False)
    with pytest.raises(StopIteration) as stop:
        covis.generate(scene / "images" / "2.png", "generated", cameras=scene)
    shot, rendered = stop.value.value, covis.render_path("run", "frames", cameras=scene).cameras
    assert shot.source == 1 and np.array_equal(picture(shot.image), picture(views[1].frame))
    for cameras in ([each.camera for each in seen[:3]], [view.camera for view in views], rendered, shot.cameras):
        np.testing.assert_allclose(numbers(cameras), numbers(CAMERAS[:3]), atol=1e-9)


@pytest.mark.parametrize("turns", [1, 2])
def test_posed_photos_stored_sideways_score_and_render_as_upright_ones(turns):
    upright, sideways = save_sideways("upright", 0), save_sideways("sideways", turns)
    expected, found = (covis.score(s / "images", cameras=s, size=96).sequences[0].score for s in (upright, sideways))
    assert found == pytest.approx(expected, abs=1e-4)
    covis.splat(sideways, "run", steps=0)
    (camera,) = covis.render_path("run", "frames", frames=1).cameras
    assert camera.rotation[1, 1] > 0.95 and camera.width > camera.height


@pytest.mark.parametrize("name", ["exif-upside-down", "exif-portrait"])
def test_real_photos_stored_sideways(data, name):
    scene = data / "awkward" / name
    assert covis.score(scene, cameras=scene).sequences[0].score == pytest.approx(0.035, abs=0.015)


def test_soft_alpha_is_kept():
    views = []
    for camera in (camera_at(x=x, yaw=18 * x, zoom=1.5, size=(96, 72)) for x in (-0.3, 0, 0.3)):
        image, depth = photograph(camera, wall=False)
        alpha = np.uint8(170) * (depth > 0)
        views.append(covis.View(covis.as_frame(f"{len(views)}.png", np.dstack([image, alpha])), camera))
    drawn = covis.render(covis.splat(views, "out", steps=150, without=["dropout"]).gaussians, camera)
    assert drawn.alpha[torch.from_numpy(depth > 0)].median() == pytest.approx(170 / 255, abs=0.1)


def test_a_video_takes_numbered_cameras_in_natural_order(caplog):
    save_video(Path("a.mp4"), [photograph(camera)[0] for camera in CAMERAS[:3]])
    write_colmap(Path("model"), dict(zip(["1.png", "2.png", "10.png"], CAMERAS, strict=False)))
    views = covis.splat("a.mp4", "out", cameras="model", steps=0).views
    np.testing.assert_allclose(numbers([view.camera for view in views]), numbers(CAMERAS[:3]), atol=1e-9)
    assert "by their order" in caplog.text


@pytest.mark.parametrize("line", [False, True])
def test_swapped_cameras_are_named_and_left_out(line, caplog):
    """On a line, with nothing between the two, every other pair of views still fits."""
    cameras = [camera_at(x=x) for x in (-0.9, -0.6, -0.3, 0.2, 0.5, 0.8)]
    if not line:
        cameras = [camera_at(0.5 * np.cos(a), 0.3 * np.sin(a), yaw=5 * np.cos(a)) for a in np.arange(6.0)]
    images, swapped = [photograph(camera)[0] for camera in cameras], [*cameras[:2], *cameras[3:1:-1], *cameras[4:]]
    result = covis.splat(save_transforms("scene", swapped, images=images), "out", steps=0, size=256)
    assert result.metrics.unplaced == ["2.png", "3.png"] and "2.png, 3.png do not fit" in caplog.text


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        (lambda pose: pose * [1, -1, -1, 1], "if their y and z axes were negated"),
        (lambda pose: np.linalg.inv(pose * [1, -1, -1, 1]), "if the poses were inverted"),
        (np.transpose, "0.png: the pose matrix is transposed"),
    ],
)
def test_the_convention_that_would_fit_is_suggested(change, advice):
    cameras = [camera_at(x=x, y=0.3 - x * x, z=0.3 * x, yaw=15 * x, roll=20) for x in (-0.6, 0, 0.5)]
    with pytest.raises(covis.CovisError, match=advice):
        covis.splat(save_transforms("scene", cameras, change=change), "out", steps=0)


def test_real_shuffled_cameras_are_refused(data):
    with pytest.raises(covis.CovisError, match="do not fit the photos"):
        covis.splat(data / "awkward" / "shuffled-cameras", "out", steps=0)


def test_true_cameras_round_a_woven_cloth_are_kept(data):
    """False matches in the weave fit a geometry of their own better than they fit the true one."""
    scene = covis.load_scene(data / "scenes" / "bonsai", protocol=True).posed()
    views = scene.views(benchmark_split(len(scene), 12)[0][2:7])
    assert covis.splat(views, "out", steps=0).metrics.unplaced == []


def test_map_coordinates_give_the_same_splat():
    def far(pose):
        return pose.astype(np.float32) + np.outer([450_000, 5_200_000, 300, 0], [0, 0, 0, 1])

    near, utm = save_transforms("near"), save_transforms("utm", change=far)
    expected, found = (covis.splat(scene, f"{scene}-run", views=3, steps=60, size=96) for scene in (near, utm))
    assert found.metrics.psnr == pytest.approx(expected.metrics.psnr, abs=0.3)
    position = found.views[0].camera.position + found.metrics.offset
    np.testing.assert_allclose(position, np.add(CAMERAS[1].position, [450_000, 5_200_000, 300]), atol=1e-4)
    for cameras in (utm, "utm-run"):
        drawn = covis.render_path("utm-run", "frames", cameras=cameras, size=32, overwrite=True).cameras[1]
        np.testing.assert_allclose(drawn.position, found.views[0].camera.position, atol=1e-6)
    assert covis.score(utm, cameras=utm, size=96).sequences[0].unmatched == 0


@pytest.mark.parametrize("where", ["mask_path", "folder", "beside", "option"])
def test_masked_pixels_are_ignored_and_not_made_empty(where):
    cameras, keep = CAMERAS[::2], np.full(SIZE[::-1], 255, np.uint8)
    images, whole = [photograph(camera)[0] for camera in cameras], keep.copy()
    truth, images[1][10:50, 100:140], keep[6:54, 96:144] = images[1].copy(), (255, 0, 255), 0
    scene, names = save_transforms("scene", cameras, images=images), ["0.png", "1.png", "2.png"]
    if where == "mask_path":
        edit_frames(scene, lambda frames: frames[1].update(mask_path="elsewhere/1.png"))
    folder = {"mask_path": "elsewhere", "folder": "masks", "beside": "images", "option": "mine"}[where]
    save_frames(scene / folder, [whole, keep, whole], [name + ".mask.png" * (where == "beside") for name in names])
    options = {"masks": scene / "mine"} if where == "option" else {}
    result = covis.splat(scene, "out", steps=80, size=80, **options)
    drawn = covis.render(result.gaussians, cameras[1])
    assert result.metrics.training_views == names and drawn.alpha[15:45, 105:135].mean() > 0.9
    assert np.abs(255 * drawn.colour.movedim(0, -1).numpy() - truth)[15:45, 105:135].mean() < 20
    sequence = covis.score(scene, size=120, **options).sequences[0]
    assert sequence.frames == names and sequence.score < 0.03


@pytest.mark.parametrize("terms", [{"k1": 0.1, "k4": 0.5}, {"distortion_params": [0.1, 0, 0, 0.5, 0, 0]}])
def test_nerfstudios_distortion(terms):
    ramp = np.tile(np.arange(200, dtype=np.uint8)[:, None], (100, 1, 3))
    lens = covis.Camera(200, 100, 100, 100, 100, 50)
    (view,) = covis.load_scene(save_transforms("scene", [lens], images=[ramp], **terms)).views()
    ray = (190.5 - 100) / view.camera.fx
    assert picture(view.frame)[50, 190, 0] == pytest.approx(99.5 + 100 * ray * (1 + 0.1 * ray**2 + 0.5 * ray**8), abs=1)


def test_every_lens_model_is_colmaps():
    from covis.formats.cameras.colmap import colmap_lens

    assert zlib  # It must be loaded before pycolmap.
    pycolmap, random = pytest.importorskip("pycolmap"), np.random.default_rng(0)
    for name, number in pycolmap.CameraModelId.__members__.items():
        if 0 <= int(number) <= 16:
            lens = pycolmap.Camera.create_from_model_name(1, name, 300, 640, 480)
            lens.params = lens.params + random.uniform(0.02, 0.1, len(lens.params))
            entry, rays = colmap_lens(name, 640, 480, lens.params), random.uniform(-0.7, 0.7, (20, 2))
            found = entry.distortion(rays) * [entry.camera.fx, entry.camera.fy] + [entry.camera.cx, entry.camera.cy]
            np.testing.assert_allclose(found, lens.img_from_cam(np.c_[rays, np.ones(20)]), atol=1e-6, err_msg=name)


@pytest.mark.parametrize(("name", "tolerance"), [("hlg", 18), ("pq", 18), ("mirrored", 3)])
def test_videos_have_the_colours_that_a_player_shows(data, name, tolerance):
    bars = picture(next(covis.load_scene(data / "awkward" / f"{name}.mp4").read()))[32, 16::32]
    assert np.abs(bars - (BARS[::-1] if name == "mirrored" else BARS)).max() <= tolerance and bars.max() > 250


@pytest.mark.parametrize(("degrees", "mirrored"), [(0, True), (90, True), (90, False), (180, False), (-90, True)])
def test_videos_are_turned_mirrored_and_stretched_as_in_a_player(degrees, mirrored):
    (image,) = walk(1)
    with av.open("a.mp4", "w") as container:
        stream = container.add_stream("libx264", rate=10, options={"crf": "10", "x264-params": "sar=2/1"})
        stream.codec_context.height, stream.codec_context.width = 192, 128
        stream.set_display_rotation(degrees, hflip=mirrored)
        for frame in (av.VideoFrame.from_ndarray(image[:, ::2].copy(), format="rgb24"), None):
            container.mux(stream.encode(frame))
    shown = np.rot90(image, degrees // 90)[:, :: -1 if mirrored else 1]
    assert np.abs(picture(next(covis.load_scene("a.mp4").read())) - shown).mean() < 8


def test_a_colour_profile_is_applied():
    """The profile is sRGB's with the red and the blue primary exchanged."""
    icc = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    icc = icc.replace(b"rXYZ", b"****").replace(b"bXYZ", b"rXYZ").replace(b"****", b"bXYZ")
    icc = icc.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    Image.new("RGBA", (8, 8), (200, 40, 90, 255)).save("a.png", icc_profile=icc)
    Image.new("L", (8, 8), 77).save("b.png", icc_profile=icc)
    colour, grey = covis.load_scene(["a.png", "b.png"]).read()
    assert picture(colour)[0, 0] == pytest.approx([90, 40, 200], abs=1) and picture(grey).mean() == 77


@pytest.mark.parametrize(("name", "words"), [("cut-short.mkv", "is cut short"), ("damaged.mp4", "damaged: frame 5")])
def test_damage_to_a_video_is_named(data, name, words):
    with pytest.raises(covis.CovisError, match=words):
        covis.score(data / "awkward" / name, size=64)


def test_a_splat_uses_what_is_left_of_a_video_that_was_cut_short(caplog):
    cameras = [camera_at(x=0.1 * index, size=SIZE) for index in range(12)]
    save_video(Path("a.mkv"), [photograph(camera)[0] for camera in cameras])
    Path("a.mkv").write_bytes(Path("a.mkv").read_bytes()[: Path("a.mkv").stat().st_size * 6 // 10])
    with pytest.raises(covis.CovisError, match="cut short"):
        covis.score("a.mkv", size=64)
    write_colmap(Path("model"), {f"frame-{index:06d}.png": camera for index, camera in enumerate(cameras)})
    assert 2 < len(covis.splat("a.mkv", "out", cameras="model", steps=0, size=96).views) < 10
    assert "frames that are whole" in caplog.text


def test_the_smallest_copy_that_is_large_enough_is_used():
    scene = save_scene(Path("scene"), count=4, size=(512, 96))
    save_frames(scene / "images_2", [np.zeros((192, 1024, 3), np.uint8)] * 4, [f"view0{i}.png" for i in range(4)])
    (scene / "images").rename(scene / "images_4")
    assert covis.splat(scene, "a", views=2, size=1600, steps=0).views[0].frame.width == 512
    assert [next(covis.load_scene(scene, long_side=side).read()).width for side in (300, 600, 1600)] == [
        512,
        1024,
        1024,
    ]


def test_images_beside_the_camera_files_folder_and_one_lost_pose(caplog):
    scene = save_transforms("scene/cameras", names=[f"../images/{index}.png" for index in range(5)])
    edit_frames(scene, lambda frames: frames[3].update(transform_matrix=[[np.nan] * 4] * 4))
    assert covis.splat(scene, "out", steps=0).metrics.training_views == ["0.png", "1.png", "2.png", "4.png"]
    assert "the pose of 3.png is not finite" in caplog.text


@pytest.mark.parametrize("command", ["score", "splat"])
def test_what_cannot_be_read_is_named(command, run):
    for name in ("raw/1.DNG", "raw/2.DNG", "light/images/1.exr"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
    assert "raw/1.DNG: covis does not read DNG" in run(command, "raw", "--out", "out")[2]
    assert "1.exr: covis does not read EXR" in run(command, "light", "--out", "out")[2]
    data = bytearray((save_frames(Path("large"), walk(2)) / "1.png").read_bytes())
    data[16:24] = struct.pack(">II", 16320, 12240)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    Path("large/1.png").write_bytes(data)
    assert "1.png is over the limit of 120,000,000 pixels" in run(command, "large", "--out", "out")[2]


def test_too_many_photos_are_refused_without_opening_them(monkeypatch):
    folder, opened, original = save_frames(Path("many"), walk(1)), [], Image.open
    for index in range(1, 20_001):
        (folder / f"{index}.png").touch()
    monkeypatch.setattr(Image, "open", lambda path: opened.append(path) or original(path))
    with pytest.raises(covis.CovisError, match="20,001 is over the limit"):
        covis.splat(folder, "out")
    assert len(opened) < 5


def test_the_covisibility_pictures_are_shares_of_the_views_asked():
    class EveryoneSees:
        def encode(self, frame, tokens=None):
            return frame

        def depths(self, views, cameras, matches=None):
            seen, depth = np.ones((48, 64), bool), np.full((48, 64), 4, np.float32)
            return [covis.DepthMap(depth, {(i + 1) % 26: seen}, np.empty((0, 3))) for i in range(len(views))]

    scene = save_scene(Path("scene"), count=26, size=(64, 48))
    metrics = covis.splat(scene, "out", all_views=True, steps=0, stereo=EveryoneSees()).metrics
    assert (metrics.stereo, metrics.covisibility) == ("EveryoneSees", 1)
    assert np.array(Image.open("out/covisibility/view07.png")).min() == 255


def test_no_output_of_compare_holds_an_absolute_path(tmp_path):
    for method in "ab":
        for name in ("good", "bad"):
            save_frames(Path("root", method, name), walk(2))
    shutil.rmtree("root/b/bad")
    Path("root/b/bad.mp4").write_text("not a video")
    Path("root/a/bad/1.png").write_text("not a picture")
    assert len(covis.compare(tmp_path / "root", size=64, out="out").failed) == 2
    assert "b/bad.mp4" in Path("out/table.tex").read_text(encoding="utf-8")
    assert not [path for path in Path("out").glob("*.*") if tmp_path.name.encode() in path.read_bytes()]


def test_turning_a_camera_turns_its_picture():
    camera = replace(camera_at(0.2, 0.1, yaw=5, size=(64, 48)), fy=70)
    for quarters in (1, 2, 3):
        turned = photograph(camera.turned(quarters))[0].astype(int)
        assert np.abs(turned - np.rot90(photograph(camera)[0], quarters)).max() <= 2


@pytest.mark.parametrize("top", ["scene", "scene/images"])
def test_a_rig_keeps_each_cameras_images_in_a_subfolder(top):
    names = ["left/0.png", "left/1.png", "right/0.png"]
    for name, camera in zip(names, CAMERAS, strict=False):
        save_frames(Path(top, name).parent, [photograph(camera)[0]], [Path(name).name])
    write_colmap(Path("scene/sparse/0"), dict(zip(names, CAMERAS, strict=False)))
    scene = covis.load_scene("scene")
    assert scene.names == names == covis.load_scene("scene", own_cameras=False).names
    np.testing.assert_allclose(numbers(scene.cameras), numbers(CAMERAS[:3]), atol=1e-9)


def test_a_camera_path_beside_videos_does_not_make_them_a_scene():
    shutil.rmtree(save_transforms("clips") / "images")
    for name in ("a.mp4", "b.mp4"):
        save_video(Path("clips", name), walk(2))
    assert [sequence.name for sequence in covis.score("clips", size=64).sequences] == ["a.mp4", "b.mp4"]
