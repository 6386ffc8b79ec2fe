"""What the compact formats share: values as small integers, and rotations as their smallest three components."""

import numpy as np
from jaxtyping import Float, Integer, UInt8, UInt32
from scipy.special import expit, logit

_OTHERS = np.array([[1, 2, 3], [0, 2, 3], [0, 1, 3], [0, 1, 2]])


def nearest_bytes(values: Float[np.ndarray, "*batch"]) -> UInt8[np.ndarray, "*batch"]:
    return values.round().clip(0, 255).astype(np.uint8)


def pack_opacities(logits: Float[np.ndarray, " n"]) -> UInt8[np.ndarray, " n"]:
    return nearest_bytes(255 * expit(logits))


def unpack_opacities(levels: Integer[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    return logit((np.arange(256) / 255).clip(1e-6, 1 - 1e-6))[levels]


def pack_bits(fields: Integer[np.ndarray, "n fields"], widths: tuple[int, ...]) -> UInt32[np.ndarray, " n"]:
    """The first field takes the highest bits."""
    words = np.zeros(len(fields), "<u4")
    for field, width in zip(fields.astype(np.uint32).T, widths, strict=True):
        words = words << width | field
    return words


def unpack_bits(words: UInt32[np.ndarray, " n"], widths: tuple[int, ...]) -> UInt32[np.ndarray, "n fields"]:
    return np.stack([words >> sum(widths[i + 1 :]) & (1 << width) - 1 for i, width in enumerate(widths)], axis=1)


def drop_largest(quaternions: Float[np.ndarray, "n 4"]) -> tuple[Integer[np.ndarray, " n"], Float[np.ndarray, "n 3"]]:
    """Where each quaternion's largest component is, and the others stretched to [−1, 1], with that one positive."""
    largest = np.abs(quaternions).argmax(1)
    signs = np.sign(np.take_along_axis(quaternions, largest[:, None], 1))
    return largest, (np.take_along_axis(quaternions, _OTHERS[largest], 1) * signs * 2**0.5).clip(-1, 1)


def restore_largest(largest: Integer[np.ndarray, " n"], others: Float[np.ndarray, "n 3"]) -> Float[np.ndarray, "n 4"]:
    quaternions = np.repeat(missing_component(others / 2**0.5), 4, axis=1)
    np.put_along_axis(quaternions, _OTHERS[largest], others / 2**0.5, 1)
    return quaternions


def missing_component(others: Float[np.ndarray, "n 3"]) -> Float[np.ndarray, "n 1"]:
    return np.sqrt((1 - np.square(others).sum(1, keepdims=True)).clip(0))
