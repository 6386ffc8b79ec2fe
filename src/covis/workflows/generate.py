"""From one image to a posed scene of generated views."""

import json
import logging
import math
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any

from covis.data.loading import load_scene
from covis.data.saving import scene_files, write_scene
from covis.formats.chunks import Case, is_chunk_folder, read_chunk_index, read_evaluation_index
from covis.formats.images import read_image
from covis.generation.diffusion import TIMESTEPS
from covis.generation.framing import square_camera, square_pixels
from covis.generation.model import RELEASED, MvLdm
from covis.generation.plans import anchored, autoregressive
from covis.generation.sampling import Sampler
from covis.generation.shots import Shot, from_cameras, from_case
from covis.generation.trajectories import FIELD_OF_VIEW, named_path
from covis.geometry.frame import Frame, as_frame
from covis.geometry.view import View
from covis.options import GenerateOptions
from covis.runtime.device import choose_device
from covis.runtime.errors import CovisError, reading
from covis.runtime.files import to_json, write_text
from covis.runtime.limits import MAX_GENERATED_FRAMES, require_at_least, require_at_most, require_within
from covis.runtime.output import OutputFolder
from covis.runtime.progress import track
from covis.workflows.command import command
from covis.workflows.unrecorded import generation_files

FORMAT = 1
RECORD = "generation.json"
_PATH_FRAMES = 16
_KEPT = "mode", "anchors", "steps", "guidance", "seed", "frames", "size", "scale"  # The settings in the record.


@dataclass(frozen=True)
class GeneratedScene:
    folder: Path
    record: dict[str, Any] = field(repr=False)
    """As in generation.json."""

    def views(self) -> list[View]:
        """Read back from the folder, in the order of the path, with the input among them."""
        return load_scene(self.folder).posed().views()


@dataclass(frozen=True)
class GenerateResult:
    scenes: list[GeneratedScene]
    """One, or one for each case of an evaluation index."""


@command(GenerateOptions)
def generate(options: GenerateOptions) -> GenerateResult:
    o, out, local = options, Path(options.out), Path(options.weights) if options.weights else None
    _check(o)
    settings = {"weights": local.as_posix() if local else RELEASED.source} | {name: getattr(o, name) for name in _KEPT}
    device = choose_device(o.device, mps=True)

    @cache
    def sampler() -> Sampler:
        return Sampler(MvLdm.pretrained(local).at_size(o.size).to(device), o.steps, o.guidance, o.seed, o.batch)

    def make(shot: Shot, numbers: Sequence[int], path: Path) -> GeneratedScene:
        names = [f"{number:0{max(len(str(numbers[-1])), 4)}d}.png" for number in numbers]
        with OutputFolder(path, "generate", [*inputs, *shot.files], generation_files) as folder:
            folder.claim([RECORD, *scene_files(names)], o.overwrite or o.resume)
            return _generate(shot, names, folder, sampler(), settings)

    source = Path(o.image) if isinstance(o.image, str | PathLike) else as_frame("the image", o.image).to("cpu")
    inputs = [given for given in (source, local) if isinstance(given, Path)]
    if o.index is None:
        shot = _make_shot(source, o)
        _check_count(len(shot.cameras) - 1)
        return GenerateResult([make(shot, range(len(shot.cameras)), out)])

    cases = _find_cases(source, Path(o.index))
    with OutputFolder(out, "generate"):
        kept = {case.name: _finished(out / case.name, settings) for case, _ in cases if o.resume}
        for path in filter(Path.exists, (out / case.name for case, _ in cases)):  # Refuse now, and not hours later.
            with OutputFolder(path, "generate", inputs, generation_files) as folder:
                folder.claim([RECORD, *scene_files([])], o.overwrite or o.resume)
        work = track(cases, "Generating scenes")
        return GenerateResult(
            [kept.get(c.name) or make(*from_case(c, file, o.frames), out / c.name) for c, file in work]
        )


