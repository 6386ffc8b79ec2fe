"""From photos or a video to a splat, and its evaluation."""

import logging
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from os import PathLike
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from jaxtyping import UInt8

from covis.data.scenes import write_scene
from covis.formats.images import write_image
from covis.formats.splats.ply import read_ply, write_ply
from covis.geometry.gaussians import Gaussians
from covis.geometry.view import View
from covis.networks.depth import DepthModel
from covis.networks.mast3r import Mast3r
from covis.report.run_report import write_run_report
from covis.runtime.device import choose_device
from covis.runtime.errors import CovisError, listed
from covis.runtime.files import PathName, to_json, write_text
from covis.runtime.limits import MAX_SPLAT_SIDE, MIN_SIDE, require_at_least, require_at_most
from covis.runtime.progress import track
from covis.splatting.raster.cuda import splatting_device
from covis.splatting.recipes.choice import RecipeChoice
from covis.splatting.training import train
from covis.splatting.training_data import TrainingData
from covis.stereo.builtin import BuiltinStereo
from covis.stereo.interface import Stereo, posed_depths
from covis.stereo.mast3r import Mast3rStereo
from covis.workflows.checkpoint import Checkpoint
from covis.workflows.evaluation import evaluate, quality_measures
from covis.workflows.placing import place
from covis.workflows.saved import stems
from covis.workflows.splat_frames import Scene, SplatFrames, read_splat_frames
from covis.workflows.weighing import Weighed, weigh

FORMAT = 1
RESULTS = "scene.ply", "metrics.json", "sparse", "test", "covisibility", "report.html"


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
    """From reading the images to the saved splat. A resumed run counts only its last part."""
    covisibility: float
    """The mean share of the other training views that see a pixel."""
    training_views: list[str]
    test_views: list[str]
    cameras: str
    """given or recovered."""
    unplaced: list[str]
    weighed: bool
    dropped: list[str]
    """The views that weighing by consistency left out."""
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
    scene: Scene,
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
    cameras: PathName | None = None,
    all_views: bool = False,
    weigh_consistency: bool = False,
    seed: int = 0,
    overwrite: bool = False,
    device: str | torch.device | None = None,
) -> SplatResult:
    """Build a splat in the folder `out`, from a folder, a video, image files, arrays or posed views.

    Cameras are recovered if the scene has none. An unfinished run in `out` is resumed.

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
    images, cameras = (None if path is None else Path(path) for path in (images, cameras))
    source = read_splat_frames(scene, images, cameras, views, all_views, size)
    _protect_inputs(scene, source, out)
    settings = (
        recipe,
        choice.resolved_host,
        sorted(without),
        steps,
        stereo,
        str(depth_model),
        size,
        weigh_consistency,
        seed,
    )
    checkpoint = Checkpoint(out, source, settings, RESULTS + ("images",) * source.own_pictures, overwrite)
    model = None if depth_model is None else DepthModel(Path(depth_model).as_posix())
    measures = quality_measures(lpips and source.tests > 0)
    networks, trainer = choose_device(device), splatting_device(device)
    matcher = _make_stereo(stereo, stereo_weights, networks)

    placed = place(source, size, matcher, checkpoint)
    weighed = weigh(placed.training, networks) if weigh_consistency else Weighed(placed.training)
    depths = (not weigh_consistency and placed.depths) or posed_depths(matcher, weighed.believed())
    data = choice.prepare(TrainingData(weighed.views, depths, model, "cleaning" not in without, weighed.weights))
    if lost := data.unconfirmed:
        logging.getLogger("covis").warning(f"No other view confirms {listed(lost)}: the splat may be wrong there.")
    chosen = choice(data)
    start, state = chosen.init(data), checkpoint.state(trainer)
    chosen = replace(chosen, init=lambda _: start, steps=chosen.steps if steps is None else steps)
    trained = train(data, chosen, seed, state, checkpoint.keep, trainer)
    checkpoint.keep(state, surely=True)
    write_ply(out / "scene.ply", trained)
    seconds, saved = time.perf_counter() - began, read_ply(out / "scene.ply")

    write_scene(out, weighed.views + placed.test, with_images=source.own_pictures)
    tests = [evaluate(saved, view, measures) for view in track(placed.test, "Rendering test views")]
    _write_pictures(out / "test", placed.test, [drawn for drawn, _ in tests])
    shares = [(counts * (255 / (len(depths) - 1))).round().astype("uint8") for counts in data.covisibility]
    _write_pictures(out / "covisibility", weighed.views, shares)
    metrics = SplatMetrics(
        recipe=recipe,
        host=choice.resolved_host,
        without=list(without),
        stereo=stereo,
        depth_model=model.name if model else None,
        steps=chosen.steps,
        gaussians=len(saved),
        seconds=seconds,
        covisibility=data.scene_score,
        training_views=[view.frame.name for view in weighed.views],
        test_views=[view.frame.name for view in placed.test],
        cameras="given" if source.entries else "recovered",
        unplaced=placed.unplaced,
        weighed=weigh_consistency,
        dropped=[view.frame.name for view in weighed.dropped],
        **{kind: fmean(scores[kind] for _, scores in tests) for kind in measures if tests},
    )
    shown = [(view, drawn, scores["psnr"]) for view, (drawn, scores) in zip(placed.test, tests, strict=True)]
    write_run_report(out / "report.html", asdict(metrics), data, start, saved, state.losses, shown, weighed.dropped)
    write_text(out / "metrics.json", to_json(metrics.to_dict()))
    checkpoint.remove()
    return SplatResult(saved, weighed.views, metrics)


def _protect_inputs(scene: Scene, source: SplatFrames, out: Path) -> None:
    given = [scene] if isinstance(scene, str | PathLike) else scene
    if source.entries and out.resolve() in {Path(item).resolve() for item in given if isinstance(item, str | PathLike)}:
        raise CovisError(f"{out} is the scene's own folder, whose cameras would be replaced: choose another")
    written = {(out / name).resolve() for name in ("test", "covisibility", *("images",) * source.own_pictures)}
    if clashes := written & {path.parent.resolve() for path in source.files}:
        raise CovisError(f"{clashes.pop()} holds the input, and results would be written there: choose another folder")


def _write_pictures(folder: Path, views: Sequence[View], pictures: Sequence[UInt8[np.ndarray, "h w *c"]]) -> None:
    for stale in folder.glob("*.png"):
        stale.unlink()
    for stem, picture in zip(stems([view.frame.name for view in views]), pictures, strict=True):
        write_image(folder / f"{stem}.png", picture)


def _make_stereo(name: str, weights: PathName | None, device: torch.device) -> Stereo:
    if name == "mast3r":
        network = Mast3r.pretrained(name, Path(weights) if weights else None, descriptors=True)
        return Mast3rStereo(network.to(device))
    if name != "builtin" or weights:
        raise CovisError("the stereo is builtin or mast3r, and only mast3r takes --stereo-weights")
    return BuiltinStereo()
