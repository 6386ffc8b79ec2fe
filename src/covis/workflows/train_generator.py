"""From posed scenes to a trained MV-LDM."""

from contextlib import nullcontext
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from covis.generation.architecture import ARCHITECTURES
from covis.generation.batches import Batches
from covis.generation.datasets import find_training_scenes
from covis.generation.model import STABLE_DIFFUSION, MvLdm
from covis.generation.training import (
    CHECKPOINT,
    MODEL,
    Progress,
    Schedule,
    Trainer,
    make_accelerator,
    read_checkpoint,
    recent_loss,
)
from covis.options import TrainGeneratorOptions
from covis.runtime.errors import CovisError
from covis.runtime.files import PathName
from covis.runtime.limits import require_at_least, require_within
from covis.runtime.output import OutputFolder
from covis.workflows.command import command, say
from covis.workflows.unrecorded import generator_files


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


@command(TrainGeneratorOptions)
def train_generator(options: TrainGeneratorOptions) -> TrainingResult:
    """Under torchrun, every process makes the same call."""
    o, out = options, Path(options.out)
    folders = [Path(folder) for folder in ([o.data] if isinstance(o.data, str | PathLike) else o.data)]
    _check(o, folders)
    callers_group = torch.distributed.is_available() and torch.distributed.is_initialized()
    accelerator = make_accelerator(o.device, o.precision)
    resuming = o.resume and (out / CHECKPOINT).is_file()
    scenes = find_training_scenes(folders, o.gap)
    settings = {
        "scratch": o.scratch,
        "autoencoder steps": o.autoencoder_steps,
        "decay over steps": o.steps if o.decay else None,
        "size": o.size,
        "seed": o.seed,
    }
    adjustable = {
        "scenes": len(scenes),
        "processes": accelerator.num_processes,
        "batch": o.batch,
        "accumulate": o.accumulate,
        "rate": o.rate,
        "gap": o.gap and list(o.gap),
        "precision": accelerator.mixed_precision,
    }
    inputs = [Path(o.start), Path(o.start, MODEL)] if o.start and not resuming else []
    output = OutputFolder(out, "train-generator", inputs, generator_files)
    with output if accelerator.is_main_process else nullcontext() as folder:
        if folder:
            if folder.owns(CHECKPOINT) and not (o.resume or o.overwrite):
                raise CovisError(f"{out} already holds a run: pass --resume or --overwrite, or choose another folder")
            folder.claim((MODEL, CHECKPOINT), o.overwrite or resuming)
        if resuming:
            model, progress = read_checkpoint(out / CHECKPOINT)
            if changed := _changes(progress.settings, settings):
                raise CovisError(f"{out} was trained with other settings ({changed}): resume with the same ones")
            if changed := _changes(progress.settings, adjustable):
                say([f"Resuming with other settings ({changed})."])
            progress.settings |= adjustable
        else:
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(o.seed)
                model = _first_model(o.start, o.scratch).at_size(o.size)
            progress = Progress(settings | adjustable)
        accelerator.wait_for_everyone()
        workers = o.workers if o.workers is not None else 0 if accelerator.device.type == "cpu" else 4
        schedule = Schedule(o.steps, o.autoencoder_steps, o.accumulate, o.rate, o.decay)
        batches = Batches(scenes, model.architecture, o.batch, o.seed)
        Trainer(accelerator, model, batches, schedule, progress, folder, o.save_every, workers).run()
    if not callers_group:
        accelerator.end_training()
    first, losses = o.autoencoder_steps, progress.losses
    return TrainingResult(out / MODEL, losses[first:], losses[:first], accelerator.is_main_process)


def _check(o: TrainGeneratorOptions, folders: list[Path]) -> None:
    require_within(
        o, steps=[1], batch=[1], accumulate=[1], save_every=[1], autoencoder_steps=[0], workers=[0], seed=[0]
    )
    require_at_least(len(folders), 1, "the number of data folders")
    if o.gap and not 2 <= o.gap[0] <= o.gap[1]:
        raise CovisError(f"the gap must be a least and a most, from 2 up, not {o.gap[0]} and {o.gap[1]}")
    if not 0 < o.rate < 1:
        raise CovisError(f"the rate must be between 0 and 1, not {o.rate}")
    if o.scratch and o.start:
        raise CovisError("--scratch does not go with --start")
    if o.scratch and not o.autoencoder_steps:
        raise CovisError("from scratch the autoencoder is trained too: give --autoencoder-steps")
    if o.resume and o.overwrite:
        raise CovisError("choose one of --resume and --overwrite")


def _first_model(start: PathName | None, scratch: str | None) -> MvLdm:
    if scratch:
        return MvLdm.from_scratch(ARCHITECTURES[scratch])
    if start and Path(start).exists() and not Path(start, "unet").is_dir():
        return MvLdm.pretrained(Path(start))
    return MvLdm.from_stable_diffusion(Path(start or STABLE_DIFFUSION).as_posix())


def _changes(before: dict[str, Any], now: dict[str, Any]) -> str:
    return ", ".join(f"{name}: {before[name]}, now {value}" for name, value in now.items() if before[name] != value)
