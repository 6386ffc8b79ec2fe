"""Which of a reconstruction's photos can be trusted, and why each of the others cannot."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from covis.geometry.frame import Frame
from covis.matching.graph import STRONG
from covis.matching.keypoints import Pair
from covis.matching.links import CHANCE, TOLERANCE
from covis.runtime.errors import listed
from covis.sfm.bundle import adjust
from covis.sfm.cuts import Cut, cuts
from covis.sfm.mapping import LEAST_COVER, Reconstruction
from covis.sfm.strain import strained
from covis.sfm.tracks import Correspondences
from covis.sfm.visibility import obstruction

_SURE = 0.5  # Degrees. A rotation with less doubt than this is not worth more matching.
_MOST_DOUBT = 3.0  # Degrees. Beyond it, an error of 5° is likely enough to spoil a splat.
_HELD_BACK = 1.3  # False matches do more harm than their jackknife shows, as each fold keeps most of them.
_DIFFERENT = 4.0  # Degrees between two reconstructions that are not the same one.
_CLEAR_LEAD = 0.35  # The share of what only the best explains, by which it must lead a rival.
_LEAST_LEAD = 3.0  # Cells.
_MOST_OBSTRUCTION = 0.3  # Joined by their look-alike sides, groups have 0.5 or more; joined rightly, under 0.2.
_LEAST_PRECISION = 0.3  # Of a weak link's candidates, the share that must fit. True links have 0.4 or more.
_FOLDS, _REGIONS = 5, 10


@dataclass(frozen=True)
class Weakness:
    """A link that may hold two groups of photos together wrongly."""

    pair: Pair
    side: list[int]
    """The smaller group."""
    fault: str | None
    """Why the groups cannot be kept together. None if they can, though more matches would be welcome."""

    def among(self, photos: Sequence[int]) -> "Weakness":
        """When only these photos are left."""
        side, rest = ([photo for photo in photos if (photo in self.side) == own] for own in (True, False))
        return Weakness(self.pair, min(side, rest, key=len), self.fault)


def weaknesses(model: Reconstruction, rivals: Sequence[Reconstruction], frames: Sequence[Frame]) -> list[Weakness]:
    """Of the best reconstruction, given the others that were found."""
    doubts = np.maximum(model.adjusted.rotation_doubts(), _HELD_BACK * held_back_doubts(model))
    close = [rival for rival in rivals if _is_close(model, rival)]
    found, misfits = [], set(strained(model))
    for cut in cuts(model):
        both = " and ".join(frames[index].name for index in cut.pair)
        turn = max((model.cameras.disagreement(rival.cameras)[cut.pair] for rival in close), default=0)
        is_open = doubts[cut.pair] > _MOST_DOUBT
        if cut.support < (2 * LEAST_COVER if is_open else LEAST_COVER - CHANCE / 2):
            fault = f"{both} share too little"
        elif is_open:
            fault = f"the matches leave the angle between {both} open by {2 * doubts[cut.pair]:.0f}°"
        elif turn > _DIFFERENT:
            fault = f"the matches join {both} about as well in another way, {turn:.0f}° from this one"
        elif cut.support < STRONG and _precision(model, cut) < _LEAST_PRECISION:
            fault = f"most of the matches between {both} fit no one geometry, as happens with repeated patterns"
        elif cut.support < STRONG and _obstruction(model, cut, frames) > _MOST_OBSTRUCTION:
            fault = f"{both} look alike, but joined so, what one shows would hide what the other does"
        else:
            fault = None
        thin = cut.support < (STRONG if cut.is_disputed else STRONG / 2)
        if fault or thin or misfits >= set(cut.pair) or (doubts[cut.pair] > _SURE and cut.support < 2 * STRONG):
            found.append(Weakness(cut.pair, cut.side, fault))
    return found


def held_back_doubts(model: Reconstruction) -> Float[np.ndarray, "photos photos"]:
    """The jackknife's standard deviation of the rotation between each two photos, in degrees.

    The matches of some regions are held back in turn. Cameras that rest on a few false matches then move far, however
    well they fitted.
    """
    cameras, tracks = model.cameras, model.adjusted.tracks
    first = np.cumsum(tracks.lengths) - tracks.lengths
    regions = (tracks.pixels[first] * _REGIONS / cameras.sizes.max(1)[tracks.photo[first], None]).astype(int)
    folds = ((regions @ [1, 2] + tracks.photo[first]) % _FOLDS)[tracks.point]
    rests = [tracks.only(folds != fold) for fold in range(_FOLDS)]
    moves = [cameras.disagreement(adjust(cameras, rest, 4).cameras) for rest in rests if len(rest.nearness)]
    return np.sqrt(np.square(moves).sum(0) * (_FOLDS - 1) / _FOLDS)


def unplaced_reasons(table: Correspondences, placed: Sequence[int], names: Sequence[str]) -> dict[int, str]:
    """For the photos that no reconstruction could add."""
    pairs, count = table.pairs[table.strengths >= 1.5 * LEAST_COVER], len(names)
    apart = pairs[~np.isin(pairs, placed).any(1)]
    groups = connected_components(coo_array((np.ones(len(apart)), tuple(apart.T)), (count, count)), directed=False)[1]
    reasons = {}
    for photo in sorted(set(range(count)) - set(placed)):
        fellows = [names[other] for other in np.flatnonzero(groups == groups[photo]).tolist() if other != photo]
        partners = [
            names[sum(pair) - photo] for pair in pairs.tolist() if photo in pair and sum(pair) - photo in placed
        ]
        if partners:
            reasons[photo] = f"no one camera fits its matches with {listed(partners, 3)}"
        elif fellows:
            reasons[photo] = f"it forms a separate group with {listed(fellows, 3)}"
        else:
            reasons[photo] = "it shares too little with any other photo"
    return reasons


def _precision(model: Reconstruction, cut: Cut) -> float:
    number = list(model.table.links).index(cut.pair)
    return float(model.explained[model.table.link == number].mean())


def _obstruction(model: Reconstruction, cut: Cut, frames: Sequence[Frame]) -> float:
    return obstruction(model.cameras, model.adjusted.tracks, cut.side, cut.pair, frames)


def _is_close(model: Reconstruction, rival: Reconstruction) -> bool:
    only_here = model.table.covers(model.explained & (rival.errors > 2 * TOLERANCE))
    return model.merit - rival.merit < max(_CLEAR_LEAD * only_here.sum(), _LEAST_LEAD)
