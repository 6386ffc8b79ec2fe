"""What a measure of `covis compare --quality` provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

from covis.data.scene import Scene
from covis.quality.distributions import Samples

Sampler = Callable[[Scene], Samples]


@dataclass(frozen=True)
class Quality:
    value: float | None
    """None with too few samples to compute it at all."""
    samples: int
    real_samples: int
    too_few: bool
    """Whether the samples are too few for the value to be trusted."""


class Measure(ABC):
    """Each sequence gives samples, which are cached. A method's value comes from those of all its sequences.

    class Brightness(Measure):
        title, higher_is_better = "Brightness", True

        def sampler(self, weights, device):
            return lambda scene: torch.stack([frame.image.mean() for frame in scene.read()])
    """

    title: str
    digits = 4
    higher_is_better = False
    needs_real = False
    enough = 1
    """With fewer samples the value is flagged."""
    unit = "frames"
    version = 1
    """Raise it whenever the samples change."""

    @property
    def key(self) -> str:
        """Measures with one key share their samples. Local weights come from the option `<key>_weights`, if any."""
        return type(self).__name__.lower()

    @abstractmethod
    def sampler(self, weights: Path | None, device: torch.device) -> Sampler:
        """Load whatever is needed, once."""

    def against(self, real: Samples) -> Callable[[Samples], Quality]:
        """`real` are the real footage's samples, if there is any. By default the value is the mean."""
        return lambda own: Quality(own.mean().item() if len(own) else None, len(own), len(real), len(own) < self.enough)
