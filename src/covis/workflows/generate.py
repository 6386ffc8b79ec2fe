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
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from torch import Tensor

from covis.data.scenes import find_photos
from covis.formats.cameras.colmap import write_colmap
from covis.formats.chunks import Case, is_chunk_folder, read_chunk_index, read_evaluation_index
from covis.formats.images import read_image, write_image
from covis.generation.diffusion import TIMESTEPS
from covis.generation.framing import square_camera, square_pixels
from covis.generation.model import RELEASED, MvLdm
from covis.generation.plans import anchored, autoregressive
from covis.generation.sampling import Sampler
from covis.generation.shots import Shot, from_camera_file, from_case
from covis.generation.trajectories import FIELD_OF_VIEW, named_path
from covis.geometry.camera import Camera
from covis.geometry.frame import Frame, as_frame, to_bytes
from covis.geometry.view import View
from covis.runtime.device import choose_device
from covis.runtime.errors import CovisError, reading
from covis.runtime.files import PathName, claim_folder, to_json, write_text
from covis.runtime.limits import MAX_GENERATED_FRAMES, require_at_least, require_at_most
from covis.runtime.progress import track

FORMAT = 1
RECORD = "generation.json"
_RESULTS = RECORD, "sparse", "images"
_PATH_FRAMES = 16


@dataclass(frozen=True)
class GeneratedScene:
    folder: Path
    record: dict[str, Any] = field(repr=False)
    """As in generation.json."""

    def views(self) -> list[View]:
        """Read back from the folder, in the order of the path, with the input among them."""
        return [photo.load(self.record["size"]) for photo in find_photos(self.folder)]


@dataclass(frozen=True)
class GenerateResult:
    scenes: list[GeneratedScene]
    """One, or one for each case of an evaluation index."""


@dataclass(frozen=True)
class _Settings:
    weights: str
    mode: str
    anchors: int
    steps: int
    guidance: float
    seed: int
    frames: int | None
    size: int | None
    scale: float | None

    def __post_init__(self) -> None:
        if self.mode not in ("anchored", "autoregressive"):
            raise CovisError(f"the mode is anchored or autoregressive, not {self.mode!r}")
        require_at_least(self.anchors, 1, "the number of anchors")
        require_at_least(self.steps, 1, "the number of steps")
        require_at_most(self.steps, TIMESTEPS, "the number of steps")
        require_at_least(self.seed, 0, "the seed")
        if not 0 <= self.guidance < math.inf:
            raise CovisError(f"the guidance must be 0 or more, not {self.guidance}")
        if self.scale is not None and not 0 < self.scale < math.inf:
            raise CovisError(f"the scale must be above 0, not {self.scale}")
        if self.frames is not None:
            _check_count(self.frames)


def generate(
    image: PathName | np.ndarray | Tensor,
    out: PathName,
    *,
    path: str | None = None,
    cameras: PathName | Sequence[Camera] | None = None,
    index: PathName | None = None,
    frames: int | None = None,
    amount: float | None = None,
    field_of_view: float | None = None,
    scale: float | None = None,
    weights: PathName | None = None,
    mode: str = "anchored",
    anchors: int = 4,
    steps: int = 70,
    guidance: float = 3.0,
    size: int | None = None,
    batch: int = 4,
    device: str | None = None,
    seed: int = 0,
    resume: bool = False,
    overwrite: bool = False,
) -> GenerateResult:
    """Generate views of `image` into the folder `out`, as a posed scene.

    The cameras are those of a named `path` (an orbit by default) or of `cameras`: a camera file, or a list that starts
    with the input's. With an evaluation `index`, `image` is the folder of RealEstate10K chunks.
    """
    out, local = Path(out), Path(weights) if weights else None
    name = local.as_posix() if local else RELEASED.source
    settings = _Settings(name, mode, anchors, steps, guidance, seed, frames, size, scale)
    if sum(given is not None for given in (path, cameras, index)) > 1:
        raise CovisError("choose one of --path, --cameras and --index")
    if (cameras is not None or index is not None) and (amount, field_of_view) != (None, None):
        raise CovisError("--amount and --field-of-view shape a named path, and do not go with --cameras or --index")
    if resume and (overwrite or index is None):
        raise CovisError("--resume goes with --index, and not with --overwrite")
    require_at_least(batch, 1, "the batch")
    chosen = choose_device(device)

    @cache
    def sampler() -> Sampler:
        return Sampler(MvLdm.pretrained(local).at_size(size).to(chosen), steps, guidance, seed, batch)

    source = Path(image) if isinstance(image, str | PathLike) else as_frame("the image", image)
    inputs = [Path(given) for given in (image, cameras, weights) if isinstance(given, str | PathLike)]
    if index is None:
        shot = _make_shot(source, path, cameras, frames, amount, field_of_view)
        _check_count(len(shot.cameras) - 1)
        _claim(out, inputs, overwrite)
        return GenerateResult([_generate(shot, range(len(shot.cameras)), out, sampler(), settings)])

    cases = _find_cases(source, Path(index))
    kept = {case.name: _finished(out / case.name, settings) for case, _ in cases if resume}
    for case, _ in cases:
        _claim(out / case.name, inputs, overwrite or resume)
    scenes = []
    for case, file in track(cases, "Generating scenes"):
        scene = kept.get(case.name)
        scenes.append(scene or _generate(*from_case(case, file, frames), out / case.name, sampler(), settings))
    return GenerateResult(scenes)


