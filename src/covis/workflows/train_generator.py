"""From posed scenes to a trained MV-LDM."""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, get_args

import torch

from covis.generation.architecture import ARCHITECTURES
from covis.generation.batches import Batches
from covis.generation.datasets import find_training_scenes
from covis.generation.model import STABLE_DIFFUSION, MvLdm
from covis.generation.training import (
    CHECKPOINT,
    MODEL,
    Precision,
    Progress,
    Schedule,
    Trainer,
    make_accelerator,
    read_checkpoint,
    recent_loss,
)
from covis.runtime.errors import CovisError
from covis.runtime.files import PathName, claim_folder
from covis.runtime.limits import require_at_least

_log = logging.getLogger("covis")


@dataclass(frozen=True)
class TrainingResult:
    weights: Path
    """What `generate` takes."""
    losses: list[float] = field(repr=False)
    """Of each of the denoiser's steps, those before a resume included."""
    autoencoder_losses: list[float] = field(repr=False)
    is_main_process: bool

    @property
    def loss(self) -> float:
        """The mean over the last hundred steps."""
        return recent_loss(self.losses)


def train_generator(
    data: PathName | Sequence[PathName],
    out: PathName,
    *,
    start: PathName | None = None,
    scratch: str | None = None,
    steps: int = 1_650_000,
    autoencoder_steps: int = 0,
    batch: int = 6,
    accumulate: int = 2,
    rate: float = 2e-5,
    decay: bool = False,
    size: int | None = None,
    gap: tuple[int, int] | None = None,
    precision: Precision = "auto",
    device: str | None = None,
    workers: int | None = None,
    save_every: int = 1000,
    seed: int = 0,
    resume: bool = False,
    overwrite: bool = False,
) -> TrainingResult:
    """Train MV-LDM into the folder `out`, on RealEstate10K chunks or posed scenes. The defaults are the paper's.

    `start` is Stable Diffusion 2.1, as a hub id or a folder, or an MV-LDM to tune. `scratch` names an architecture to
    train from random weights instead, its autoencoder first. Under torchrun, every process makes the same call.
    """
    out, folders = Path(out), [Path(folder) for folder in ([data] if isinstance(data, str | PathLike) else data)]
    for name, count in {"steps": steps, "batch": batch, "accumulate": accumulate, "save-every": save_every}.items():
        require_at_least(count, 1, f"--{name}")
    for name, count in {"autoencoder-steps": autoencoder_steps, "workers": workers or 0, "seed": seed}.items():
        require_at_least(count, 0, f"--{name}")
    require_at_least(len(folders), 1, "the number of data folders")
    if gap and not 2 <= gap[0] <= gap[1]:
        raise CovisError(f"the gap must be a least and a most, from 2 up, not {gap[0]} and {gap[1]}")
    if not 0 < rate < 1:
        raise CovisError(f"the rate must be between 0 and 1, not {rate}")
    if precision not in get_args(Precision):
        raise CovisError(f"the precision is one of {', '.join(get_args(Precision))}")
    if scratch and (start or scratch not in ARCHITECTURES):
        raise CovisError(f"--scratch is {' or '.join(ARCHITECTURES)}, and does not go with --start")
    if scratch and not autoencoder_steps:
        raise CovisError("from scratch the autoencoder is trained too: give --autoencoder-steps")
    if resume and overwrite:
        raise CovisError("choose one of --resume and --overwrite")

    callers_group = torch.distributed.is_available() and torch.distributed.is_initialized()
    accelerator = make_accelerator(device, precision)
    resuming = resume and (out / CHECKPOINT).is_file()
    if not (resume or overwrite) and (out / CHECKPOINT).exists():
        raise CovisError(f"{out} already holds a run: pass --resume or --overwrite, or choose another folder")
    scenes = find_training_scenes(folders, gap)
    claim_folder(out, (MODEL, CHECKPOINT), overwrite or resuming)
    settings = {
        "scratch": scratch,
        "autoencoder steps": autoencoder_steps,
        "decay over steps": steps if decay else None,
        "size": size,
        "seed": seed,
    }
    adjustable = {
        "scenes": len(scenes),
        "processes": accelerator.num_processes,
        "batch": batch,
        "accumulate": accumulate,
        "rate": rate,
        "gap": gap and list(gap),
        "precision": accelerator.mixed_precision,
    }
    if resuming:
        model, progress = read_checkpoint(out / CHECKPOINT)
        if changed := _changes(progress.settings, settings):
            raise CovisError(f"{out} was trained with other settings ({changed}): resume with the same ones")
        if changed := _changes(progress.settings, adjustable):
            _log.warning(f"Resuming with other settings ({changed}).")
        progress.settings |= adjustable
    else:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            model = _first_model(start, scratch).at_size(size)
        progress = Progress(settings | adjustable)
    if accelerator.is_main_process:
        for unfinished in out.glob(f".*.{MODEL}"):
            shutil.rmtree(unfinished)
        for unfinished in out.glob(f".*.{CHECKPOINT}"):
            unfinished.unlink()
    accelerator.wait_for_everyone()

    workers = workers if workers is not None else 0 if accelerator.device.type == "cpu" else 4
    schedule = Schedule(steps, autoencoder_steps, accumulate, rate, decay)
    batches = Batches(scenes, model.architecture, batch, seed)
    Trainer(accelerator, model, batches, schedule, progress, out, save_every, workers).run()
    if not callers_group:
        accelerator.end_training()
    losses = progress.losses
    return TrainingResult(
        out / MODEL, losses[autoencoder_steps:], losses[:autoencoder_steps], accelerator.is_main_process
    )


def _first_model(start: PathName | None, scratch: str | None) -> MvLdm:
    if scratch:
        return MvLdm.from_scratch(ARCHITECTURES[scratch])
    if start and Path(start).exists() and not Path(start, "unet").is_dir():
        return MvLdm.pretrained(Path(start))
    return MvLdm.from_stable_diffusion(Path(start or STABLE_DIFFUSION).as_posix())


def _changes(before: dict[str, Any], now: dict[str, Any]) -> str:
    return ", ".join(f"{name}: {before[name]}, now {value}" for name, value in now.items() if before[name] != value)
