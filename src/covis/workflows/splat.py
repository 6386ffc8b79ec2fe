"""From photos or a video to a splat, and its evaluation."""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

import covis
from covis.data.loading import load_scene
from covis.data.saving import scene_files, stems, write_scene
from covis.formats.images import write_image
from covis.formats.splats.ply import read_ply, write_ply
from covis.geometry.gaussians import Gaussians
from covis.geometry.view import View
from covis.networks.depth import DepthModel
from covis.options import SplatOptions
from covis.report.review import Review
from covis.report.run_report import write_run_report
from covis.runtime.device import choose_device
from covis.runtime.errors import CovisError, listed
from covis.runtime.files import to_json, write_text
from covis.runtime.limits import MAX_SPLAT_SIDE, MIN_SIDE, require_within
from covis.runtime.output import OutputFolder
from covis.runtime.progress import track
from covis.sfm.points import sparse_points
from covis.splatting.raster.cuda import splatting_device
from covis.splatting.recipes.choice import RecipeChoice
from covis.splatting.training import train
from covis.splatting.training_data import TrainingData
from covis.workflows.checkpoint import Checkpoint
from covis.workflows.command import command, say
from covis.workflows.evaluation import evaluate, quality_measures
from covis.workflows.matchers import make_stereo
from covis.workflows.placing import place
from covis.workflows.saved import preview_files, write_previews
from covis.workflows.splat_frames import SplatFrames, read_splat_frames
from covis.workflows.unrecorded import splat_files
from covis.workflows.watching import watching
from covis.workflows.weighing import Weighed, weigh

FORMAT = 1
RESULTS = "scene.ply", "metrics.json", "report.html"


@dataclass(frozen=True)
class SplatMetrics:
    version: str
    """Of covis."""
    recipe: str
    host: str | None
    without: list[str]
    losses: list[str]
    stereo: str
    depth_model: str | None
    seed: int
    size: int
    """The long side that was trained at."""
    device: str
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
    offset: list[float]
    """What to add to the saved positions to reach the given cameras' coordinates."""
    unplaced: list[str]
    """The photos for which no camera was found, or whose given camera does not fit."""
    weighed: bool
    dropped: list[str]
    """The views that weighing by consistency left out."""
    verdict: str
    """good, partial or weak."""
    verdict_reason: str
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


