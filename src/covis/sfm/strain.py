"""Photos that were placed by the wrong repeat of a pattern.

On a rug, such a pose may be only a few degrees out. The other cameras bend to suit it, part of its true matches are
given up, and adjustment cannot leave that minimum. Once the photo is taken out the rest spring back, and among them it
finds its true place.
"""

import numpy as np

from covis.matching.links import CHANCE
from covis.sfm.mapping import Reconstruction, converged, grow, settle

_EXPECTED = 0.75  # Of a link's strength: the best of many geometries fits more than the true one does.
_STRAINED = 0.04  # Of the strength of a photo's links.
_LEAST_PHOTOS = 5  # Fewer are placed in every order anyway, by the many starts.
_ROUNDS, _BETTER = 3, 1.005


def unstrained(model: Reconstruction) -> Reconstruction:
    """The model, or a better one in which the photos whose links it explains least are placed again."""
    best = model
    for _ in range(_ROUNDS if len(model.photos) >= _LEAST_PHOTOS else 0):
        worst = strained(best)[:2]
        choices = [[photo] for photo in worst] + [worst] * (len(worst) > 1)
        trials = [trial for photos in choices if (trial := _placed_again(best, photos))]
        if (better := max(trials, key=lambda trial: trial.merit, default=best)).merit <= _BETTER * best.merit:
            break
        best = better
    return model if best is model else converged(best)


def strained(model: Reconstruction) -> list[int]:
    """The photos whose links it explains poorly, the worst first."""
    table = model.table
    strengths = table.strengths * model.cameras.placed[table.pairs].all(1)
    missed = (_EXPECTED * strengths - model.covers - CHANCE).clip(0)
    strain, whole = (np.bincount(table.pairs.ravel(), np.repeat(values, 2)) for values in (missed, strengths))
    return [photo for photo in np.argsort(-strain, kind="stable").tolist() if strain[photo] > _STRAINED * whole[photo]]


def _placed_again(model: Reconstruction, photos: list[int]) -> Reconstruction | None:
    rest = settle(model.table, model.cameras.without(photos), 8)
    again = rest and settle(model.table, grow(rest).cameras, 15)
    return again if again and len(again.photos) >= len(model.photos) else None
