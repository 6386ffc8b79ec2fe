from dataclasses import replace

import numpy as np
import pytest
import skimage.data
import torch
from synthetic import camera_at, save_scene
from test_raster import random_scene

import covis
from covis.data.loading import load_scene
from covis.geometry.camera import inside
from covis.geometry.paths import look_at
from covis.geometry.view import View
from covis.networks.depth import DepthModel
from covis.splatting.backdrop import with_backdrop
from covis.splatting.init.clouds import sparse_cloud
from covis.splatting.init.comap import ComapInit
from covis.splatting.init.completion import complete_depths
from covis.splatting.init.monocular import align_depth
from covis.splatting.init.points import round_gaussians
from covis.splatting.losses.proximity import Proximity, train_classifier
from covis.splatting.model import GaussianModel
from covis.splatting.pseudo import pseudo_cameras
from covis.splatting.recipe import Step
from covis.splatting.recipes.choice import RecipeChoice
from covis.splatting.strategies.copruning import CoPruning
from covis.splatting.strategies.densification import Densification
from covis.splatting.training_data import TrainingData
from covis.stereo.builtin import BuiltinStereo


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    return save_scene(tmp_path_factory.mktemp("scene"))


@pytest.fixture(scope="module")
def training_data(scene):
    views, stereo = load_scene(scene).views()[::4], BuiltinStereo()
    return TrainingData(
        views, stereo.depths([stereo.encode(view.frame) for view in views], [view.camera for view in views])
    )


@pytest.fixture(scope="module")
def round_about(training_data):
    places = [3 * np.array([np.cos(angle), -0.3, np.sin(angle)]) for angle in (0, 2.1, 4.2)]
    ring = [look_at(camera_at(size=(160, 120)), place, np.zeros(3), np.array([0, 1.0, 0])) for place in places]
    return replace(
        training_data, views=[View(v.frame, camera) for v, camera in zip(training_data.views, ring, strict=True)]
    )


def save_depth_model(folder, kind):
    transformers = pytest.importorskip("transformers")
    backbone = transformers.Dinov2Config(
        hidden_size=16,
        num_hidden_layers=4,
        num_attention_heads=1,
        image_size=56,
        out_indices=[1, 2, 3, 4],
        reshape_hidden_states=False,
    )
    config = transformers.DepthAnythingConfig(
        backbone_config=backbone,
        reassemble_hidden_size=16,
        neck_hidden_sizes=[8] * 4,
        fusion_hidden_size=8,
        head_hidden_size=8,
        depth_estimation_type=kind,
        initializer_range=0.15,
    )
    torch.manual_seed(0)
    model = transformers.DepthAnythingForDepthEstimation(config).eval()
    torch.nn.init.constant_(model.head.conv3.bias, 1.0)
    model.save_pretrained(folder)
    processor = transformers.DPTImageProcessor(
        size={"height": 56, "width": 56}, keep_aspect_ratio=True, ensure_multiple_of=14
    )
    processor.save_pretrained(folder)
    return model, processor


@pytest.mark.parametrize("kind", ["relative", "metric"])
def test_the_depth_loader_agrees_with_the_models_own_processor(tmp_path, kind):
    model, processor = save_depth_model(tmp_path, kind)
    image = skimage.data.coffee()[:56, :84]
    expected = model(**processor(images=image, return_tensors="pt")).predicted_depth[0]
    loaded = DepthModel(tmp_path)
    assert loaded.relative == (kind == "relative")
    assert expected.std() > 1e-3
    torch.testing.assert_close(loaded(covis.as_frame("cup", image).image), expected, atol=1e-4, rtol=1e-3)


