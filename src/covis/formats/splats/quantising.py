"""Orders and codebooks that let the compact formats spend their bits where the values are."""

import numpy as np
from jaxtyping import Float, Integer, UInt8
from scipy.spatial import KDTree

_LEVELS, _BINS = 256, 4096
_SEARCHED_AXES = 9
_SLACK = 2  # The nearest entry is searched for to within this share of its distance. Exactly takes ten times as long.


def compact_order(points: Float[np.ndarray, "n axes"], leaf: int = 256) -> Integer[np.ndarray, " n"]:
    """The leaves of a k-d tree in turn. All but the last hold `leaf` points."""

    def ordered(members: Integer[np.ndarray, " some"]) -> Integer[np.ndarray, " some"]:
        if len(members) <= leaf:
            return members
        own = np.ascontiguousarray(points[members].T)
        middle = -(-len(members) // (2 * leaf)) * leaf
        members = members[own[np.ptp(own, axis=1).argmax()].argpartition(middle)]
        return np.concatenate([ordered(members[:middle]), ordered(members[middle:])])

    return ordered(np.arange(len(points)))


def scalar_codebook(
    values: Float[np.ndarray, "*batch"],
) -> tuple[Float[np.ndarray, "256"], UInt8[np.ndarray, "*batch"]]:
    """256 rising levels, and each value's nearest. Half are as dense as the cube root of the values' density, which
    gives the least squared error, and half are even, which bounds the largest."""
    counts, edges = np.histogram(values.astype(np.float64), _BINS)
    density = np.cbrt(counts)
    mass = np.cumsum([0, *density + density.mean()])
    levels = np.interp(np.linspace(0, mass[-1], _LEVELS), mass, edges).clip(values.min(), values.max())
    return levels, np.searchsorted((levels[1:] + levels[:-1]) / 2, values).astype(np.uint8)


def vector_codebook(
    vectors: Float[np.ndarray, "n axes"], most: int
) -> tuple[Float[np.ndarray, "entries axes"], Integer[np.ndarray, " n"]]:
    """At most `most` entries, and each vector's. They start as a k-d tree's leaves, and take one step of k-means."""
    if len(vectors) <= most:
        return vectors, np.arange(len(vectors))
    leading = vectors @ np.linalg.eigh(np.cov(vectors[:: len(vectors) // most].T))[1][:, -_SEARCHED_AXES:]
    leaf = -(-len(vectors) // most)
    labels = compact_order(leading, leaf).argsort() // leaf
    _, nearest = KDTree(_means(leading, labels)).query(leading, eps=_SLACK)
    _, labels = np.unique(nearest, return_inverse=True)
    return _means(vectors, labels), labels


def _means(
    vectors: Float[np.ndarray, "n axes"], labels: Integer[np.ndarray, " n"]
) -> Float[np.ndarray, "entries axes"]:
    return np.column_stack([np.bincount(labels, column) for column in vectors.T]) / np.bincount(labels)[:, None]
