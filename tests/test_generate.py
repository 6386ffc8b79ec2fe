import io
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial.transform import Rotation
from synthetic import camera_at, photograph, save_scene

import covis
from covis.data.loading import load_scene
from covis.formats.cameras.files import read_cameras
from covis.generation import sampling
from covis.generation.architecture import ARCHITECTURES
from covis.generation.framing import square_camera, square_pixels
from covis.generation.model import MvLdm
from covis.generation.plans import anchored, autoregressive
from covis.generation.rays import ray_maps
from covis.generation.shots import from_cameras
from covis.generation.trajectories import named_path

LINE = "0.5 0.888889 0.5 0.5 0 0 1 0 0 {} 0 1 0 0 0 0 1 0"


def save_chunks(folder, lengths):
    """Frame n is n tenths of a unit to the right, and its grey level is n."""

    def jpeg(level):
        Image.new("RGB", (64, 36), (level,) * 3).save(file := io.BytesIO(), "JPEG", quality=100)
        return torch.tensor(list(file.getvalue()), dtype=torch.uint8)

    def scene(key, length):
        cameras = torch.tensor([[float(word) for word in LINE.format(-n / 10).split()] for n in range(length)])
        images = [jpeg(n) for n in range(length)]
        return {"key": key, "url": "", "timestamps": torch.arange(length), "cameras": cameras, "images": images}

    folder.mkdir(parents=True)
    torch.save([scene(*item) for item in lengths.items()], folder / "000000.torch")
    (folder / "index.json").write_text(json.dumps(dict.fromkeys(lengths, "000000.torch")))
    return folder


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    torch.manual_seed(0)
    model = MvLdm(ARCHITECTURES["small"]).at_size(32)
    for name, parameter in model.named_parameters():
        if "proj_out" in name:
            torch.nn.init.normal_(parameter, std=0.1)
    model.save((folder := tmp_path_factory.mktemp("model")) / "model.safetensors")
    return folder


@pytest.fixture
def photo(tmp_path):
    Image.fromarray(photograph(camera_at(size=(80, 60)))[0]).save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