def test_depth_pro_gives_inverse_depth(tmp_path):
    """Its processor gives depth, so the two must multiply to a constant."""
    transformers = pytest.importorskip("transformers")
    vit = {"model_type": "dinov2", "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "patch_size": 4}
    config = transformers.DepthProConfig(
        fusion_hidden_size=8,
        patch_size=8,
        intermediate_hook_ids=[0],
        intermediate_feature_dims=[8],
        scaled_images_ratios=[0.5, 1.0],
        scaled_images_overlap_ratios=[0.0, 0.25],
        scaled_images_feature_dims=[8, 8],
        initializer_range=0.15,
        **{f"{part}_model_config": dict(vit) for part in ("image", "patch", "fov")},
    )
    torch.manual_seed(0)
    model = transformers.DepthProForDepthEstimation(config).eval().requires_grad_(False)
    torch.nn.init.constant_(model.head.layers[-2].bias, 500.0)
    processor = transformers.DepthProImageProcessor(size={"height": 32, "width": 32})
    model.save_pretrained(tmp_path), processor.save_pretrained(tmp_path)
    image = skimage.data.coffee()[:32, :32]
    depth = processor.post_process_depth_estimation(model(**processor(images=image, return_tensors="pt")), [(32, 32)])
    product = DepthModel(tmp_path).inverse_depth(covis.as_frame("cup", image).image) * depth[0]["predicted_depth"]
    assert depth[0]["predicted_depth"].log().std() > 0.01 and (product - 1).abs().max() < 1e-3


@pytest.mark.parametrize("relative", [True, False])
def test_alignment_recovers_middleburys_depth_from_an_unknown_scale_and_shift(relative):
    disparity = skimage.data.stereo_motorcycle()[2]
    depth = np.where(np.isfinite(disparity), 192.03 / (disparity + 31.086), np.nan).astype(np.float32)
    rng = np.random.default_rng(0)
    measured = depth * np.where(rng.random(depth.shape) < 0.15, rng.uniform(0.4, 2.5, depth.shape), 1)
    measured[:, :300] = np.nan
    predicted = 37 * (1 / depth if relative else depth) - 4
    assert np.nanmax(np.abs(align_depth(predicted, measured) / depth - 1)) < 0.01
    assert align_depth(-predicted, measured, [relative]) is None


def test_a_depth_model_fills_only_what_stereo_left(training_data):
    class Ramp:
        relative = False

        def __call__(self, image):
            return torch.from_numpy(np.nan_to_num(training_data.depths[0].depth, nan=7.0) * 3 + 1)

    measured, filled = training_data.depths[0].depth, complete_depths(replace(training_data, depth_model=Ramp()))[0]
    assert np.array_equal(filled[np.isfinite(measured)], measured[np.isfinite(measured)])
    assert np.isclose(filled[np.isnan(measured)], 7, rtol=1e-3).mean() > 0.95  # Other views lend a few.


def test_each_part_of_the_comap_start_adds_points(training_data):
    sparse, multi, full = (ComapInit(*parts)(training_data) for parts in ((False, False), (True, False), (True, True)))
    assert len(sparse) == len(sparse_cloud(training_data).points) < len(multi) / 3
    added = multi.means[len(sparse) :].double()
    assert torch.cdist(added, sparse.means.double()).min() > 0.999 * training_data.pixel_size
    lone = training_data.covisibility[0] == 0

    def in_lone_regions(gaussians):
        pixels = training_data.cameras[0].project(gaussians.means.numpy())[0]
        columns, rows = pixels[inside(pixels, *lone.shape)].astype(int).T
        return lone[rows, columns].sum()

    assert in_lone_regions(full) - in_lone_regions(multi) > 0.6 * lone.sum() / 9


def test_comapgs_seeds_lone_regions_only_from_a_depth_prior(training_data):
    choice = RecipeChoice("comapgs", None, (), (), False)
    assert choice(training_data).init == ComapInit(single_view=False)
    assert choice(replace(training_data, depth_model=object())).init == ComapInit(single_view=True)


def test_the_proximity_loss_pulls_towards_the_cloud_with_the_papers_weights(training_data):
    start = ComapInit()(training_data)
    nearness = train_classifier(start.means)
    floaters = (start.means[::20] * torch.tensor([1, 1, 0]) + torch.tensor([0, 0, 4.0])).requires_grad_()
    on_cloud = start.means.clone().requires_grad_()
    assert torch.autograd.grad(nearness(on_cloud).sum(), on_cloud)[0].any(1).float().mean() < 0.02
    assert nearness(start.means).mean() > 0.99
    assert nearness(floaters).mean() < 0.2

    camera, counts = training_data.cameras[0], training_data.covisibility[0]
    pixels = np.array([*(np.argwhere(counts == n)[0][::-1] + 0.5 for n in range(3)), [-9, 5], [80, 60]])
    means = torch.from_numpy(camera.unproject(pixels, np.array([4, 4, 4, 4, -4.0]))).float()
    drawn = covis.render(replace(start.map(lambda tensor: tensor[:5]), means=means), camera)
    crowded = replace(training_data)
    vars(crowded)["scene_score"] = 0.85
    assert Proximity().weights(crowded)(0, drawn).tolist() == pytest.approx([1, 1 / 2, 1 / 3, 0.5, 0.5])
    assert Proximity(False, False).weights(crowded)(0, drawn).tolist() == [1, 1, 1, 0, 0]


def test_the_proximity_loss_and_its_gradient_are_the_papers(training_data):
    start = ComapInit()(training_data)
    model = GaussianModel(replace(start, means=start.means * 1.1))
    step = Step(training_data, 1, 100, 0, training_data.views[0], [model], 0, None, np.random.default_rng(0))
    step.renderings, means = [step.render(model, step.view.camera)], model.gaussians.means
    weights = Proximity().weights(training_data)(0, step.renderings[0])
    found, expected = (
        Proximity()(training_data, start)(step),
        (weights * (1 - train_classifier(start.means)(means))).mean(),
    )
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)
    torch.testing.assert_close(*(torch.autograd.grad(len(means) * loss, means)[0] for loss in (found, expected)))