def _check_count(frames: int) -> None:
    require_at_least(frames, 1, "the number of frames to generate")
    require_at_most(frames, MAX_GENERATED_FRAMES, "frames to generate")


def _make_shot(
    image: Path | Frame,
    path: str | None,
    cameras: PathName | Sequence[Camera] | None,
    frames: int | None,
    amount: float | None,
    field_of_view: float | None,
) -> Shot:
    if isinstance(cameras, str | PathLike):
        return from_camera_file(image, Path(cameras), frames)
    frame = read_image(image) if isinstance(image, Path) else image
    if cameras is not None:
        return Shot(frame, cameras[: frames and frames + 1], native=False)
    angle = FIELD_OF_VIEW if field_of_view is None else field_of_view
    return Shot(frame, named_path(path or "orbit", frames or _PATH_FRAMES, amount, angle))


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


def _claim(folder: Path, inputs: list[Path], overwrite: bool) -> None:
    """Only what an earlier run wrote is ever replaced."""
    replaced = [(folder / name).resolve() for name in _RESULTS]
    for path in inputs:
        if path.resolve() == folder.resolve() or any(map(path.resolve().is_relative_to, replaced)):
            raise CovisError(f"the results in {folder} would replace the input {path}: choose another folder")
    if not (folder / RECORD).exists() and any(path.exists() for path in replaced):
        raise CovisError(f"{folder} holds a scene that covis generate did not write: choose another folder")
    claim_folder(folder, _RESULTS, overwrite)


def _finished(folder: Path, settings: _Settings) -> GeneratedScene | None:
    if not all((folder / name).exists() for name in _RESULTS):
        return None
    with reading(folder / RECORD, "a record of generation"):
        record = json.loads((folder / RECORD).read_bytes())
        if changed := [name for name, value in asdict(settings).items() if record["settings"][name] != value]:
            raise CovisError(f"{folder / RECORD} has another {changed[0]}: resume with the same settings")
    return GeneratedScene(folder, record)


def _generate(
    shot: Shot, numbers: Sequence[int], folder: Path, sampler: Sampler, settings: _Settings
) -> GeneratedScene:
    began, size = time.perf_counter(), sampler.model.architecture.size
    cameras = [square_camera(camera, size) for camera in shot.cameras]
    targets = [place for place in range(len(cameras)) if place != shot.source]
    if settings.mode == "anchored":
        calls = anchored(targets, shot.source, settings.anchors)
    else:
        calls = autoregressive(targets, shot.source)
    scale = settings.scale or shot.scale()
    pictures = sampler(square_pixels(shot.image, size) / 255, cameras, calls, scale)
    names = [f"{number:0{max(len(str(numbers[-1])), 4)}d}.png" for number in numbers]
    record = {
        "format": FORMAT,
        "settings": asdict(settings),
        "size": size,
        "scale": scale,
        "input": names[shot.source],
        "calls": [{role: [names[f] for f in frames] for role, frames in asdict(call).items()} for call in calls],
        "seconds": time.perf_counter() - began,
    }
    with TemporaryDirectory(dir=folder, prefix=".") as temporary:
        staged = Path(temporary)
        write_text(staged / RECORD, to_json(record))
        write_colmap(staged / "sparse" / "0", dict(zip(names, cameras, strict=True)))
        for name, picture in zip(names, pictures, strict=True):
            write_image(staged / "images" / name, to_bytes(picture))
        # The record comes first and the images last, so a folder is always known as ours, and as whole or not.
        for name in ("images", "sparse"):
            if (folder / name).exists():
                (folder / name).replace(staged / f"old-{name}")
        for name in _RESULTS:
            (staged / name).replace(folder / name)
    return GeneratedScene(folder, record)
