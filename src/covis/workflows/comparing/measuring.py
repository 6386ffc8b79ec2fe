"""Measuring one sequence. Each kind of result is stored apart, so that asking for another repeats none."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from covis.consistency.pairing import Pairing
from covis.consistency.results import PairScore
from covis.consistency.scorer import Scorer
from covis.consistency.sequence import score_pairs
from covis.data.clips import Clip
from covis.data.methods import own_cameras
from covis.evaluation import sed
from covis.evaluation.cache import Cache, content_digest, digest
from covis.formats.cameras.entry import CameraEntry
from covis.geometry.view import View
from covis.quality.distributions import Samples
from covis.quality.embedders import Embedder
from covis.report.exhibits import WorstPairs
from covis.runtime.errors import CovisError, first_line
from covis.runtime.progress import track
from covis.workflows.observations import Known, camera_entries, observe
from covis.workflows.score import too_short

Arrays = dict[str, np.ndarray]
_PAIRS, _SED = "pairs", "sed"


@dataclass
class Outcome:
    """What became of a sequence, and the way back to its results."""

    keys: dict[str, str] = field(default_factory=dict)
    computed: bool = False
    """False if everything was in the store already."""
    failure: str | None = None
    camera_failure: str | None = None
    """Bad cameras cost a sequence only its SED."""
    cropped: bool = False
    """Whether its frames were taken for centre crops of what the cameras saw."""

    @property
    def posed(self) -> bool:
        return _SED in self.keys

    def pairs(self, store: Cache) -> list[PairScore]:
        return [PairScore(**pair) for pair in _unpacked(store.read(self.keys[_PAIRS], "pairs"))]

    def pictures(self, store: Cache, pair: PairScore) -> list[str]:
        """For one of the sequence's worst pairs."""
        return _unpacked(store.read(self.keys[_PAIRS], "pictures"))[str(pair.first)]

    def medians(self, store: Cache) -> list[float]:
        return store.read(self.keys[_SED], "medians").tolist()

    def samples(self, store: Cache, embedder: Embedder) -> Samples:
        return torch.from_numpy(store.read(self.keys[embedder.name], "samples"))


class Evaluator:
    def __init__(
        self,
        scorer: Scorer,
        pairing: Pairing,
        store: Cache,
        embedders: Mapping[Embedder, Path | None],
        cameras: Mapping[str, Path],
        epipolar: bool,
    ) -> None:
        self._scorer, self._pairing, self._store = scorer, pairing, store
        self._cameras, self._epipolar = cameras, epipolar
        self._networks = {embedder: embedder.load(local).to(scorer.device) for embedder, local in embedders.items()}
        self._weights = {embedder: _weights_digest(local) for embedder, local in embedders.items()}
        method = scorer.method
        weights = map(_weights_digest, (method.stereo_weights, method.featup_weights, method.lpips_weights))
        self.settings = digest(asdict(scorer.header), pairing.gap, *weights)
        """A digest of all that a score depends on, besides the frames."""

    def measure(self, label: str, clip: Clip) -> Outcome:
        outcome = Outcome()

        def keep(kind: str, settings: list[object], compute: Callable[[], Arrays]) -> None:
            key = digest(kind, content, *settings)
            if not self._store.holds(key):
                with _blaming(clip):
                    arrays = compute()
                self._store.write(key, arrays)
                outcome.computed = True
            outcome.keys[kind] = key

        try:
            with _blaming(clip):
                content = content_digest(clip.files)
            keep(_PAIRS, [self.settings], partial(self._score, label, clip))
            for embedder, weights in self._weights.items():
                keep(embedder.name, [embedder.version, weights], partial(self._embed, label, clip, embedder))
        except CovisError as error:
            return Outcome(failure=first_line(error))
        try:
            with _blaming(clip):
                entries, outcome.cropped = self._camera_entries(clip)
            if entries:
                settings = [sed.VERSION, self._pairing.gap, *map(_numbers, entries)]
                keep(_SED, settings, partial(self._sed, label, clip, entries))
        except CovisError as error:
            outcome.camera_failure = first_line(error)
        return outcome

    def _score(self, label: str, clip: Clip) -> Arrays:
        pairs, worst = [], WorstPairs(self._scorer.header)
        scored = score_pairs(self._scorer, observe(clip, Known()), self._pairing)
        for pair, frames in track(scored, f"Scoring {label}", clip.length and self._pairing.count(clip.length)):
            pairs.append(pair.to_dict())
            worst.add(pair, frames)
        if not pairs:
            raise too_short(clip, self._pairing.gap)
        pictures = {exhibit.pair.first: exhibit.pictures for exhibit in worst.exhibits}
        return {"pairs": _packed(pairs), "pictures": _packed(pictures)}

    def _embed(self, label: str, clip: Clip, embedder: Embedder) -> Arrays:
        frames = track(clip.frames(), f"Features of {label}", clip.length)
        return {"samples": embedder.samples(self._networks[embedder], frames, self._scorer.device).numpy()}

    def _camera_entries(self, clip: Clip) -> tuple[list[CameraEntry], bool]:
        """Multi-view generators work on the square centres of wide frames, and are given the wide frames' cameras."""
        entries = self._epipolar and camera_entries(self._cameras.get(clip.name) or own_cameras(clip), clip)
        if not entries:
            return [], False
        frame, first = next(clip.frames()), entries[0]
        if (
            frame.width != frame.height
            or first.distortion
            or frame.has_shape_of(first.camera.width, first.camera.height)
        ):
            return entries, False
        return [replace(entry, camera=entry.camera.square()) for entry in entries], True

    def _sed(self, label: str, clip: Clip, entries: list[CameraEntry]) -> Arrays:
        seen = (observation.resized(sed.SIZE) for observation in observe(clip, Known(entries)))
        views = (View(each.frame, each.camera) for each in track(seen, f"SED of {label}", clip.length) if each.camera)
        return {"medians": np.fromiter(sed.median_distances(views, self._pairing), float)}


@contextmanager
def _blaming(clip: Clip) -> Iterator[None]:
    """Whatever one odd clip makes a library raise must not end a run over thousands."""
    try:
        yield
    except CovisError:
        raise
    except Exception as error:
        raise CovisError(f"cannot measure {clip.path}: {type(error).__name__}: {first_line(error)}") from error


def _numbers(entry: CameraEntry) -> list[float]:
    """A lens is known by what it does to a few points."""
    camera = entry.camera
    probes = np.array([[0, 0], [0.9, 0.2], [0.3, 0.7]]) * [camera.width, camera.height]
    bent = entry.distortion(probes) if entry.distortion else probes
    return np.concatenate([camera.intrinsics, camera.world_to_camera, bent], axis=None).tolist()


def _weights_digest(local: Path | None) -> str | None:
    if local is None:
        return None
    return content_digest(sorted(local.glob("*.safetensors")) if local.is_dir() else [local])


def _packed(document: Any) -> np.ndarray:
    return np.frombuffer(json.dumps(document).encode(), np.uint8)


def _unpacked(data: np.ndarray) -> Any:
    return json.loads(data.tobytes())