def test_pseudo_cameras_stay_near_the_training_ones(training_data, round_about):
    rng = np.random.default_rng(0)
    camera = pseudo_cameras(training_data)(rng)
    assert np.abs(camera.position).max() < 0.6
    assert camera.rotation.trace() > 2.98
    camera = pseudo_cameras(round_about)(rng)
    np.testing.assert_allclose(camera.project(np.zeros(3))[0], [camera.cx, camera.cy], atol=1e-6)
    assert 2 < np.linalg.norm(camera.position) < 4
    assert camera.rotation[1, 1] > 0.9


def test_the_backdrop_fills_every_direction_and_hides_nothing(training_data, round_about):
    subject = round_gaussians(np.zeros((20, 3)), np.ones((20, 3)), np.full(20, 0.5), opacity=0.99)
    facing = with_backdrop(training_data, subject).map(lambda tensor: tensor[len(subject) :])
    ahead, behind = (covis.render(facing, camera_at(yaw=yaw)).alpha for yaw in (10, 180))
    assert ahead.min() > 0.9 and behind.median() < 0.01
    finished = with_backdrop(round_about, subject)
    for target in np.random.default_rng(0).normal(size=(6, 3)):
        camera = look_at(round_about.cameras[0], round_about.cameras[0].position, 9 * target, np.array([0, 1.0, 0]))
        assert covis.render(finished, camera).alpha.min() > 0.9
    assert covis.render(finished, round_about.cameras[0]).colour[:, 60, 80].min() > 0.99


def test_densification_clones_small_splits_large_and_deletes_faint(training_data):
    gaussians = random_scene(0)[0].map(lambda tensor: tensor[:4])
    sizes = torch.tensor([0.005, 0.05, 0.05, 0.05]) * training_data.extent
    means = torch.tensor([[0, 0, 3.0]]).repeat(4, 1)
    model = GaussianModel(
        replace(
            gaussians,
            means=means,
            log_scales=sizes.log()[:, None].repeat(1, 3),
            opacity_logits=torch.tensor([0, 0, 0, -6.0]),
        )
    )
    step = Step(training_data, 600, 10_000, 0, training_data.views[0], [model], 0, None, np.random.default_rng(0))
    step.renderings = [step.render(model, step.view.camera)]
    strategy = Densification(5e-4, begins=0.05, ends=1, first_reset=0.2, reset_cap=0.05)
    strategy.before_backward(step)
    (step.renderings[0].screen[:, 0] @ torch.tensor([6e-4, 6e-4, 4e-4, 0]) / 80).backward()
    with torch.no_grad():
        strategy.after_backward(step)
        strategy.after_update(step)
    found = (model.gaussians.log_scales[:, 0].exp() / training_data.extent).sort().values
    assert found.tolist() == pytest.approx([0.005, 0.005, 0.05 / 1.6, 0.05 / 1.6, 0.05])


def test_copruning_removes_what_the_other_field_lacks(training_data):
    gaussians = random_scene(0)[0]
    models = [
        GaussianModel(gaussians),
        GaussianModel(replace(gaussians, means=torch.cat([gaussians.means[:1] + 99, gaussians.means[1:]]))),
    ]
    with torch.no_grad():
        CoPruning(1e-3, 0.1).after_update(
            Step(training_data, 1000, 10_000, 0, training_data.views[0], models, 0, None, None)
        )
    assert all(torch.equal(model.gaussians.means, gaussians.means[1:]) for model in models)


@pytest.mark.parametrize(
    ("recipe", "host"), [("3dgs", None), ("corgs", None), ("comapgs", None), ("fsgs", None), ("comapgs", "fsgs")]
)
def test_published_recipes_learn_the_scene(scene, tmp_path, recipe, host):
    options = {"views": 3, "recipe": recipe, "host": host, "overwrite": True}
    if "fsgs" in (recipe, host):
        with pytest.raises(covis.CovisError, match="needs a depth model"):
            covis.splat(scene, tmp_path, **options)
        save_depth_model(tmp_path / "model", "relative")
        options["depth_model"] = tmp_path / "model"
    before, after = (
        covis.splat(scene, tmp_path, steps=steps, **options).metrics for steps in (0, 220 if recipe == "3dgs" else 110)
    )
    assert after.psnr > before.psnr + 3
    assert after.gaussians != before.gaussians


def test_unknown_parts_are_refused(scene, tmp_path):
    with pytest.raises(covis.CovisError, match="edge-fill"):
        covis.splat(scene, tmp_path, without=["proximity"])
