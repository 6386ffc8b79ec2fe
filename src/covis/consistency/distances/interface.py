"""What every distance provides."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from covis.consistency.aligners.interface import Aligned
from covis.consistency.filters import Planes


def _unchanged(values: Tensor) -> Tensor:
    return values


@dataclass(frozen=True)
class Distance:
    measure: Callable[[Aligned], Planes]
    finish: Callable[[Tensor], Tensor] = _unchanged
    """From the mean of the measure to the score."""
    as_error: Callable[[Tensor], Tensor] = _unchanged
    """From the measure to an error map, in which 0 is good and 1 is bad."""
    higher_is_better: bool = False
    is_rigid_error: bool = False
    """Whether it is on the scale of the `rigid` preset, for which the rules on change and on motion were made."""
