"""The training loop, on accelerate."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from covis.generation.architecture import Architecture
from covis.generation.batches import Batch, Batches
from covis.generation.diffusion import noise_loss, scheduler
from covis.generation.model import MvLdm
from covis.runtime.device import own_device
from covis.runtime.errors import CovisError, import_extra, reading
from covis.runtime.output import OutputFolder
from covis.runtime.progress import track

FORMAT = 1
MODEL, CHECKPOINT = "model.safetensors", "checkpoint.pt"
Precision = Literal["auto", "no", "fp16", "bf16"]
_WARMUP, _FIRST_SHARE = 200, 5e-4
_MAX_NORM = 0.1
_CALIBRATION_BATCHES = 4
_OVERFLOWS = 10  # In fp16 a step that overflows is skipped, and only this many in a row end the run.


@dataclass(frozen=True)
class Schedule:
    steps: int
    autoencoder_steps: int
    """These come first."""
    accumulate: int
    rate: float
    decay: bool

    def rate_at(self, step: int, steps: int) -> float:
        warmth = _FIRST_SHARE + (1 - _FIRST_SHARE) * min(step / _WARMUP, 1)
        return self.rate * warmth * (min(2 * (1 - step / steps), 1) if self.decay else 1)


@dataclass
class Progress:
    """What a checkpoint holds beside the weights."""

    settings: dict[str, Any]
    losses: list[float] = field(default_factory=list)
    """One for each step done, the autoencoder's first."""
    optimiser: dict[str, Any] | None = None
    scaler: dict[str, Any] | None = None


def recent_loss(losses: list[float]) -> float:
    return fmean(filter(math.isfinite, losses[-100:]))


def make_accelerator(device: str | torch.device | None, precision: Precision) -> Any:
    accelerate = import_extra("accelerate", "generate", "training a generator")
    chosen = own_device(device)
    on_cpu = chosen.type == "cpu"
    if chosen.type == "cuda":
        torch.cuda.set_device(chosen)  # accelerate takes the current one.
    if on_cpu and precision == "fp16":
        raise CovisError("fp16 needs a GPU: on a CPU, choose the precision bf16 or no")
    # Its settings are global, and it refuses to change those of an earlier run in this process.
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
    mixed = precision if precision != "auto" else "no" if on_cpu else "fp16"
    # Large images skip some of the attention across views, whose weights then get no gradient.
    distribution = accelerate.DistributedDataParallelKwargs(find_unused_parameters=True, broadcast_buffers=False)
    return accelerate.Accelerator(cpu=on_cpu, mixed_precision=mixed, kwargs_handlers=[distribution])


def read_checkpoint(path: Path) -> tuple[MvLdm, Progress]:
    with reading(path, "a training checkpoint"):
        stored = torch.load(path, map_location="cpu", weights_only=True)
        if stored.get("format") != FORMAT:
            raise CovisError(f"{path} is not a checkpoint that this version of covis train-generator writes")
        model = MvLdm.assembled(Architecture(**stored["architecture"]), stored["model"], path)
        return model, Progress(**stored["progress"])


