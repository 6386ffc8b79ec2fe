"""Photos from a camera that stays in one place: a panorama, crops of one picture, or a subject on a turntable."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float
from scipy import ndimage

from covis.geometry.arrays import Mask
from covis.geometry.camera import dehomogenise, homogenise
from covis.geometry.frame import Frame
from covis.matching.keypoints import Matches, Pair
from covis.matching.links import CHANCE, TOLERANCE, Link
from covis.matching.two_view import MIN_MATCHES, magsac

_FOCALS = np.geomspace(0.35, 200, 40)  # In long sides. The longest turn a picture as a crop shifts it.
_EXACT = 0.7  # Pixels: the median by which a turn may miss the homography's matches.
_NEARLY_ALL = 0.85
_MOSTLY = 0.7
_LEAST_SPREAD = 0.3  # Of the frame, that a background's matches must enclose.
_MASK_SIDE, _WITNESSES = 320, 6
_CHANGE = 0.04  # Of the range of a colour channel.
_LEAST_SUBJECT = 0.01  # Of the frame.


@dataclass(frozen=True, eq=False)
class Turn:
    homography: Float[np.ndarray, "3 3"]
    still: Bool[np.ndarray, " matches"]
    """The link's matches that it explains."""


class Subject(NamedTuple):
    masks: list[Mask]
    """Where each frame shows it, with a margin."""
    backgrounds: dict[Pair, Float[np.ndarray, "3 3"]]
    """The homography of the still background, for the pairs that have one."""


def follows(matches: Matches, homography: Float[np.ndarray, "3 3"]) -> Bool[np.ndarray, " matches"]:
    mapped = homogenise(matches[:, 0]) @ homography.T
    return np.linalg.norm(dehomogenise(mapped * np.sign(mapped[:, 2:])) - matches[:, 1], axis=1) < 2 * TOLERANCE


def find_turn(link: Link, first: Frame, second: Frame) -> Turn | None:
    """The homography that explains most of the link or of its outskirts, if turning and zooming a camera gives it."""
    even = link.thinned(1)
    from_centre = np.abs(even[:, 0] / [first.width, first.height] - 0.5).max(1)
    for matches in (even, even[from_centre > 0.35]):
        if len(matches) < MIN_MATCHES:
            continue
        homography, inliers = magsac(cv2.findHomography, matches, TOLERANCE)
        if homography is None or inliers.sum() < MIN_MATCHES:
            continue
        if _turn_misfit(matches[inliers[:, 0] > 0], first, second) < _EXACT:
            return Turn(homography, follows(link.matches, homography))
    return None


def only_turns(link: Link, first: Frame, second: Frame) -> bool:
    """Whether the link shows no depth."""
    turn = find_turn(link, first, second)
    return turn is not None and link.cover(link.fitting & ~turn.still) < max(
        (1 - _NEARLY_ALL) / 2 * link.strength, CHANCE
    )


def moving_subject(frames: Sequence[Frame], links: Mapping[Pair, Link]) -> Subject | None:
    """The subject that moves before a still background, or None if the scene is not of that kind.

    A far background is still too, but then one geometry explains both it and the rest.
    """
    links = {pair: link for pair, link in links.items() if link.strength >= 2 * CHANCE}
    turns, misses = {}, 0
    for (i, j), link in links.items():
        turn = find_turn(link, frames[i], frames[j])
        if turn and _spread(link.matches[turn.still, 0], frames[i]) > _LEAST_SPREAD:
            turns[i, j] = turn
        elif (misses := misses + 1) > (1 - _MOSTLY) * len(links):
            return None
    if {index for pair in turns for index in pair} != set(range(len(frames))) or _one_world(links, turns):
        return None
    masks = [_changed(frames, index, turns) for index in range(len(frames))]
    subject = Subject(masks, {pair: turn.homography for pair, turn in turns.items()})
    return subject if min(mask.mean() for mask in masks) > _LEAST_SUBJECT else None