@command(SplatOptions)
def splat(options: SplatOptions) -> SplatResult:
    o, began, out = options, time.perf_counter(), Path(options.out)
    choice = RecipeChoice(o.recipe, o.host, o.without, o.losses, o.depth_model is not None)
    if o.depths is not None and (o.depth_model is not None or choice.name in ("3dgs", "corgs")):
        raise CovisError("--depths cannot be used with --depth-model, nor by the recipes 3dgs and corgs")
    require_within(o, size=[MIN_SIDE, MAX_SPLAT_SIDE], steps=[0], seed=[0])
    networks, trainer = choose_device(o.device), splatting_device(o.device)
    known: dict[str, Any] = {"images": o.images, "cameras": o.cameras, "intrinsics": o.intrinsics, "masks": o.masks}
    known |= {"depths": o.depths, "any_scale": True}
    scene = load_scene(o.scene, **known, long_side=o.size, protocol=o.views is not None).posed()
    if scene.is_posed and scene.path and out.exists() and out.samefile(scene.path):
        raise CovisError(f"{out} is the scene's own folder, whose cameras would be replaced: choose another")
    say(scene.notes)
    source = read_splat_frames(scene, o.views, o.all_views, o.size)
    if scene.offset.any():
        say([f"The cameras are far from their origin, so the splat is saved relative to {scene.offset.tolist()}."])

    with (
        watching(o.view, o.port, scene.name, out) as watcher,
        OutputFolder(out, "splat", scene.files, splat_files) as folder,
    ):
        recipe = o.recipe, choice.resolved_host, sorted(o.without), o.steps
        settings = *recipe, o.stereo, str(o.depth_model), o.size, o.weigh_consistency, o.seed, *o.losses
        checkpoint = Checkpoint(folder, source, settings, _results(source), o.overwrite)
        model = None if o.depth_model is None else DepthModel(Path(o.depth_model).as_posix(), networks)
        measures = quality_measures(o.lpips and source.tests > 0)
        stereo = make_stereo(o.stereo, o.stereo_weights, networks)

        # Cameras and depth.
        placed = place(source, o.size, stereo, networks, checkpoint)
        watcher.placed(placed.training)
        weighed = Weighed(placed.training, placed.matches)
        if o.weigh_consistency:
            weighed = weigh(placed.training, networks, placed.matches, stereo)
        if o.weigh_consistency or not (depths := placed.depths):
            depths = weighed.depths(stereo)
        data = TrainingData(weighed.views, depths, model, "cleaning" not in o.without, weighed.weights)
        if lost := data.unconfirmed:
            say([f"No other view confirms {listed(lost)}: the splat may be wrong there."])

        # Training.
        chosen = choice(data)
        start, state = chosen.init(data), checkpoint.state(trainer)
        chosen = replace(chosen, init=lambda _: start, steps=chosen.steps if o.steps is None else o.steps)
        trained = train(data, chosen, o.seed, state, watcher.training(start, chosen.steps, checkpoint.keep), trainer)
        checkpoint.keep(state, surely=True)
        write_ply(folder / "scene.ply", trained)
        seconds, saved = time.perf_counter() - began, read_ply(folder / "scene.ply")

        # Evaluation, and the other results.
        points = None if source.cameras else sparse_points(weighed.views, weighed.matches or {})
        write_scene(folder.staging, weighed.views + placed.test, source.own_pictures, points)
        tests = [evaluate(saved, view, measures, networks) for view in track(placed.test, "Rendering test views")]
        _write_pictures(folder / "test", placed.test, [drawn for drawn, _ in tests])
        shares = [(255 * share).round().astype(np.uint8) for share in data.covisibility_shares]
        _write_pictures(folder / "covisibility", weighed.views, shares)
        if not source.own_pictures:
            write_previews(folder.staging, weighed.views)
        left_out = [(frame, placed.unplaced[frame.name]) for frame in source.frames if frame.name in placed.unplaced]
        left_out += [(view.frame, "it disagrees with the other views") for view in weighed.dropped]
        review = Review.of(saved, weighed.views, [share > 0 for share in shares], len(left_out))
        watcher.closing_note = review.line
        metrics = SplatMetrics(
            version=covis.__version__,
            recipe=choice.name,
            host=choice.resolved_host,
            without=list(o.without),
            losses=list(o.losses),
            stereo=o.stereo if isinstance(o.stereo, str) else type(o.stereo).__name__,
            depth_model=model.name if model else None,
            seed=o.seed,
            size=max(max(camera.width, camera.height) for camera in data.cameras),
            device=str(trainer),
            steps=len(state.losses),
            gaussians=len(saved),
            seconds=seconds,
            covisibility=data.scene_score,
            training_views=[view.frame.name for view in weighed.views],
            test_views=[view.frame.name for view in placed.test],
            cameras="given" if source.cameras else "recovered",
            offset=scene.offset.tolist(),
            unplaced=list(placed.unplaced),
            weighed=o.weigh_consistency,
            dropped=[view.frame.name for view in weighed.dropped],
            verdict=review.verdict[0],
            verdict_reason=review.verdict[1],
            **{kind: fmean(scores[kind] for _, scores in tests) for kind in measures if tests},
        )
        shown = [(view, drawn, scores["psnr"]) for view, (drawn, scores) in zip(placed.test, tests, strict=True)]
        training = (start, saved), state.losses, shown, left_out, weighed.weights
        write_run_report(folder / "report.html", scene.name, asdict(metrics), review, *training)
        write_text(folder / "metrics.json", to_json(metrics.to_dict()))
    return SplatResult(saved, weighed.views, metrics)


def _results(source: SplatFrames) -> list[str]:
    names, split = list(map(source.saved_name, source.frames)), len(source.frames) - source.tests
    parts = ("covisibility", names[:split]), ("test", names[split:])
    pictures = [f"{part}/{stem}.png" for part, views in parts for stem in stems(views)]
    masks = ["masks/"] if source.own_pictures and any(frame.keep is not None for frame in source.frames) else []
    previews = [] if source.own_pictures else preview_files(names[:split])
    return [*RESULTS, *pictures, *previews, *masks, *scene_files(names if source.own_pictures else None)]


def _write_pictures(folder: Path, views: Sequence[View], pictures: Sequence[np.ndarray]) -> None:
    for stem, picture in zip(stems([view.frame.name for view in views]), pictures, strict=True):
        write_image(folder / f"{stem}.png", picture)