def _check(o: GenerateOptions) -> None:
    require_within(o, anchors=[1], batch=[1], seed=[0], steps=[1, TIMESTEPS], frames=[1, MAX_GENERATED_FRAMES])
    if not 0 <= o.guidance < math.inf:
        raise CovisError(f"the guidance must be 0 or more, not {o.guidance}")
    if o.scale is not None and not 0 < o.scale < math.inf:
        raise CovisError(f"the scale must be above 0, not {o.scale}")
    if sum(given is not None for given in (o.path, o.cameras, o.index)) > 1:
        raise CovisError("choose one of --path, --cameras and --index")
    if (o.cameras is not None or o.index is not None) and (o.amount, o.field_of_view) != (None, None):
        raise CovisError("--amount and --field-of-view shape a named path, and do not go with --cameras or --index")
    if o.resume and (o.overwrite or o.index is None):
        raise CovisError("--resume goes with --index, and not with --overwrite")


def _check_count(frames: int) -> None:
    require_at_least(frames, 1, "the number of frames to generate")
    require_at_most(frames, MAX_GENERATED_FRAMES, "frames to generate")


def _make_shot(image: Path | Frame, o: GenerateOptions) -> Shot:
    if o.cameras is not None:
        return from_cameras(image, o.cameras, o.intrinsics, o.frames)
    angle = FIELD_OF_VIEW if o.field_of_view is None else o.field_of_view
    cameras = named_path(o.path or "orbit", o.frames or _PATH_FRAMES, o.amount, angle)
    return Shot(read_image(image) if isinstance(image, Path) else image, cameras)


def _find_cases(chunks: Path | Frame, index: Path) -> list[tuple[Case, Path]]:
    """The cases whose scenes are among the chunks, each with its file."""
    folder = next(filter(is_chunk_folder, [chunks, chunks / "test"]), None) if isinstance(chunks, Path) else None
    if folder is None:
        raise CovisError("with --index, the input is a folder of RealEstate10K chunks, which holds an index.json")
    files, listed = read_chunk_index(folder), read_evaluation_index(index)
    cases = [(case, files[case.key]) for case in listed if case.key in files]
    if not cases:
        raise CovisError(f"{folder} holds none of the scenes of {index}")
    for case, _ in cases:
        if len(case.context) != 1 or not set(case.target) - set(case.context):
            raise CovisError(f"{index} must give {case.key} one context frame, and some other frames as targets")
        _check_count(len(set(case.target)))
    if len(cases) < len(listed):
        logging.getLogger("covis").warning(f"{folder} lacks {len(listed) - len(cases)} of the {len(listed)} cases.")
    return cases


def _finished(folder: Path, settings: dict[str, Any]) -> GeneratedScene | None:
    """The model takes its place last."""
    if not all((folder / name).exists() for name in (RECORD, "images", "sparse/0/points3D.bin")):
        return None
    with reading(folder / RECORD, "a record of generation"):
        record = json.loads((folder / RECORD).read_bytes())
        if changed := [name for name, value in settings.items() if record["settings"][name] != value]:
            raise CovisError(f"{folder / RECORD} has another {changed[0]}: resume with the same settings")
    return GeneratedScene(folder, record)


def _generate(
    shot: Shot, names: list[str], folder: OutputFolder, sampler: Sampler, settings: dict[str, Any]
) -> GeneratedScene:
    began, size = time.perf_counter(), sampler.model.architecture.size
    cameras = [square_camera(camera, size) for camera in shot.cameras]
    targets = [place for place in range(len(cameras)) if place != shot.source]
    if settings["mode"] == "anchored":
        calls = anchored(targets, shot.source, settings["anchors"])
    else:
        calls = autoregressive(targets, shot.source)
    scale = settings["scale"] or shot.scale()
    pictures = sampler(square_pixels(shot.image, size) / 255, cameras, calls, scale)
    record = {
        "format": FORMAT,
        "settings": settings,
        "size": size,
        "scale": scale,
        "input": names[shot.source],
        "calls": [{role: [names[f] for f in frames] for role, frames in asdict(call).items()} for call in calls],
        "seconds": time.perf_counter() - began,
    }
    write_text(folder / RECORD, to_json(record))
    frames = map(Frame, names, pictures)
    views = [View(frame, camera.shifted(-shot.offset)) for frame, camera in zip(frames, cameras, strict=True)]
    write_scene(folder.staging, views, with_images=True)
    return GeneratedScene(folder.path, record)
