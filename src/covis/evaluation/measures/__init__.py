"""The measures that `covis compare --quality` can name."""

from collections.abc import Collection

from covis.evaluation.measures import realism
from covis.evaluation.measures.interface import Measure
from covis.runtime.errors import CovisError

MEASURES: dict[str, Measure] = {
    "fid": realism.FID,
    "kid": realism.KID,
    "fvd": realism.FVD,
    "fd-dinov2": realism.FD_DINOV2,
}


def choose_measures(names: Collection[str]) -> dict[str, Measure]:
    if unknown := sorted(set(names) - set(MEASURES)):
        raise CovisError(f"unknown quality measure: {unknown[0]!r}. Choose from {', '.join(MEASURES)}")
    return {name: measure for name, measure in MEASURES.items() if name in names}
