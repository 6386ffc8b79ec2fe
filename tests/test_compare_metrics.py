"""SED, TSED, the distances between feature sets, and the networks behind them."""

import os
import pickle

import cv2
import numpy as np
import pytest
import torch
from colmap_library import load_pycolmap
from PIL import Image
from scipy.spatial.transform import Rotation
from synthetic import camera_at, photograph, walk
from torch.jit._script import script

import covis
from covis.consistency.pairing import Pairing
from covis.data.loading import find_scenes
from covis.evaluation import sed
from covis.evaluation.measures import MEASURES
from covis.formats.cameras.files import read_cameras
from covis.geometry.camera import pixel_centres
from covis.geometry.epipolar import PlaneParallax, epipolar_distance
from covis.quality import distributions
from covis.quality.distributions import Moments, frechet_distance, kernel_distance
from covis.quality.embedders import DINOV2, I3D, INCEPTION

CPU = torch.device("cpu")


def frames_of(images):
    return [covis.as_frame(str(index), image) for index, image in enumerate(images)]


def epipolar(images, cameras):
    views = [covis.View(frame, camera) for frame, camera in zip(frames_of(images), cameras, strict=True)]
    return sed.Epipolar.of(list(sed.median_distances(views, Pairing())))


def deformed(image, random, sigma=6):
    height, width = image.shape[:2]
    field = cv2.resize(random.normal(0, sigma, (5, 5, 2)), (width, height), interpolation=cv2.INTER_CUBIC)
    grid = (pixel_centres(height, width) - 0.5 + field).astype(np.float32)
    return cv2.remap(image, grid, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)


def test_sed_has_the_original_check_values():
    first = covis.Camera(256, 256, 230.4, 230.4, 128, 128)
    second = first.placed(Rotation.from_euler("y", 5, degrees=True).as_matrix().T, np.array([0.3, 0.05, 0.1]))
    here, there = np.array([[100.0, 90], [200, 150]]), np.array([[60.0, 88], [170, 140]])
    distances = epipolar_distance(PlaneParallax.between(first, second).fundamental, here, there)
    assert distances == pytest.approx([2.7591746, 8.1888811], abs=1e-5)


def test_matches_are_those_of_colmap():
    pycolmap = load_pycolmap()
    extractor = pycolmap.FeatureExtractor.create(device=pycolmap.Device.cpu)
    first, second = (extractor.extract_from_uint8_array(image[..., 1].copy()) for image in walk(2, step=0.5))
    options = pycolmap.FeatureMatchingOptions(sift={"cpu_brute_force_matcher": True})
    expected = pycolmap.FeatureMatcher.create(options, pycolmap.Device.cpu).match(*first, *second)
    assert len(expected) > 100
    assert sed.match_descriptors(first[1].data, second[1].data).tolist() == expected.tolist()


def test_tsed_falls_with_wrong_cameras_and_deformed_images():
    cameras = [camera_at(x=0.2 * index, yaw=index) for index in range(3)]
    images, random = [photograph(camera)[0] for camera in cameras], np.random.default_rng(0)
    true = epipolar(images, cameras)
    assert (true.tsed, true.pairs, true.unmatched) == (1, 2, 0)
    assert true.sed < 0.15
    assert epipolar(images, [camera_at(y=0.2 * index) for index in range(3)]).tsed == 0
    assert epipolar([deformed(image, random) for image in images], cameras).tsed == 0


def test_sed_needs_matches_and_a_baseline():
    blank, cameras = np.full((192, 256, 3), 128, np.uint8), [camera_at(), camera_at(x=0.1)]
    assert epipolar([blank, walk(1)[0]], cameras) == sed.Epipolar(None, 0, 1, 1)
    assert epipolar([blank, blank], [camera_at(x=1), camera_at(x=1, yaw=3)]) == sed.Epipolar(None, None, 0, 0)


def test_tsed_on_real_footage(data):
    path = data / "videos" / "re10k" / "0bf152ef84195293.mp4"
    frames = list(find_scenes(path)[0].read())[:4]
    images = [np.ascontiguousarray(frame.scaled(0.8).pixels.permute(1, 2, 0)) for frame in frames]
    cameras = [entry.camera for entry in read_cameras(path.with_suffix(".txt"))][:4]
    assert epipolar(images, cameras).tsed == 1
    assert epipolar(images, cameras[::-1][:1] + cameras[:3]).sed > epipolar(images, cameras).sed


def features(seed, count, width):
    random = torch.Generator().manual_seed(seed)
    mixing = torch.randn(width, width, generator=random) / width**0.5
    return torch.randn(count, width, generator=random) @ mixing + torch.rand(width, generator=random)


@pytest.mark.parametrize(("count", "width"), [(200, 16), (10, 64), (2, 5)])
def test_frechet_distance_has_its_closed_form(count, width):
    """Scaling by s about the mean and shifting by d gives |d|² + (s − 1)²·tr Σ, also where Σ is singular."""
    first = features(0, count, width).double()
    second = 3 * (first - first.mean(0)) + first.mean(0) + 0.5
    expected = 0.25 * width + 4 * first.var(0).sum().item()
    assert frechet_distance(Moments.of(first), Moments.of(second)) == pytest.approx(expected, rel=1e-9)
    assert frechet_distance(Moments.of(first), Moments.of(first)) < 1e-9


