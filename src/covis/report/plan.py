"""A run from above: the scene's points, the named cameras, and where to stand next. `plan.svg` draws it."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from jaxtyping import Float

from covis.geometry.camera import inside
from covis.geometry.gaussians import SH_DC, Gaussians
from covis.report.advice import Advice
from covis.report.pictures import data_url
from covis.report.review import Review

_SIDE, _MARGIN = 360, 36  # At this size the lettering can be read on a phone.
_GROUND = 48, 52, 58
_POINTS, _DOT = 40_000, 2
_REACH = 1.5  # Points further away, in distances to the subject, do not widen the plan.
_LETTER, _LINE, _MARK = 6.6, 13, 20  # Sizes of a letter, a line of text and a marker.
_LONGEST_NAME = 18
Place = Float[np.ndarray, "2"]


def plan(gaussians: Gaussians, review: Review, advice: Sequence[Advice]) -> dict[str, Any]:
    """The mean view looks up the page."""
    capture = review.capture
    right, down, forward = capture.level_axes
    flat = np.array([right, -forward]).T
    some = gaussians.map(lambda tensor: tensor[:: len(gaussians) // _POINTS + 1])
    support = review.coverage.at(some.means.numpy())
    some = some.map(lambda tensor: tensor[support == support.max()])  # A guessed sky would cover the rest.
    points, colours = some.means.numpy(), (255 * (0.5 + SH_DC * some.sh_dc)).clamp(0, 255).byte().numpy()
    stands = {number: each.place for number, each in enumerate(advice, 1) if each.place is not None}
    around = np.quantile(points @ flat, [0.1, 0.9], axis=0)
    targets, reach = capture.targets @ flat, (_REACH - 1) * capture.distance
    wanted = [np.vstack([capture.positions, *stands.values()]) @ flat, targets]
    extent = np.vstack([*wanted, around.clip(targets.min(0) - reach, targets.max(0) + reach)])
    middle, zoom = (extent.min(0) + extent.max(0)) / 2, (_SIDE - 2 * _MARGIN) / np.ptp(extent, axis=0).max()

    def on_plan(places: np.ndarray) -> np.ndarray:
        return (places @ flat - middle) * zoom + _SIDE / 2

    cells, order = _SIDE // _DOT, np.argsort(-points @ down)
    picture, dots = np.full((cells, cells, 3), _GROUND, np.uint8), on_plan(points[order]) / _DOT
    shown = inside(dots, cells, cells)
    picture[tuple(dots[shown].astype(int).T[::-1])] = colours[order][shown]

    eyes, sights = on_plan(capture.positions), capture.forwards @ flat
    taken = [(eye, float(_LINE)) for eye in eyes]
    marks = {number: _free_place(on_plan(place), _MARK, taken) for number, place in stands.items()}
    mentioned = [any(name in each.text for each in advice) for name in review.names]
    labels = []
    for index in sorted(range(len(eyes)), key=lambda index: not mentioned[index]):
        name = review.names[index]
        name = name if len(name) <= _LONGEST_NAME else f"…{name[1 - _LONGEST_NAME :]}"
        if (place := _free_place(eyes[index], _LETTER * len(name), taken, -sights[index])) is not None:
            half = np.array([_LETTER * len(name), _LINE]) / 2
            leader = eyes[index], eyes[index].clip(place - half, place + half)
            labels.append((name, place.round(1), np.round(leader, 1).ravel().tolist()))
    turns = np.degrees(np.arctan2(sights[:, 1], sights[:, 0])).round(1)
    return {
        "side": _SIDE,
        "picture": data_url(cv2.resize(picture, None, fx=2 * _DOT, fy=2 * _DOT, interpolation=cv2.INTER_NEAREST)),
        "cameras": list(zip(review.names, eyes.round(1), turns, strict=True)),
        "labels": labels,
        "marks": {number: place.round(1) for number, place in marks.items() if place is not None},
    }


def _free_place(
    near: Place, width: float, taken: list[tuple[Place, float]], towards: Place | None = None
) -> Place | None:
    """For a line of text, as near as can be and best in the direction `towards`. It is added to those `taken`."""
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    ways = np.column_stack([np.cos(angles), np.sin(angles)])
    ways = ways if towards is None else ways[np.argsort(-ways @ towards)]
    rings = [ways * (np.array([width, _LINE]) / 2 + gap) for gap in (10, 24, 40, 56)]
    half = np.array([width, _LINE]) / 2
    candidates = (near + np.vstack([np.zeros((1, 2)), *rings])).clip(half, _SIDE - half)
    places, widths = map(np.array, zip(*taken, strict=True))
    offsets = np.abs(candidates[:, None] - places)
    is_free = ((offsets[..., 0] > (width + widths) / 2) | (offsets[..., 1] > _LINE + 2)).all(1)
    if not is_free.any():
        return None
    taken.append((candidates[is_free.argmax()], width))
    return taken[-1][0]
