"""checkpoint.pt: what an unfinished splat run has worked out, so that the same command goes on from there."""

import logging
import time
from collections.abc import Sequence
from dataclasses import astuple
from hashlib import blake2b
from pathlib import Path
from typing import Any

import torch

from covis.runtime.errors import CovisError, reading
from covis.runtime.files import atomic_path, claim_folder
from covis.sfm.mapping import Lens, Placement, Placements
from covis.splatting.model import GaussianModel
from covis.splatting.training import TrainState
from covis.workflows.splat_frames import SplatFrames

FORMAT = 1
_PATIENCE = 30  # Saving takes at most about one part in this many of the time.


class Checkpoint:
    def __init__(
        self, folder: Path, source: SplatFrames, settings: object, results: Sequence[str], overwrite: bool
    ) -> None:
        """Claims the folder. A checkpoint of the same run shows that this was done before."""
        self._path, self._next_save = folder / "checkpoint.pt", 0.0
        self._content: dict[str, Any] = {"format": FORMAT, "run": _digest(source, settings)}
        try:
            saved = self._load()
        except CovisError:
            if not overwrite:
                raise
            saved = {}
        if saved.get("run") == self._content["run"]:
            self._content = saved
            logging.getLogger("covis").warning(f"Resuming from step {len(saved.get('losses', ()))}.")
        elif "losses" in saved and not overwrite:
            raise CovisError(
                f"{folder} holds an unfinished run with other photos or settings: repeat its command to finish it, "
                "or pass --overwrite"
            )
        else:
            claim_folder(folder, tuple(results), overwrite)

    @property
    def placements(self) -> Placements | None:
        if "placements" not in self._content:
            return None
        return {i: Placement(Lens(*lens), pose.numpy()) for i, (lens, pose) in self._content["placements"].items()}

    def keep_placements(self, placements: Placements) -> None:
        self._save(placements={i: (astuple(p.lens), torch.tensor(p.world_to_camera)) for i, p in placements.items()})

    def state(self, device: torch.device) -> TrainState:
        models = [GaussianModel.restored(state, device) for state in self._content.get("fields", [])]
        return TrainState(self._content.get("losses", []), models)

    def keep(self, state: TrainState, surely: bool = False) -> None:
        if (began := time.monotonic()) >= self._next_save or surely:
            self._save(losses=state.losses, fields=[model.state() for model in state.models])
            self._next_save = began + _PATIENCE * (time.monotonic() - began)

    def remove(self) -> None:
        """With what a killed save left behind."""
        for path in (self._path, *self._path.parent.glob(f".*.{self._path.name}")):
            path.unlink(missing_ok=True)

    def _load(self) -> dict[str, Any]:
        if not self._path.exists():
            return {}
        with reading(self._path, "a checkpoint"):
            saved = torch.load(self._path, "cpu", weights_only=True)
            if saved["format"] > FORMAT:
                raise ValueError("a newer covis wrote it")
            return saved

    def _save(self, **parts: Any) -> None:
        self._content |= parts
        with atomic_path(self._path) as temporary:
            torch.save(self._content, temporary)


def _digest(source: SplatFrames, settings: object) -> str:
    digest = blake2b(repr((settings, source.tests)).encode(errors="replace"))
    for frame in source.frames:
        digest.update(
            frame.name.encode(errors="replace") + frame.pixels.cpu().numpy().tobytes() + frame.content.tobytes()
        )
    for camera in (entry.camera for entry in source.entries or ()):
        digest.update(camera.intrinsics.tobytes() + camera.world_to_camera.tobytes())
    return digest.hexdigest()