def test_plans_make_every_frame_once_from_frames_that_exist():
    for length in range(1, 61):
        for source in {0, length // 3, length}:
            frames = [frame for frame in range(length + 1) if frame != source]
            for count in (None, *range(1, 12), length - 1 or 1, length, length + 5):
                calls = autoregressive(frames, source) if count is None else anchored(frames, source, count)
                made = [source]
                for call in calls:
                    assert call.contexts[0] == source and set(call.contexts) <= set(made)
                    assert call.targets and len({*call.contexts, *call.targets}) <= 5
                    made += call.targets
                assert sorted(made) == list(range(length + 1))


@pytest.mark.parametrize("seed", range(40))
def test_every_frame_is_generated_once_with_its_own_camera(seed, monkeypatch):
    """The stand-in model's picture of a view is that view's rays in the world, which it can only work out from the
    picture of its last context and from the rays that it is given."""
    random = np.random.default_rng(seed)
    length, scale = int(random.integers(1, 50)), random.uniform(0.5, 2)
    cameras = [
        camera_at(zoom=random.uniform(0.7, 1.3)).placed(Rotation.random(rng=random).as_matrix(), random.normal(size=3))
        for _ in range(length + 1)
    ]
    source = int(random.integers(length + 1)) * (seed % 2)
    frames = [frame for frame in range(length + 1) if frame != source]
    calls = anchored(frames, source, int(random.integers(1, 14))) if seed % 3 else autoregressive(frames, source)
    truth, made = ray_maps(cameras, 4, 4, scale=scale), []

    def denoise(denoiser, contexts, noise, rays, steps, guidance):
        results = []
        for known, views in zip(contexts, rays, strict=True):
            reference = views[len(known) - 1]
            assert reference[:3].abs().max() < 1e-5
            turn = torch.linalg.lstsq(reference[3:].flatten(1).T, known[-1, 3:].flatten(1).T).solution.T
            world = (turn.double() @ views.flatten(2).unflatten(1, (2, 3)).double()).reshape(views.shape).float()
            world[:, :3] += known[-1, :3]
            torch.testing.assert_close(world[: len(known)], known, atol=2e-3, rtol=0)
            results.append(world[len(known) :])
            made.extend(results[-1])
        yield torch.stack(results)

    monkeypatch.setattr(sampling, "denoise", denoise)
    autoencoder = SimpleNamespace(scale=torch.ones(()), encode=lambda images, _: images, decode=lambda latents: latents)
    model = SimpleNamespace(autoencoder=autoencoder, denoiser=None, architecture=SimpleNamespace(size=4, stride=1))
    pictures = sampling.Sampler(model, 1, 3, 0, int(random.integers(1, 6)))(truth[source], cameras, calls, scale)
    assert len(made) == length
    torch.testing.assert_close(torch.stack(pictures), truth, atol=2e-3, rtol=0)


def test_the_seed_decides_the_views_and_the_batch_size_does_not(photo, weights, tmp_path):
    def pixels(name, **options):
        (scene,) = covis.generate(photo, tmp_path / name, weights=weights, frames=11, steps=2, **options).scenes
        return torch.stack([view.frame.image for view in scene.views()])

    first = pixels("first")
    assert torch.equal(first, pixels("again"))
    assert (first - pixels("single", batch=1)).abs().max() < 1.5 / 255
    assert (first - pixels("other", seed=1)).abs().mean() > 5 / 255


def test_the_output_is_a_posed_scene(photo, weights, tmp_path, run):
    arguments = "generate", photo, "--out", tmp_path / "out", "--weights", weights, "--steps", 1, "--json"
    status, out, _ = run(*arguments, "--frames", 6, "--mode", "autoregressive")
    (record,) = json.loads(out)["scenes"]
    assert (status, record["format"], record["input"]) == (0, 1, "0000.png")
    assert record["calls"][1] == {"contexts": ["0000.png", "0004.png"], "targets": ["0005.png", "0006.png"]}
    photos = load_scene(tmp_path / "out").posed().frames
    for found, camera in zip(photos, named_path("orbit", 6, None, 60), strict=True):
        np.testing.assert_allclose(found.camera.world_to_camera, camera.world_to_camera, atol=1e-9)
        np.testing.assert_allclose(found.camera.intrinsics, camera.resized(32, 32).intrinsics)
    expected = Image.open(photo).resize((43, 32), Image.Resampling.LANCZOS).crop((5, 0, 37, 32))
    np.testing.assert_array_equal(Image.open(photos[0].source), expected)

    assert "--overwrite" in run(*arguments)[2]
    assert run(*arguments, "--frames", 2, "--overwrite")[0] == 0
    assert len(list((tmp_path / "out" / "images").iterdir())) == 3
    assert sorted(path.name for path in (tmp_path / "out").glob("[!.]*")) == ["generation.json", "images", "sparse"]


def test_named_paths_go_right_and_forward():
    orbit, dolly, pan = (named_path(kind, 3, None, 60) for kind in ("orbit", "dolly", "pan"))
    for camera in orbit:
        pixel, depth = camera.project(np.array([0, 0, 4.0]))
        np.testing.assert_allclose([*pixel, depth], [camera.cx, camera.cy, 4])
    assert orbit[-1].position[0] == pytest.approx(1, abs=0.05)
    np.testing.assert_allclose(dolly[-1].position, [0, 0, 1])
    np.testing.assert_allclose([*pan[-1].position, pan[-1].rotation[2, 0]], [0, 0, 0, 0.5], atol=1e-9)


@pytest.mark.parametrize("size", [(640, 360), (90, 161)])
def test_the_square_camera_describes_the_square_picture(size):
    camera = camera_at(x=0.2, size=size)
    cropped = square_pixels(covis.as_frame("", photograph(camera)[0]), 64).movedim(0, -1).numpy()
    square = square_camera(camera, 64)
    errors = [
        np.abs(
            photograph(covis.Camera(**{**vars(square), "cx": square.cx + x, "cy": square.cy + y}))[0] / 1 - cropped
        ).mean()
        for x, y in [(0, 0), (0.5, 0), (-0.5, 0), (0, 0.5), (0, -0.5)]
    ]
    assert np.argmin(errors) == 0


def test_an_image_takes_its_own_camera_and_unknown_units_do_not_matter(weights, tmp_path):
    results = []
    for scale in (1, 40):
        scene = save_scene(tmp_path / f"scene{scale}", count=5, size=(64, 48), scale=scale)
        image = scene / "images" / "view02.png"
        (result,) = covis.generate(image, tmp_path / f"out{scale}", cameras=scene, weights=weights, steps=1).scenes
        assert result.record["input"] == "0002.png"
        for view, entry in zip(result.views(), read_cameras(scene), strict=True):
            np.testing.assert_allclose(view.camera.position, entry.camera.position, atol=1e-6)
        results.append(torch.stack([view.frame.image for view in result.views()]))
    assert (results[0] - results[1]).abs().max() < 1.5 / 255


def test_a_realestate_path_keeps_its_units_and_fits_any_photo(photo, tmp_path):
    (tmp_path / "path.txt").write_text("address\n" + "".join(f"{n} {LINE.format(-n)}\n" for n in range(5)))
    shot = from_cameras(photo, tmp_path / "path.txt", None, frames=3)
    assert (shot.source, shot.scale(), [camera.position[0] for camera in shot.cameras]) == (0, 1, [0, 1, 2, 3])


def test_an_evaluation_index(weights, tmp_path, run):
    save_chunks(tmp_path / "re10k" / "test", {"aa": 12, "bb": 12})
    index = {
        "aa": [{"context": [3], "target": [4, 5, 6, 7, 8]}, {"context": [9], "target": [7, 8, 9]}],
        "bb": None,
        "absent": {"context": [0], "target": [1]},
    }
    (tmp_path / "index.json").write_text(json.dumps(index))
    out = tmp_path / "out"
    arguments = "generate", tmp_path / "re10k", "--index", tmp_path / "index.json", "--out", out, "--weights", weights
    status, _, error = run(*arguments, "--steps", 1, "--frames", 3)
    assert status == 0 and "lacks 1 of the 3" in error
    for name, numbers, given in (("aa", [3, 4, 5, 6], 3), ("aa-2", [7, 8, 9], 9)):
        photos = load_scene(out / name).posed().frames
        assert [int(found.source.stem) for found in photos] == numbers
        assert [10 * found.camera.position[0] for found in photos] == pytest.approx(numbers)
        assert (np.array(Image.open(out / name / "images" / f"{given:04d}.png")) == given).all()

    finished = (out / "aa" / "generation.json").read_text()
    (out / "aa-2" / "images").rename(tmp_path / "lost")
    assert "another steps" in run(*arguments, "--steps", 2, "--frames", 3, "--resume")[2]
    assert run(*arguments, "--steps", 1, "--frames", 3, "--resume")[0] == 0
    assert (out / "aa" / "generation.json").read_text() == finished
    assert (out / "aa-2" / "images" / "0007.png").read_bytes() == (tmp_path / "lost" / "0007.png").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("missing.png", "missing.png"),
        ("photo.png --frames 0", "at least 1"),
        ("photo.png --frames 99999999", "over the limit"),
        ("photo.png --steps 1001", "over the limit"),
        ("photo.png --size 40", "multiple of 16"),
        ("photo.png --guidance nan", "guidance"),
        ("photo.png --amount nan", "amount"),
        ("photo.png --field-of-view 180", "field of view"),
        ("photo.png --path pan --cameras scene", "choose one"),
        ("photo.png --cameras photo.png", "has no cameras"),
        ("photo.png --index photo.png", "folder of RealEstate10K chunks"),
        ("chunks --index escape.json", "cannot name a folder"),
        ("chunks --index two.json", "one context frame"),
        ("chunks --index far.json", "frame 7 of aa"),
        ("photo.png --weights missing.ckpt", "missing.ckpt does not exist"),
        ("photo.png --weights photo.png", "cannot read photo.png"),
        ("photo.png --out scene --overwrite", "did not write"),
        ("scene/images/view00.png --cameras scene --out scene --overwrite", "would replace the input"),
    ],
)
def test_bad_input_gives_one_line(arguments, expected, photo, weights, tmp_path, monkeypatch, run):
    monkeypatch.chdir(tmp_path)
    save_scene(Path("scene"), count=2, size=(32, 32))
    save_chunks(Path("chunks"), {"aa": 2})
    for name, key, context in (("escape", "../aa", [0]), ("two", "aa", [0, 1]), ("far", "aa", [0])):
        Path(f"{name}.json").write_text(json.dumps({key: {"context": context, "target": [7]}}))
    status, out, error = run("generate", "--out", "out", "--weights", weights, *arguments.split())
    assert (status, out, error.count("\n")) == (1, "", 1)
    assert expected in error