def test_kernel_distance_has_its_closed_form():
    """Two point masses give k(a, a) + k(b, b) − 2·k(a, b)."""
    first, second = torch.ones(7, 4), torch.full((5, 4), 2.0)
    assert kernel_distance(first, second) == pytest.approx(2**3 + 5**3 - 2 * 3**3)


@pytest.mark.filterwarnings("ignore:Metric .Kernel")
def test_distances_match_torchmetrics(monkeypatch):
    from torchmetrics.image.fid import FrechetInceptionDistance
    from torchmetrics.image.kid import KernelInceptionDistance

    def theirs(metric, real, generated):
        metric.update(real, real=True)
        metric.update(generated, real=False)
        return metric.compute()

    monkeypatch.setattr(distributions, "_BLOCK", 64)
    identity, real, generated = torch.nn.Identity(), features(1, 300, 32), features(2, 300, 32)
    identity.num_features = 32
    expected = theirs(FrechetInceptionDistance(identity), real, generated[:200])
    assert MEASURES["fid"].against(real)(generated[:200]).value == pytest.approx(expected.item(), rel=1e-6)
    expected, _ = theirs(KernelInceptionDistance(identity, subsets=1, subset_size=300), real, generated)
    assert MEASURES["kid"].against(real)(generated).value == pytest.approx(expected.item(), rel=1e-5)
    torch.manual_seed(0)
    expected, spread = theirs(KernelInceptionDistance(identity, subset_size=100), real, generated[:100])
    assert kernel_distance(real, generated[:100]) == pytest.approx(expected.item(), abs=spread.item() / 2)


def test_small_samples_are_flagged():
    against = MEASURES["fd-dinov2"].against(features(0, 768, 4))
    assert [against(features(1, count, 4)).too_few for count in (767, 768)] == [True, False]
    assert against(features(1, 1, 4)).value is None
    assert MEASURES["kid"].against(torch.empty(0))(features(1, 5, 4)).value is None


def test_dinov2_matches_timm():
    timm = pytest.importorskip("timm")
    frames = frames_of(walk(2))
    reference = timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, img_size=224).eval()
    mean, deviation = (torch.tensor(reference.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    with torch.no_grad():
        expected = reference((torch.stack([DINOV2.prepare(frame) for frame in frames]) - mean) / deviation)
    torch.testing.assert_close(DINOV2.samples(DINOV2.load(None), frames, CPU), expected, atol=1e-3, rtol=0)


def test_inception_loads_a_local_checkpoint(tmp_path, monkeypatch):
    port = pytest.importorskip("torch_fidelity.feature_extractor_inceptionv3")
    with monkeypatch.context() as patch:
        patch.setattr(port, "load_state_dict_from_url", lambda *arguments, **options: {})
        patch.setattr(port.FeatureExtractorInceptionV3, "load_state_dict", lambda *arguments: None)
        reference = port.FeatureExtractorInceptionV3("inception", ["2048"])
    torch.manual_seed(0)
    for layer in reference.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    torch.save(reference.state_dict(), tmp_path / "inception.pth")
    frames = [frame.resized(299, 299) for frame in frames_of(walk(2, step=1))]
    (expected,) = reference(torch.stack([frame.pixels for frame in frames]))
    assert (expected[0] - expected[1]).abs().max() > 0.01
    found = INCEPTION.samples(INCEPTION.load(tmp_path / "inception.pth"), frames, CPU)
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)

    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "trap.pth").write_bytes(pickle.dumps(Trap(), protocol=2))
    with pytest.raises(covis.CovisError, match=r"trap\.pth"):
        INCEPTION.load(tmp_path / "trap.pth")
    assert not (tmp_path / "ran").exists()


def test_frames_are_resized_for_inception_as_clean_fid_does():
    image = walk(1)[0]
    planes = [
        Image.fromarray(plane.astype(np.float32)).resize((299, 299), Image.BICUBIC)
        for plane in image.transpose(2, 0, 1)
    ]
    expected = (np.stack(planes).clip(0, 255) - 128) / 128
    assert np.abs(INCEPTION.prepare(*frames_of([image])).numpy() - expected).max() < 1e-3


class MeanOfFrames(torch.nn.Module):
    """With the signature of the TorchScript I3D."""

    def forward(self, x: torch.Tensor, rescale: bool = True, resize: bool = True, return_features: bool = False):
        assert return_features and not rescale and not resize and x.shape[1:] == [3, 10, 224, 224]
        return x.mean([1, 3, 4])


@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_i3d_is_given_whole_clips_of_ten_frames(tmp_path):
    script(MeanOfFrames()).save(tmp_path / "i3d.pt")
    network = I3D.load(tmp_path / "i3d.pt")
    frames = frames_of(np.full((40, 60, 3), 10 * index, np.uint8) for index in range(25))
    torch.testing.assert_close(I3D.samples(network, frames, CPU), torch.arange(20).reshape(2, 10) * 20 / 255 - 1)
    assert not len(I3D.samples(network, frames[:9], CPU))

    script(torch.nn.ReLU()).save(tmp_path / "other.pt")
    with pytest.raises(covis.CovisError, match=r"other\.pt"):
        I3D.load(tmp_path / "other.pt")
