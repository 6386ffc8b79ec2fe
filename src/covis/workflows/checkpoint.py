"""checkpoint.pt: what an unfinished splat run has worked out, so that the same command goes on from there."""

import logging
import re
import time
from copy import deepcopy
from dataclasses import astuple
from hashlib import blake2b
from pathlib import Path
from typing import Any

import numpy as np
import torch

import covis
from covis.runtime.errors import CovisError, reading
from covis.runtime.output import OutputFolder
from covis.sfm.placements import Lens, Placement
from covis.sfm.recovery import Recovery
from covis.splatting.model import GaussianModel
from covis.splatting.training import TrainState
from covis.workflows.splat_frames import SplatFrames

FORMAT = 1
CHECKPOINT = "checkpoint.pt"
_SET_ASIDE = "checkpoint-0.2.0.pt"
_PATIENCE = 30  # Saving takes at most about one part in this many of the time.
_NUMPY_SCALARS: list[Any] = [np.float64(0).__reduce__()[0], np.dtype, np.dtypes.Float64DType]  # 0.2.0 stored lenses so.
_log = logging.getLogger("covis")


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Mapped, as a generator's holds gigabytes."""
    with reading(path, "a checkpoint"), torch.serialization.safe_globals(_NUMPY_SCALARS):
        return dict(torch.load(path, "cpu", weights_only=True, mmap=True))


class Checkpoint:
    def __init__(
        self, folder: OutputFolder, source: SplatFrames, settings: object, results: list[str], restart: bool
    ) -> None:
        """Claims `results`, unless the folder holds a checkpoint of the same run, which did so before."""
        self._folder, self._next_save = folder, 0.0
        self._content: dict[str, Any] = {"format": FORMAT, "run": _digest(source, settings)}
        saved = deepcopy(read_checkpoint(folder.path / CHECKPOINT)) if folder.owns(CHECKPOINT) and not restart else {}
        if saved.get("format", FORMAT) > FORMAT:
            raise CovisError(f"a newer covis wrote {folder.path / CHECKPOINT}")
        resumed = saved.get("run") == self._content["run"]
        if resumed:
            self._content = saved
            _log.warning(f"Resuming from step {len(saved.get('losses', ()))}.")
        elif "losses" not in saved:
            if saved:  # It holds only the cameras of another run.
                folder.remove(CHECKPOINT)
        elif "version" not in saved and not (folder.path / _SET_ASIDE).exists():
            # Its digest is of the photos as 0.2.0 read them, so the same command can give another.
            (folder.path / CHECKPOINT).rename(folder.path / _SET_ASIDE)
            _log.warning(
                f"The run that covis 0.2.0 left in {folder.path} has other settings, or read its photos differently. "
                f"Starting again; its checkpoint is kept as {_SET_ASIDE}."
            )
        else:
            raise CovisError(
                f"{folder.path} holds an unfinished run with other photos or settings: repeat its command to finish "
                "it, or pass --overwrite"
            )
        folder.claim([*results, CHECKPOINT], restart or resumed)

    @property
    def recovery(self) -> Recovery | None:
        """0.2.0 stored only the placements."""
        content = self._content
        if "placements" not in content:
            return None
        matches, subject = content.get("matches"), content.get("subject")
        return Recovery(
            {i: Placement(Lens(*lens), pose.numpy()) for i, (lens, pose) in content["placements"].items()},
            content.get("left_out", {}),
            matches and {pair: found.numpy() for pair, found in matches.items()},
            [mask.numpy() for mask in subject] if subject else None,
        )

    def keep_recovery(self, found: Recovery) -> None:
        self._save(
            placements={i: (astuple(p.lens), torch.tensor(p.world_to_camera)) for i, p in found.placements.items()},
            left_out=found.left_out,
            matches=None if found.matches is None else {pair: torch.tensor(m) for pair, m in found.matches.items()},
            subject=[torch.tensor(mask) for mask in found.subject or ()],
        )

    def state(self, device: torch.device) -> TrainState:
        models = [GaussianModel.restored(state, device) for state in self._content.get("fields", [])]
        exposures = {index: gains.to(device) for index, gains in self._content.get("exposures", {}).items()}
        return TrainState(self._content.get("losses", []), models, exposures)

    def keep(self, state: TrainState, surely: bool = False) -> None:
        if (began := time.monotonic()) >= self._next_save or surely:
            self._save(losses=state.losses, fields=[model.state() for model in state.models], exposures=state.exposures)
            self._next_save = began + _PATIENCE * (time.monotonic() - began)

    def _save(self, **parts: Any) -> None:
        self._content |= parts | {"version": covis.__version__}
        with (self._folder / CHECKPOINT).open("wb") as file:
            torch.save(self._content, file)
        self._folder.publish(CHECKPOINT)


def _digest(source: SplatFrames, settings: object) -> str:
    """A user's own recipe or stereo is known by its `repr`, less any addresses in memory."""
    digest = blake2b(re.sub(" at 0x[0-9a-fA-F]+", "", repr((settings, source.tests))).encode(errors="replace"))
    for frame in source.frames:
        digest.update(frame.name.encode(errors="replace") + frame.pixels.numpy().tobytes() + frame.content.tobytes())
        digest.update(b"" if frame.depth is None else frame.depth.tobytes())
    for camera in source.cameras or ():
        digest.update(camera.intrinsics.tobytes() + camera.world_to_camera.tobytes())
    return digest.hexdigest()
