"""Measuring one sequence. Each kind of result is stored apart, so that asking for another repeats none."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, astuple, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from covis.consistency.movement import Movement
from covis.consistency.pairing import Pairing
from covis.consistency.pending import observations
from covis.consistency.results import CameraErrors, CameraPaths, SequenceScore
from covis.consistency.scorer import Scorer
from covis.consistency.sequence import score_scene
from covis.data.clips import Clip
from covis.data.loading import load_scene
from covis.data.scene import Scene
from covis.data.timing import frame_times
from covis.evaluation import following, sed
from covis.evaluation.cache import Cache, content_digest, digest
from covis.evaluation.measures.interface import Measure, Sampler
from covis.geometry.view import View
from covis.options import CompareOptions
from covis.quality.distributions import Samples
from covis.report.error_maps import ErrorMaps
from covis.runtime.device import workers_for
from covis.runtime.errors import CovisError, first_line, machine_failure
from covis.runtime.progress import track
from covis.workflows.score import copy_side

Arrays = dict[str, np.ndarray]
_PAIRS, _SED, _PATH = "sequence", "sed", "path"
_MAPS = "error maps"
_READING = 2
"""It rises whenever the same files are read as other frames."""


@dataclass
class Outcome:
    """What became of a sequence, and the way back to its results."""

    keys: dict[str, str] = field(default_factory=dict)
    content: str = ""
    """A digest of its files."""
    labels: list[str] = field(default_factory=list)
    """The names of its frames."""
    times: list[float] | None = None
    computed: bool = False
    """False if everything was in the cache already."""
    failure: str | None = None
    camera_failure: str | None = None
    """Bad cameras cost a sequence only the measures that need them."""
    remarks: list[str] = field(default_factory=list)
    """How it was read, as sentences with a place for the names of the sequences that they apply to."""
    requested: int | None = None
    """The `Movement` of its cameras."""
    by_motion: bool = False

    @property
    def posed(self) -> bool:
        return _SED in self.keys

    def sequence(self, cache: Cache, name: str) -> SequenceScore:
        found = SequenceScore.from_dict(_unpacked(cache.read(self.keys[_PAIRS], "sequence")))
        if _PATH in self.keys:
            errors, paths = _unpacked(cache.read(self.keys[_PATH], "path"))
            paths["standing_still"] = CameraErrors(**paths["standing_still"])
            found = replace(found, camera=CameraErrors(**errors), camera_paths=CameraPaths(**paths))
        return replace(found, name=name, frames=self.labels[: len(found.frames)])

    def error_maps(self, cache: Cache) -> ErrorMaps:
        return ErrorMaps(_unpacked(cache.read(self.keys[_PAIRS], _MAPS)))

    def medians(self, cache: Cache) -> list[float]:
        return cache.read(self.keys[_SED], "medians").tolist()

    def samples(self, cache: Cache, measure: Measure) -> Samples:
        return torch.from_numpy(cache.read(self.keys[measure.key], "samples"))


class Evaluator:
    def __init__(
        self,
        options: CompareOptions,
        scorer: Scorer,
        cache: Cache,
        measures: Mapping[str, Measure],
        cameras: Mapping[str, Path],
        masks: Mapping[str, Path],
    ) -> None:
        self._scorer, self._pairing, self._cache = scorer, Pairing(gap=options.gap), cache
        self._cameras, self._epipolar, self._side = cameras, options.sed, copy_side(options)
        self._masks, self._follow = masks, options.follow_cameras
        self._samplers: dict[str, tuple[Sampler, list[object]]] = {}
        for key, measure in {measure.key: measure for measure in measures.values()}.items():
            local = (name := getattr(options, f"{key}_weights", None)) and Path(name)
            self._samplers[key] = measure.sampler(local, scorer.device), [measure.version, _weights_digest(local)]
        method = scorer.method
        weights = map(_weights_digest, (method.stereo_weights, method.featup_weights, method.lpips_weights))
        self.workers = workers_for(scorer.device) if method.rigid else 0
        """How many sequences may be scored at once. Under the MEt3R presets, the networks fill all cores."""
        self.settings = digest(asdict(scorer.header), options.gap, *weights)
        """A digest of all that a score depends on, besides the frames."""

    def score(self, label: str, clip: Clip, *, by_motion: bool = False) -> Outcome:
        """The consistency score alone. Several threads may call this. `by_motion` pairs photos so too."""
        outcome, pairing = Outcome(), Pairing("motion") if by_motion else self._pairing
        try:
            with _blaming(clip):
                scene = self.scene(clip)
                outcome.content = content_digest(scene.files)
                outcome.labels, outcome.times = scene.labels, frame_times(scene)
            if self._scorer.method.rigid and clip.name not in self._masks and any(frame.mask for frame in scene.frames):
                outcome.remarks.append("The masks stored with {} are used: what they hide is not scored.")
            settings: list[object] = [self.settings, by_motion, _MAPS]
            self._keep(clip, outcome, _PAIRS, settings, partial(self._score, label, scene, pairing))
            outcome.by_motion = outcome.sequence(self._cache, label).pairing == "motion"
        except CovisError as error:
            return Outcome(failure=first_line(error))
        return outcome

    def complete(self, label: str, clip: Clip, outcome: Outcome) -> Outcome:
        """What `score` gave, with the measures of image quality and those that need cameras."""
        if outcome.failure:
            return outcome
        keep = partial(self._keep, clip, outcome)
        try:
            for key, (sampler, settings) in self._samplers.items():
                keep(key, settings, partial(self._sample, sampler, clip))
        except CovisError as error:
            return Outcome(failure=first_line(error))
        try:
            with _blaming(clip):
                posed = self._posed(clip, outcome)
                outcome.requested = Movement.of_cameras(posed.cameras).value if posed else None
            if posed and self._follow:
                keep(_PATH, [following.VERSION, _numbers(posed)], partial(_path, label, posed))
            if posed and self._epipolar:
                keep(_SED, [sed.VERSION, self._pairing.step, _numbers(posed)], partial(self._sed, label, posed))
        except CovisError as error:
            outcome.camera_failure = first_line(error) if self._epipolar or self._follow else None
        return outcome

    def scene(self, clip: Clip) -> Scene:
        """As it is scored."""
        return load_scene(clip, masks=self._masks.get(clip.name), long_side=self._side, own_cameras=False)

    def _sample(self, sampler: Sampler, clip: Clip) -> Arrays:
        return {"samples": sampler(self.scene(clip)).detach().cpu().numpy()}

    def _keep(
        self, clip: Clip, outcome: Outcome, kind: str, settings: list[object], compute: Callable[[], Arrays]
    ) -> None:
        key = digest(kind, _READING, outcome.content, *settings)
        if not self._cache.holds(key):
            with _blaming(clip):
                arrays = compute()
            self._cache.write(key, arrays)
            outcome.computed = True
        outcome.keys[kind] = key

    def _score(self, label: str, scene: Scene, pairing: Pairing) -> Arrays:
        maps = ErrorMaps()
        sequence = score_scene(self._scorer, scene, pairing, witness=lambda found: maps.add(found.pair), label=label)
        return {"sequence": _packed(sequence.to_dict()), _MAPS: _packed(maps.pictures)}

    def _posed(self, clip: Clip, outcome: Outcome) -> Scene | None:
        scene = load_scene(
            clip, cameras=self._cameras.get(clip.name), masks=self._masks.get(clip.name), long_side=self._side
        )
        if not scene.is_posed:
            return None
        if lacking := [frame.name for frame in scene.frames if not frame.entry]:
            raise CovisError(f"there is no camera for {lacking[0]}")
        if any("by their order" in note for note in scene.notes):
            outcome.remarks.append("The cameras or masks of {} do not name the frames, and are tied to them by order.")
        # Multi-view generators work on the square centres of wide frames, and are given the wide frames' cameras.
        entries = [frame.entry for frame in scene.frames if frame.entry]
        frame, camera = next(replace(scene, frames=[replace(scene.frames[0], entry=None)]).read()), entries[0].camera
        if frame.width != frame.height or entries[0].distortion or frame.has_shape_of(camera.width, camera.height):
            return scene
        outcome.remarks.append("The square frames of {} are taken as centre crops of the cameras' views.")
        cropped = (replace(entry, camera=entry.camera.square()) for entry in entries)
        return replace(scene, frames=[replace(f, entry=e) for f, e in zip(scene.frames, cropped, strict=True)])

    def _sed(self, label: str, scene: Scene) -> Arrays:
        seen = (observation.resized(sed.SIZE) for observation in observations(scene))
        views = (View(each.frame, each.camera) for each in track(seen, f"SED of {label}", len(scene)) if each.camera)
        return {"medians": np.fromiter(sed.median_distances(views, self._pairing), float)}


def _path(label: str, scene: Scene) -> Arrays:
    errors, paths = following.follow(scene, label)
    return {"path": _packed([asdict(errors), asdict(paths)])}


@contextmanager
def _blaming(clip: Clip) -> Iterator[None]:
    """Whatever one odd clip makes a library raise must not end a run over thousands. A failing machine must."""
    try:
        yield
    except CovisError:
        raise
    except Exception as error:
        if machine_failure(error):
            raise
        raise CovisError(f"cannot measure {clip.path}: {type(error).__name__}: {first_line(error)}") from error


def _numbers(scene: Scene) -> list[object]:
    lenses = [astuple(frame.entry.distortion) for frame in scene.frames if frame.entry]
    return [*lenses, *([*camera.intrinsics.flat, *camera.world_to_camera.flat] for camera in scene.cameras)]


def _weights_digest(local: Path | None) -> str | None:
    if local is None:
        return None
    return content_digest(sorted(local.glob("*.safetensors")) if local.is_dir() else [local])


def _packed(document: Any) -> np.ndarray:
    return np.frombuffer(json.dumps(document).encode(), np.uint8)


def _unpacked(data: np.ndarray) -> Any:
    return json.loads(data.tobytes())
