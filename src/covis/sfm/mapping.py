"""One run of pycolmap's structure from motion, on our own matches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from jaxtyping import Float, UInt32

from covis.formats.cameras.colmap import colmap_lens, load_pycolmap
from covis.formats.cameras.entry import CameraEntry
from covis.matching.keypoints import Matches
from covis.matching.links import Pair

# pycolmap's defaults suit hundreds of photos. Lenses stay fixed until the end: a few photos do not settle them.
_OPTIONS = {
    "min_model_size": 2,
    "num_threads": 1,
    "extract_colors": False,
    "ba_refine_focal_length": False,
    "ba_refine_extra_params": False,
    "ba_global_frames_ratio": 1.5,
    "ba_global_points_ratio": 1.5,
    "ba_global_max_refinements": 1,
    "ba_global_max_num_iterations": 15,
    "ba_local_max_refinements": 1,
    "ba_local_max_num_iterations": 6,
    "mapper": {
        "init_min_num_inliers": 40,
        "init_min_tri_angle": 4,
        "init_max_forward_motion": 1.0,
        "abs_pose_min_num_inliers": 15,
        "abs_pose_min_inlier_ratio": 0.2,
        "abs_pose_max_error": 8,
        "abs_pose_refine_focal_length": False,
        "abs_pose_refine_extra_params": False,
        "filter_min_tri_angle": 0.5,
    },
    "triangulation": {"ignore_two_view_tracks": False, "min_angle": 0.5},
}
_FOCAL_FROM, _OVERRULE_FROM = 3, 8  # With this many photos a lens, a guessed or a stated focal length is refined.


@dataclass(frozen=True)
class Lens:
    """Photos with equal lenses share their intrinsics. The principal point is the centre."""

    width: int
    height: int
    focal: float
    bend: float = 0.0
    """The first coefficient of radial distortion."""

    def colmap(self) -> Any:
        parameters = [self.focal, self.width / 2, self.height / 2, self.bend]
        return load_pycolmap().Camera(model="SIMPLE_RADIAL", width=self.width, height=self.height, params=parameters)


@dataclass(frozen=True)
class Placement:
    lens: Lens
    world_to_camera: Float[np.ndarray, "4 4"]

    def entry(self) -> CameraEntry:
        lens = self.lens.colmap()
        return colmap_lens(lens.model.name, lens.width, lens.height, lens.params, self.world_to_camera)


Placements = dict[int, Placement]
"""By the index of each placed photo."""


def map_photos(
    lenses: Sequence[Lens], matches: Mapping[Pair, Matches], seed: int, keep_focal: bool, bend: bool = False
) -> Placements:
    """The largest model: upright, centred on its cameras, and with the scene about four units from them."""
    pycolmap = load_pycolmap()
    pycolmap.set_random_seed(seed)
    with TemporaryDirectory() as temporary:
        path = Path(temporary) / "matches.db"
        with pycolmap.Database.open(path) as database:
            _fill(database, lenses, matches)
        options = pycolmap.IncrementalPipelineOptions({**_OPTIONS, "random_seed": seed})
        models = pycolmap.incremental_mapping(path, temporary, temporary, options)
    model = max(models.values(), key=lambda model: model.num_reg_images(), default=None)
    if model is None or not model.num_points3D():
        return {}
    share = model.num_reg_images() / len(model.cameras)
    _adjust(model, focal=share >= (_OVERRULE_FROM if keep_focal else _FOCAL_FROM), bend=bend)
    images = sorted((image for image in model.images.values() if image.has_pose), key=lambda image: image.image_id)
    points = np.array([point.xyz for point in model.points3D.values()])
    poses = _normalised(np.array([image.cam_from_world().matrix() for image in images]), points)
    return {
        int(image.name): Placement(Lens(image.camera.width, image.camera.height, *image.camera.params[[0, 3]]), pose)
        for image, pose in zip(images, poses, strict=True)
    }


def _adjust(model: Any, focal: bool, bend: bool) -> None:
    pycolmap = load_pycolmap()
    options = pycolmap.BundleAdjustmentOptions(print_summary=False, refine_focal_length=focal, refine_extra_params=bend)
    options.ceres.loss_function_type = pycolmap.LossFunctionType.CAUCHY
    options.ceres.solver_options.mergedict({"max_num_iterations": 60, "function_tolerance": 1e-5, "num_threads": 1})
    problem = pycolmap.BundleAdjustmentConfig()
    for number in model.reg_image_ids():
        problem.add_image(number)
    problem.fix_gauge(pycolmap.BundleAdjustmentGauge.TWO_CAMS_FROM_WORLD)
    pycolmap.create_default_bundle_adjuster(options, problem, model).solve()


def _normalised(poses: Float[np.ndarray, "n 3 4"], points: Float[np.ndarray, "m 3"]) -> Float[np.ndarray, "n 4 4"]:
    rotations = poses[..., :3]
    positions = -np.einsum("nij,ni->nj", rotations, poses[..., 3])
    # People hold a camera level more surely than they hold it upright, so its right-hand axis tells more.
    rights, down = rotations[:, 0], rotations[:, 1].mean(0)
    down = np.linalg.solve(rights.T @ rights / len(rights) + 0.02 * np.eye(3), down) + 1e-9 * rotations[0, 1]
    forward = np.cross(rights[0], down)
    axes = np.array([np.cross(down, forward), down, forward])
    turned = rotations @ (axes / np.linalg.norm(axes, axis=1, keepdims=True)).T
    scale = 4 / np.median(np.linalg.norm(points - positions[0], axis=1))
    result = np.tile(np.eye(4), (len(poses), 1, 1))
    result[:, :3, :3] = turned
    result[:, :3, 3] = -scale * np.einsum("nij,nj->ni", rotations, positions - positions.mean(0))
    return result


def _fill(database: Any, lenses: Sequence[Lens], matches: Mapping[Pair, Matches]) -> None:
    pycolmap, numbers = load_pycolmap(), {}
    for lens in dict.fromkeys(lenses):
        camera = lens.colmap()
        camera.has_prior_focal_length = True
        numbers[lens] = database.write_camera(camera)
    points, indices = _numbered(len(lenses), matches)
    for index, lens in enumerate(lenses):
        database.write_image(pycolmap.Image(name=str(index), camera_id=numbers[lens], image_id=index + 1), True)
        database.write_keypoints(index + 1, points[index].astype(np.float32))
    kind = pycolmap.TwoViewGeometryConfiguration.CALIBRATED
    for (i, j), found in indices.items():
        database.write_two_view_geometry(i + 1, j + 1, pycolmap.TwoViewGeometry(inlier_matches=found, config=kind))


def _numbered(
    count: int, matches: Mapping[Pair, Matches]
) -> tuple[list[Float[np.ndarray, "n 2"]], dict[Pair, UInt32[np.ndarray, "m 2"]]]:
    """Each photo's distinct points, and the matches as indices into them, with each point used once in a pair."""
    places = {pair: found[..., 0] + 1j * found[..., 1] for pair, found in matches.items()}
    points = [
        np.unique(np.concatenate([[], *(found[:, pair.index(i)] for pair, found in places.items() if i in pair)]))
        for i in range(count)
    ]
    indices = {}
    for pair, found in places.items():
        numbered = np.column_stack([np.searchsorted(points[i], found[:, side]) for side, i in enumerate(pair)])
        for side in (0, 1):
            numbered = numbered[np.unique(numbered[:, side], return_index=True)[1]]
        indices[pair] = numbered.astype(np.uint32)
    return [np.column_stack([found.real, found.imag]) for found in points], indices