@dataclass(frozen=True)
class Trainer:
    accelerator: Any
    model: MvLdm
    batches: Batches
    schedule: Schedule
    progress: Progress
    out: OutputFolder | None
    """None in all processes but the main one."""
    save_every: int
    workers: int

    def run(self) -> None:
        model, autoencoder, noise_schedule = self.model, self.model.autoencoder, scheduler()
        model.to(self.accelerator.device).to(memory_format=torch.channels_last)

        def images(batch: Batch) -> Tensor:
            return batch.pixels.to(self.accelerator.device).flatten(0, 1) / 255

        def reconstruction_loss(network: nn.Module, batch: Batch, generator: torch.Generator) -> Tensor:
            # The views of a window are much alike, so one of each teaches nearly as much as all.
            return network(batch.pixels[:, 0].to(self.accelerator.device) / 255, generator)

        def denoising_loss(network: nn.Module, batch: Batch, generator: torch.Generator) -> Tensor:
            with torch.no_grad(), self.accelerator.autocast():
                latents = autoencoder.encode(images(batch), generator).unflatten(0, batch.pixels.shape[:2])
            contexts, targets = latents[:, : batch.contexts], latents[:, batch.contexts :]
            return noise_loss(network, noise_schedule, contexts, targets, batch.rays.to(latents.device), generator)

        first = self.schedule.autoencoder_steps
        self._fit(autoencoder, reconstruction_loss, range(first), "Training the autoencoder")
        if first and len(self.progress.losses) == first:
            autoencoder.calibrate(torch.cat([images(self.batches.draw(n)) for n in range(_CALIBRATION_BATCHES)]))
        self._fit(model.denoiser, denoising_loss, range(first, first + self.schedule.steps), "Training the denoiser")

    def _fit(
        self, module: nn.Module, loss_of: Callable[[nn.Module, Batch, torch.Generator], Tensor], span: range, task: str
    ) -> None:
        accelerator, progress, accumulate = self.accelerator, self.progress, self.schedule.accumulate
        steps = range(len(progress.losses), span.stop)
        if not steps:
            return
        module.train().requires_grad_(True)
        network, optimiser = accelerator.prepare(module, torch.optim.AdamW(module.parameters(), fused=True))
        if steps.start > span.start:
            optimiser.load_state_dict(progress.optimiser)
        if accelerator.scaler and progress.scaler:
            accelerator.scaler.load_state_dict(progress.scaler)
        batches = self._load(steps)
        for step in track(steps, task) if accelerator.is_main_process else steps:
            optimiser.param_groups[0]["lr"] = self.schedule.rate_at(step - span.start, len(span))
            total = torch.zeros((), device=accelerator.device)
            for part in range(accumulate):
                batch = next(batches)
                with accelerator.no_sync(network) if part < accumulate - 1 else nullcontext():
                    loss = loss_of(network, batch, torch.Generator().manual_seed(batch.seed)) / accumulate
                    accelerator.backward(loss)
                total += loss.detach()
            progress.losses.append(accelerator.reduce(total, "mean").item())
            if not any(map(math.isfinite, progress.losses[-(_OVERFLOWS if accelerator.scaler else 1) :])):
                raise CovisError(f"the loss is not finite at step {step + 1}: lower the rate, or change the precision")
            accelerator.clip_grad_norm_(module.parameters(), _MAX_NORM)
            optimiser.step()
            optimiser.zero_grad()
            if (step + 1) % self.save_every == 0 or step + 1 == span.stop:
                self._save(optimiser, task, span)

    def _load(self, steps: range) -> Iterator[Batch]:
        """This process's share of the steps' batches."""
        processes = self.accelerator.num_processes
        each = self.schedule.accumulate * processes
        numbers = range(steps.start * each + self.accelerator.process_index, steps.stop * each, processes)
        for batch in DataLoader(self.batches, batch_size=None, sampler=numbers, num_workers=self.workers):
            if isinstance(batch, CovisError):
                raise batch
            yield batch

    def _save(self, optimiser: Any, task: str, span: range) -> None:
        progress, scaler = self.progress, self.accelerator.scaler
        progress.optimiser, progress.scaler = optimiser.state_dict(), scaler.state_dict() if scaler else None
        if self.out:
            self.model.save(self.out / MODEL)
            stored = {"architecture": asdict(self.model.architecture), "model": self.model.state_dict()}
            with (self.out / CHECKPOINT).open("wb") as file:
                torch.save({"format": FORMAT, **stored, "progress": vars(progress)}, file)
            # The model first: a run whose checkpoint says that it has ended then always has its last model.
            self.out.publish(MODEL, CHECKPOINT)
            done = progress.losses[span.start :]
            logging.getLogger("covis").warning(f"{task}: saved step {len(done)}, loss {recent_loss(done):.4f}")
        self.accelerator.wait_for_everyone()
