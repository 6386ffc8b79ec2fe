"""From posed photos to a splat, and its evaluation."""

import logging
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

from covis.formats.clips import PathName
from covis.formats.colmap import write_colmap
from covis.formats.images import write_image
from covis.formats.ply import read_ply, write_ply
from covis.formats.posed import View
from covis.formats.scenes import find_photos
from covis.geometry.gaussians import Gaussians
from covis.networks.depth import DepthModel
from covis.networks.mast3r import Mast3r
from covis.runtime.device import choose_device
from covis.runtime.errors import CovisError
from covis.runtime.files import claim_folder, to_json, write_text
from covis.runtime.limits import MAX_SPLAT_SIDE, MAX_SPLAT_VIEWS, MIN_SIDE, require_at_least, require_at_most
from covis.runtime.progress import track
from covis.splatting.evidence import Evidence
from covis.splatting.recipes.choice import RecipeChoice
from covis.splatting.selection import benchmark_split, key_views
from covis.splatting.training import train
from covis.stereo.builtin import BuiltinStereo
from covis.stereo.interface import Stereo, posed_depths
from covis.stereo.mast3r import Mast3rStereo
from covis.workflows.evaluation import evaluate, picture_names, quality_measures

FORMAT = 1
RESULTS = "scene.ply", "metrics.json", "sparse", "test", "covisibility"
_KEY_VIEWS = 24
_log = logging.getLogger("covis")


@dataclass(frozen=True)
class SplatMetrics:
    recipe: str
    host: str | None
    without: list[str]
    stereo: str
    depth_model: str | None
    steps: int
    gaussians: int
    seconds: float
    """From reading the images to the saved splat."""
    covisibility: float
    """The mean share of the other training views that see a pixel."""
    training_views: list[str]
    test_views: list[str]
    psnr: float | None = None
    ssim: float | None = None
    lpips: float | None = None
    """Means over the test views; None if there are none."""

    def to_dict(self) -> dict[str, Any]:
        return {"format": FORMAT, **asdict(self)}


@dataclass(frozen=True)
class SplatResult:
    gaussians: Gaussians = field(repr=False)
    """As read back from scene.ply."""
    views: list[View] = field(repr=False)
    """The training views, at the working size."""
    metrics: SplatMetrics


def splat(
    scene: PathName | Sequence[View],
    out: PathName,
    *,
    views: int | None = None,
    recipe: str = "fast",
    host: str | None = None,
    without: Sequence[str] = (),
    steps: int | None = None,
    stereo: str = "builtin",
    stereo_weights: PathName | None = None,
    depth_model: PathName | None = None,
    lpips: bool = False,
    size: int = 800,
    images: PathName | None = None,
    all_views: bool = False,
    seed: int = 0,
    overwrite: bool = False,
) -> SplatResult:
    """Build a splat in the folder `out`, from a scene folder or from posed views.

    `views` applies the benchmark split and evaluates on its test views. Otherwise every image trains, or 24 key
    views unless `all_views`. Images are reduced to a long side of `size`. `without` names parts of the recipe to
    switch off.
    """
    began, out = time.perf_counter(), Path(out)
    choice = RecipeChoice(recipe, host, without, depth_model is not None)
    require_at_most(size, MAX_SPLAT_SIDE, "the size")
    require_at_least(size, MIN_SIDE, "the size")
    require_at_least(steps or 0, 0, "the number of steps")
    require_at_least(seed, 0, "the seed")
    training_views, test_views = _load_views(scene, images, views, all_views, size)
    if isinstance(scene, str | PathLike) and out.resolve() == Path(scene).resolve():
        raise CovisError(f"{out} is the scene's own folder, whose cameras would be replaced: choose another")
    claim_folder(out, RESULTS, overwrite)
    model = None if depth_model is None else DepthModel(Path(depth_model).as_posix())
    measures = quality_measures(lpips and bool(test_views))

    depths = posed_depths(_make_stereo(stereo, stereo_weights), training_views)
    evidence = Evidence(training_views, depths, model, clean_maps="cleaning" not in without)
    chosen = choice(evidence)
    chosen = chosen if steps is None else replace(chosen, steps=steps)
    write_ply(out / "scene.ply", train(evidence, chosen, seed))
    seconds = time.perf_counter() - began

    write_colmap(out / "sparse" / "0", {view.frame.name: view.camera for view in training_views + test_views})
    for stale in (*out.glob("test/*.png"), *out.glob("covisibility/*.png")):
        stale.unlink()
    for name, counts in zip(picture_names(training_views), evidence.covisibility, strict=True):
        write_image(out / "covisibility" / name, (counts * (255 / (len(training_views) - 1))).round().astype("uint8"))
    saved = read_ply(out / "scene.ply")
    metrics = SplatMetrics(
        recipe=recipe,
        host=choice.resolved_host,
        without=list(without),
        stereo=stereo,
        depth_model=model.name if model else None,
        steps=chosen.steps,
        gaussians=len(saved),
        seconds=seconds,
        covisibility=evidence.scene_score,
        training_views=[view.frame.name for view in training_views],
        test_views=[view.frame.name for view in test_views],
        **evaluate(saved, test_views, measures, out / "test"),
    )
    write_text(out / "metrics.json", to_json(metrics.to_dict()))
    return SplatResult(saved, training_views, metrics)


def _make_stereo(name: str, weights: PathName | None) -> Stereo:
    if name == "mast3r":
        network = Mast3r.pretrained(name, Path(weights) if weights else None, descriptors=True)
        return Mast3rStereo(network.to(choose_device()))
    if name != "builtin" or weights:
        raise CovisError("the stereo is builtin or mast3r, and only mast3r takes --stereo-weights")
    return BuiltinStereo()


def _load_views(
    scene: PathName | Sequence[View], images: PathName | None, views: int | None, all_views: bool, size: int
) -> tuple[list[View], list[View]]:
    sources = find_photos(Path(scene), Path(images) if images else None) if isinstance(scene, str | PathLike) else scene
    require_at_least(len(sources), 2, "the number of posed images")
    chosen: list[int] = list(range(len(sources)))
    held_out: list[int] = []
    if views is not None:
        chosen, held_out = benchmark_split(len(sources), views)
    elif len(sources) > _KEY_VIEWS and not all_views:
        chosen = key_views([source.camera for source in sources], _KEY_VIEWS)
        _log.warning(f"Training on {_KEY_VIEWS} key views of the {len(sources)} images. Pass --all-views to use all.")
    require_at_most(len(chosen), MAX_SPLAT_VIEWS, "training views")
    loaded = []
    for index in track(chosen + held_out, "Reading images"):
        source = sources[index]
        # The benchmark protocol ignores lens distortion.
        view = source.within(size) if isinstance(source, View) else source.load(size, undistort=views is None)
        require_at_least(min(view.frame.width, view.frame.height), MIN_SIDE, f"the short side of {view.frame.name}")
        loaded.append(view)
    name, uses = Counter(view.frame.name for view in loaded).most_common(1)[0]
    if uses > 1:
        raise CovisError(f"{uses} views are named {name!r}: each needs a name of its own")
    return loaded[: len(chosen)], loaded[len(chosen) :]
