import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from synthetic import camera_at, photograph, save_frames, save_scene, save_video, walk
from test_raster import random_scene

from covis.data.loading import find_scenes, load_scene
from covis.formats.cameras.colmap import read_colmap
from covis.formats.images import read_image
from covis.formats.splats.ply import read_ply, write_ply
from covis.geometry.camera import pixel_centres
from covis.geometry.frame import as_frame, to_bytes
from covis.geometry.sampling import sample
from covis.runtime.errors import CovisError


def difference(frame, image):
    return np.abs(to_bytes(frame.image).astype(int) - image).mean()


def test_folders_videos_and_animations_are_one_clip_each(tmp_path):
    images = walk(3)
    folder = save_frames(tmp_path / "a", images, ["кадр 1.PNG", "кадр 2.jpeg", "кадр 10.webp"])
    for stray in (".DS_Store", "._кадр 1.PNG", "notes.txt"):
        (folder / stray).write_bytes(b"\0\1")
    save_frames(folder / "masks", images)
    save_video(tmp_path / "b2.mp4", images)
    Image.fromarray(images[0]).save(
        tmp_path / "b10.gif", append_images=list(map(Image.fromarray, images[1:])), save_all=True
    )
    clips = find_scenes(tmp_path)
    assert [clip.name for clip in clips] == ["a", "b2.mp4", "b10.gif"]
    for clip in clips:
        assert all(difference(frame, image) < 6 for frame, image in zip(clip.read(), images, strict=True))


def test_files_given_directly_keep_their_order(tmp_path):
    folder = save_frames(tmp_path, walk(3))
    (clip,) = find_scenes([folder / "2.png", folder / "0.png", folder / "2.png"])
    assert clip.names == ["2.png", "0.png", "2.png"]


def test_clips_with_one_name_are_told_apart(tmp_path):
    folders = [save_frames(tmp_path / method / "scene", walk(2)) for method in "ab"]
    assert len({clip.name for clip in find_scenes(folders)}) == 2


def test_rotated_photos_and_videos_come_out_upright(tmp_path):
    (image,) = walk(1)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(image)).save(tmp_path / "a.jpg", exif=exif, quality=95)
    assert difference(read_image(tmp_path / "a.jpg"), image) < 4
    save_video(tmp_path / "a.mp4", [np.rot90(image).copy()] * 2, rotation=-90)
    assert difference(next(find_scenes(tmp_path / "a.mp4")[0].read()), image) < 6


def test_sixteen_bits_cmyk_and_alpha(tmp_path):
    (image,) = walk(1)
    Image.fromarray(image[..., 0].astype(np.uint16) * 257).save(tmp_path / "deep.png")
    assert difference(read_image(tmp_path / "deep.png"), image[..., :1]) == 0
    Image.fromarray(image).convert("CMYK").save(tmp_path / "print.jpg", quality=95)
    assert difference(read_image(tmp_path / "print.jpg"), image) < 4
    alpha = np.zeros(image.shape[:2], np.uint8)
    alpha[50:] = 255
    Image.fromarray(np.dstack([image, alpha])).save(tmp_path / "cut.png")
    frame = read_image(tmp_path / "cut.png")
    assert np.array_equal(frame.mask, alpha > 0)
    assert frame.image[:, :50].min() == 1


@pytest.mark.parametrize(
    "data",
    [
        torch.rand(8, 8, 3),
        np.ones((3, 8, 8)),
        torch.full((3, 8, 8), 255.0),
        -torch.ones(3, 8, 8),
        torch.ones(3, 8, 8).long(),
        torch.full((3, 8, 8), torch.nan),
    ],
)
def test_wrong_layouts_and_ranges_are_refused(data):
    with pytest.raises(CovisError, match="picture"):
        as_frame("picture", data)


