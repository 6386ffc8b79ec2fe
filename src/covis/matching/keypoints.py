"""Sparse matches between descriptors: SIFT's, or a network's tokens."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float, Int, Shaped, UInt8
from scipy.spatial import KDTree

from covis.geometry.camera import pixel_centres
from covis.geometry.frame import Frame, to_bytes
from covis.runtime.processor import has_instructions

Matches = Float[np.ndarray, "n 2 2"]
"""For each match, its position in the first view and in the second."""
Pair = tuple[int, int]
"""Two photos' indices, the lower first."""
_MAX_KEYPOINTS = 4000
_BLOCK = 256  # Descriptors that are compared with all the others at a time, so that the products stay in the cache.


@dataclass(frozen=True, eq=False)
class Keypoints:
    positions: Float[np.ndarray, "n 2"]
    descriptors: Float[np.ndarray, "n channels"]
    """Of unit length."""

    @cached_property
    def codes(self) -> torch.Tensor:
        """The descriptors as whole numbers up to 127. Their products are exact, and so alike on every machine."""
        codes = torch.from_numpy(np.rint(self.descriptors * (127 / (np.abs(self.descriptors).max() + 1e-9))))
        return codes.to(torch.int8 if has_instructions("avx512vnni") else torch.float32).contiguous()

    def first(self, count: int) -> "Keypoints":
        return Keypoints(self.positions[:count], self.descriptors[:count])

    @staticmethod
    def sift(
        grey: UInt8[np.ndarray, "height width"], mask: Bool[np.ndarray, "height width"], *, even: bool = False
    ) -> "Keypoints":
        """RootSIFT, with a low contrast threshold for weak texture.

        With `even`, the regions of the image take turns, so that one patterned rug cannot take all the keypoints.
        """
        detector = cv2.SIFT_create(
            0 if even else _MAX_KEYPOINTS, contrastThreshold=0.01, edgeThreshold=15, enable_precise_upscale=True
        )
        points, descriptors = detector.detectAndCompute(grey, mask.view(np.uint8))
        if not points:
            return Keypoints(np.empty((0, 2)), np.empty((0, 128), np.float32))
        positions = cv2.KeyPoint_convert(points) + 0.5
        if even:
            best = np.argsort([-point.response * point.size for point in points], kind="stable")
            best = best[np.argsort(turn_in_cell(positions[best], max(grey.shape) / 16), kind="stable")[:_MAX_KEYPOINTS]]
            positions, descriptors = positions[best], descriptors[best]
        return Keypoints(positions, np.sqrt(descriptors / (descriptors.sum(1, keepdims=True) + 1e-9)))

    @staticmethod
    def grid(tokens: Float[np.ndarray, "channels rows columns"], mask: Bool[np.ndarray, "height width"]) -> "Keypoints":
        rows, columns = tokens.shape[1:]
        positions = pixel_centres(rows, columns) * [mask.shape[1] / columns, mask.shape[0] / rows]
        content = cv2.resize(mask.astype(np.float32), (columns, rows), interpolation=cv2.INTER_AREA) > 0.3
        descriptors = tokens[:, content].T
        return Keypoints(positions[content], descriptors / np.linalg.norm(descriptors, axis=1, keepdims=True))


def among(matches: Mapping[Pair, Matches], indices: Sequence[int]) -> dict[Pair, Matches]:
    """The matches between the photos at these rising indices, numbered by their places among them."""
    places = {index: place for place, index in enumerate(indices)}
    return {(places[i], places[j]): found for (i, j), found in matches.items() if i in places and j in places}


def grey_of(frame: Frame) -> UInt8[np.ndarray, "height width"]:
    colours = to_bytes(frame.image) if frame.pixels.is_floating_point() else frame.pixels.permute(1, 2, 0).numpy()
    return cv2.cvtColor(colours, cv2.COLOR_RGB2GRAY)


def mutual_matches(first: Keypoints, second: Keypoints, ratio: float, *, rounded: bool = False) -> Matches:
    """Mutual nearest neighbours that are nearer than `ratio` times the runner-up.

    With `rounded`, they are sought among the `codes`. That is several times as fast, and settles near ties otherwise.
    """
    return mutual_matches_by_ratio(first, second, [ratio], rounded=rounded)[0]


def mutual_matches_by_ratio(
    first: Keypoints, second: Keypoints, ratios: Sequence[float], *, rounded: bool
) -> list[Matches]:
    """`mutual_matches` at several ratios, for the price of one."""
    if min(len(first.positions), len(second.positions)) < 2:
        return [np.empty((0, 2, 2)) for _ in ratios]
    both = (side.codes if rounded else torch.from_numpy(side.descriptors) for side in (first, second))
    nearest, next_nearest, mutual = _nearest_two(*both)
    best, runner_up = (np.einsum("ij,ij->i", first.descriptors, second.descriptors[n]) for n in (nearest, next_nearest))
    matches = np.stack([first.positions, second.positions[nearest]], axis=1).astype(np.float64)
    return [matches[mutual & (1 - best <= ratio**2 * (1 - runner_up))] for ratio in ratios]


def _nearest_two(first: torch.Tensor, second: torch.Tensor) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each of the first: the most similar of the second, the next, and whether that choice is mutual."""
    multiply, parts = torch._int_mm if first.dtype == torch.int8 else torch.mm, []
    for block in first.split(_BLOCK):
        similarity = multiply(block, second.T).numpy()
        rows, nearest, most = np.arange(len(block)), similarity.argmax(1), similarity.max(0)
        best, similarity[rows, nearest] = similarity[rows, nearest], np.iinfo(np.int32).min
        parts.append((nearest, similarity.argmax(1), best, most))
    nearest, next_nearest, best, most = map(np.concatenate, zip(*parts, strict=True))
    return nearest, next_nearest, best >= most.reshape(len(parts), -1).max(0)[nearest]


def turn_in_cell(pixels: Float[np.ndarray, "n 2"], cell: float) -> Int[np.ndarray, " n"]:
    """For each position, how many earlier ones lie in the same square."""
    return turn_in_group((pixels // cell) @ [1, 1 << 16])


def turn_in_group(groups: Shaped[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
    """For each value, how many earlier ones equal it."""
    order = np.argsort(groups, kind="stable")
    turns = np.empty(len(groups), int)
    turns[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return turns


def likeness(first: Keypoints, second: Keypoints) -> float:
    """The mean cosine of each descriptor with its nearest in the other view, in the worse direction."""
    similarity = first.descriptors @ second.descriptors.T
    return float(min(similarity.max(0).mean(), similarity.max(1).mean())) if similarity.size else 0.0


def typical_values(
    pixels: Float[np.ndarray, "n 2"], values: Float[np.ndarray, " n"], count: int
) -> Float[np.ndarray, " n"]:
    """The median over each match's nearest `count`: a wrong match that fits its epipolar line stands alone."""
    return np.median(values[KDTree(pixels).query(pixels, k=count)[1]], axis=1)
