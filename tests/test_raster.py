from dataclasses import replace

import numpy as np
import pytest
import torch
from reference_raster import harmonics, render_reference, scipy_harmonics
from scipy.spatial.transform import Rotation

from covis.geometry.camera import Camera
from covis.geometry.gaussians import Gaussians
from covis.runtime.errors import CovisError
from covis.splatting.raster.render import render


def random_scene(seed, count=61, bands=15, size=-2.0, opacity=0.0):
    """Several tiles, an off-centre principal point, and Gaussians beside and behind the camera."""
    rng = np.random.default_rng(seed)
    camera = Camera(150, 45, 70, 60, 60.3, 28.1).placed(Rotation.random(rng=rng).as_matrix(), rng.normal(size=3))
    pixels = rng.uniform([-60, -30], [210, 75], (count, 2))
    arrays = (
        camera.unproject(pixels, rng.uniform(-0.5, 4, count)),
        rng.normal(size, 0.7, (count, 3)),
        rng.normal(size=(count, 4)),
        rng.normal(opacity, 2.5, count),
        rng.normal(size=(count, 3)),
        rng.normal(0, 0.4, (count, bands, 3)),
    )
    return Gaussians(*(torch.tensor(array, dtype=torch.float32) for array in arrays)), camera


def test_twin_harmonics_are_the_real_spherical_harmonics():
    direction = torch.nn.functional.normalize(torch.randn(50, 3, generator=torch.manual_seed(0)).double(), dim=-1)
    np.testing.assert_allclose(harmonics(direction), scipy_harmonics(direction.numpy()), atol=1e-7)


@pytest.mark.parametrize(
    ("seed", "scene", "degree"),
    [
        (0, {}, 3),
        (1, {"bands": 0}, 0),
        (2, {"bands": 8}, 1),
        (3, {"size": -4.0, "count": 203}, 2),
        (4, {"size": -0.5, "opacity": 7.0}, 3),
        (5, {"size": 0.0, "count": 5, "bands": 3}, 3),
    ],
)
@pytest.mark.parametrize("optics", [{}, {"blur": 0.12, "antialiased": True}])
def test_values_and_gradients_match_the_twin(seed, scene, degree, optics):
    gaussians, camera = random_scene(seed, **scene)
    ours = (gaussians.by_column() if optics else gaussians).map(lambda tensor: tensor.clone().requires_grad_())
    twin = gaussians.map(lambda tensor: tensor.double().requires_grad_())
    background = torch.tensor([0.9, 0.1, 0.5]) * (seed % 2)
    drawn = render(ours, camera, near=0.3, sh_degree=degree, background=background, **optics)
    colour, depth, alpha = render_reference(twin, camera, 0.3, degree, **optics)
    expected = colour + (1 - alpha) * background[:, None, None], depth, alpha
    assert expected[2].max() > 0.2
    generator = torch.manual_seed(seed)
    our_loss = twin_loss = 0
    for actual, wanted in zip((drawn.colour, drawn.depth, drawn.alpha), expected, strict=True):
        # A pixel on a threshold may fall on either side of it in float32.
        agrees = (actual - wanted).abs() < 2e-4
        assert agrees.float().mean() > 0.999
        weights = torch.randn(actual.shape, generator=generator) * agrees
        our_loss, twin_loss = our_loss + (actual * weights).sum(), twin_loss + (wanted * weights).sum()
    our_loss.backward()
    twin_loss.backward()
    for (name, actual), wanted in zip(ours.tensors().items(), twin.tensors().values(), strict=True):
        if actual.numel():
            assert (actual.grad - wanted.grad).abs().max() < 2e-3 * wanted.grad.abs().max(), name


def test_frozen_view_dependent_colours_leave_the_other_gradients_as_they_are():
    gaussians, camera = random_scene(0)
    free, frozen = (gaussians.map(lambda tensor: tensor.clone().requires_grad_()) for _ in range(2))
    frozen.sh_rest.requires_grad_(False)
    for each in (free, frozen):
        render(each, camera).colour.square().sum().backward()
    *pairs, (wanted, unwanted) = zip(free.tensors().values(), frozen.tensors().values(), strict=True)
    assert all(torch.equal(a.grad, b.grad) for a, b in pairs) and wanted.grad.any() and unwanted.grad is None


@pytest.mark.parametrize("factor", [0.01, 100])
def test_the_near_plane_scales_with_the_scene(factor):
    gaussians, camera = random_scene(0)
    scaled = replace(gaussians, means=gaussians.means * factor, log_scales=gaussians.log_scales + np.log(factor))
    drawn = render(scaled, camera.placed(camera.rotation, camera.position * factor))
    assert (drawn.colour - render(gaussians, camera).colour).abs().mean() < 1e-5


def test_gradients_do_not_depend_on_the_number_of_threads(monkeypatch):
    gaussians, camera = random_scene(1)
    gradients = []
    for threads in (1, 2, 7):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        means = gaussians.means.clone().requires_grad_()
        render(replace(gaussians, means=means), camera).colour.square().sum().backward()
        gradients.append(means.grad)
    assert torch.equal(*gradients[:2]) and torch.equal(*gradients[1:])


def test_empty_and_broken_gaussians_draw_only_the_background():
    gaussians, camera = random_scene(2)
    background = torch.tensor([0.2, 0.4, 0.6])
    for scene in (gaussians.map(lambda tensor: tensor[:0]), replace(gaussians, means=gaussians.means * torch.nan)):
        assert torch.equal(render(scene, camera, background=background).colour[:, 7, 9], background)


def test_tensors_of_the_wrong_shape_are_refused():
    gaussians, camera = random_scene(3)
    with pytest.raises(CovisError, match="shapes"):
        render(replace(gaussians, quaternions=gaussians.quaternions[:5]), camera)


@pytest.mark.parametrize("length", [-2.5, -1.5, 0.0])
def test_needles_at_any_angle_match_the_twin(length):
    """Their falloff spans more than float32 holds within one box."""
    gaussians, camera = random_scene(7, count=150, bands=0, opacity=1.0)
    gaussians = replace(gaussians, log_scales=torch.tensor([length, -9, -9]).repeat(150, 1))
    expected = render_reference(gaussians.map(torch.Tensor.double), camera, 0.3, 0)[2]
    assert expected.max() > 0.5
    assert ((render(gaussians, camera, near=0.3).alpha - expected).abs() < 1e-3).float().mean() > 0.999


@pytest.mark.parametrize("seed", range(3))
def test_a_cutoff_drops_only_what_is_fainter(seed):
    gaussians, camera = random_scene(seed, count=16, size=-1.5)
    lost = []
    for one in (gaussians.map(lambda tensor, i=i: tensor[i : i + 1]) for i in range(16)):
        lost.append(render(one, camera, near=0.3).alpha - render(one, camera, near=0.3, cutoff=0.05).alpha)
    assert torch.stack(lost).min() == 0 and 0.02 < torch.stack(lost).max() < 0.0501