def test_llff_and_colmap_give_the_same_cameras(tmp_path):
    scene = save_scene(tmp_path, count=3)
    expected = [photo.camera for photo in load_scene(scene).posed().frames]
    rows = [
        [*np.column_stack([c.rotation[1], c.rotation[0], -c.rotation[2], c.position, [960, 1280, 1280]]).flat, 1, 9]
        for c in expected
    ]
    shutil.rmtree(scene / "sparse")
    np.save(scene / "poses_bounds.npy", np.array(rows))
    for photo, camera in zip(load_scene(scene).posed().frames, expected, strict=True):
        found = photo.camera.resized(160, 120)
        np.testing.assert_allclose(found.world_to_camera, camera.world_to_camera, atol=1e-12)
        assert (found.fx, found.cx, found.cy) == (160, 80, 60)
    (scene / "images" / "view01.png").unlink()
    with pytest.raises(CovisError, match="3 cameras for 2 images"):
        load_scene(scene)


def test_a_distorted_text_model_with_another_size_and_extension(tmp_path):
    camera = camera_at()
    ideal = photograph(camera)[0]
    centre = np.array([camera.cx, camera.cy])
    bent = straight = (pixel_centres(192, 256) - centre) / camera.fx
    for _ in range(20):
        straight = bent / (1 - 0.2 * (straight**2).sum(-1, keepdims=True))
    save_frames(tmp_path / "images", [sample(ideal, straight * camera.fx + centre)], ["a.png"])
    (tmp_path / "sparse").mkdir()
    (tmp_path / "sparse/cameras.txt").write_bytes(
        f"1 SIMPLE_RADIAL 512 384 512 {2 * camera.cx} {2 * camera.cy} -0.2\r\n".encode()
    )
    (tmp_path / "sparse/images.txt").write_bytes(b"1 1 0 0 0 0 0 0 1 a.JPG\r\n\r\n")
    (tmp_path / "sparse/points3D.txt").write_text("")
    (corrected,), (raw,) = (load_scene(tmp_path, protocol=protocol).read() for protocol in (False, True))
    assert difference(corrected, ideal) < 0.5 * difference(raw, ideal)


def test_a_rotated_image_does_not_fit_its_camera(tmp_path):
    path = save_scene(tmp_path, count=2) / "images" / "view00.png"
    Image.open(path).transpose(Image.Transpose.ROTATE_90).save(path)
    with pytest.raises(CovisError, match="cropped or rotated"):
        load_scene(tmp_path).views()


@pytest.mark.parametrize("model", ["opencv", "simple_radial"])
def test_binary_and_text_models_agree(data, model):
    binary, text = (read_colmap(data / "formats" / "colmap" / model / kind) for kind in ("bin", "txt"))
    assert binary
    for a, b in zip(binary, text, strict=True):
        assert a.name == b.name
        np.testing.assert_allclose(a.camera.world_to_camera, b.camera.world_to_camera, atol=1e-4)


@pytest.mark.parametrize("bands", [0, 3, 15])
def test_ply_has_the_original_layout_and_round_trips(tmp_path, bands):
    gaussians, _ = random_scene(0, bands=bands)
    write_ply(tmp_path / "a.ply", gaussians)
    header, _, body = (tmp_path / "a.ply").read_bytes().partition(b"end_header\n")
    table = np.frombuffer(body, "<f4").reshape(len(gaussians), 62)
    assert header.count(b"property float") == 62
    assert np.array_equal(table[:, 9 + 15 : 9 + 15 + bands], gaussians.sh_rest[:, :, 1])
    read = read_ply(tmp_path / "a.ply")
    for name in ("means", "log_scales", "opacity_logits", "sh_dc"):
        assert torch.equal(getattr(read, name), getattr(gaussians, name))
    assert torch.equal(read.sh_rest[:, :bands], gaussians.sh_rest)
    assert not read.sh_rest[:, bands:].any()
    torch.testing.assert_close(read.quaternions, torch.nn.functional.normalize(gaussians.quaternions))