def _turn_misfit(matches: Matches, first: Frame, second: Frame) -> float:
    """The least median error, in the second frame's pixels, of a rotation between cameras of any focal lengths."""
    here, there = (matches[:, side] - [f.width / 2, f.height / 2] for side, f in enumerate((first, second)))

    def rays(offsets: np.ndarray, focals: np.ndarray) -> np.ndarray:
        found = homogenise(offsets / focals[:, None, None])
        return found / np.linalg.norm(found, axis=-1, keepdims=True)

    focals = other = _FOCALS * max(first.width, first.height)
    a = rays(here, focals)
    for _ in range(4):  # A rotation keeps the angles between rays, and that gives the zoom.
        other = other * np.sqrt(rays(there, other).var(1).sum(1) / (a.var(1).sum(1) + 1e-30) + 1e-30)
    b = rays(there, other)
    u, _, vt = np.linalg.svd(a.swapaxes(1, 2) @ b)
    return float((np.median(np.linalg.norm(a @ u @ vt - b, axis=-1), axis=1) * other).min())


def _spread(pixels: Float[np.ndarray, "n 2"], frame: Frame) -> float:
    return cv2.contourArea(cv2.convexHull(pixels.astype(np.float32))) / (frame.width * frame.height)


def _one_world(links: Mapping[Pair, Link], turns: Mapping[Pair, Turn]) -> bool:
    """Whether there are matches that move, and each link's own geometry holds both those and the still ones."""
    rigid = together = 0.0
    for pair, turn in turns.items():
        link = links[pair]
        moving = Link(link.matches[~turn.still], link.cell)
        if moving.strength >= 2 * CHANCE:
            rigid += moving.strength
            both = moving.cover(moving.fitting & link.fitting[~turn.still])
            together += min(both, moving.strength * link.fitting[turn.still].mean())
    return together > _NEARLY_ALL * rigid


def _changed(frames: Sequence[Frame], index: int, turns: Mapping[Pair, Turn]) -> Mask:
    """The solid regions in which most of a few other frames, once aligned, differ from this one."""
    frame = frames[index]
    small = frame.within(_MASK_SIDE)
    own, kernel = cv2.GaussianBlur(small.array(), (0, 0), 0.8), np.ones((3, 3), np.uint8)
    low, high = cv2.erode(own, kernel), cv2.dilate(own, kernel)
    pairs = [pair for pair in sorted(turns) if index in pair]
    changes, seen = np.zeros((2, *own.shape[:2]))
    for pair in pairs[:: -(-len(pairs) // _WITNESSES)]:
        other = frames[sum(pair) - index]
        homography = turns[pair].homography if index == pair[0] else np.linalg.inv(turns[pair].homography)
        shown = other.within(_MASK_SIDE)
        mapping = np.linalg.inv(_enlarging(shown, other)) @ homography @ _enlarging(small, frame)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        image = cv2.GaussianBlur(shown.array(), (0, 0), 0.8)
        image = cv2.warpPerspective(image, mapping, own.shape[1::-1], flags=flags, borderValue=(np.nan,) * 3)
        valid = np.isfinite(image).all(-1)
        if valid.any():
            image *= np.median((own[valid] + 0.01) / (image[valid] + 0.01), axis=0)
            changes += np.maximum(low - image, image - high).max(-1) > _CHANGE
            seen += valid
    changed = ndimage.binary_opening(changes > 0.3 * seen, np.ones((2, 2)))
    solid = ndimage.binary_fill_holes(ndimage.binary_closing(np.pad(changed, 8), iterations=8))[8:-8, 8:-8]
    labels = ndimage.label(ndimage.binary_opening(solid, iterations=2))[0]
    sizes = np.bincount(labels.ravel()) * (np.arange(labels.max() + 1) > 0)
    mask = (sizes > sizes.max() / 4)[labels]
    return cv2.resize(mask.astype(np.float32), (frame.width, frame.height)) > 0.5


def _enlarging(small: Frame, frame: Frame) -> Float[np.ndarray, "3 3"]:
    """From the small frame's pixel indices to positions in the full one."""
    x, y = frame.width / small.width, frame.height / small.height
    return np.array([[x, 0, x / 2], [0, y, y / 2], [0, 0, 1]])
