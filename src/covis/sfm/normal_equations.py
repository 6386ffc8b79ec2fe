"""Bundle adjustment's kernels. They work on a run of points, so that threads can share them out.

A camera has ten parameters: a turn and a move in the world, and then those of its lens. A point has three: two across
its direction, and its nearness.
"""

import math

import numpy as np
from jaxtyping import Float, Int

from covis.runtime.kernels import inlined, kernel
from covis.runtime.vectors import cross, inner, scale
from covis.sfm.vectors import Triple, matrix_row, normalised, plus, put, row

POSE, LENS = 6, 4
CAMERA = POSE + LENS
ERROR = CAMERA + 3
"""The column of the residual, after its slopes by the camera and by the point."""
_POINT_PRIOR = 1e-3  # Keeps a point with no parallax from running away.

Slopes = Float[np.ndarray, "observations 2 14"]
Optics = Float[np.ndarray, "photos 5"]
"""The focal length, the distortion, the principal point and the long side."""


@inlined
def _axes(direction: Triple) -> tuple[Triple, Triple]:
    """Two unit vectors across it."""
    x, y, z = direction
    first = normalised((-y, x, 0.0) if abs(x) > abs(z) else (0.0, -z, y))
    return first, normalised(cross(direction, first))


@kernel
def project(
    rotations: Float[np.ndarray, "photos 3 3"],
    positions: Float[np.ndarray, "photos 3"],
    optics: Optics,
    origins: Float[np.ndarray, "points 3"],
    directions: Float[np.ndarray, "points 3"],
    nearness: Float[np.ndarray, " points"],
    point: Int[np.ndarray, " observations"],
    photo: Int[np.ndarray, " observations"],
    pixels: Float[np.ndarray, "observations 2"],
    errors: Float[np.ndarray, "observations 2"],
    slopes: Slopes,
) -> None:
    """Fills `errors`, and `slopes` unless it is empty."""
    for n in range(len(point)):
        p, c = point[n], photo[n]
        offset = plus(row(origins, p), -1.0, row(positions, c))
        sight = plus(row(directions, p), nearness[p], offset)
        right, down, forward = matrix_row(rotations, c, 0), matrix_row(rotations, c, 1), matrix_row(rotations, c, 2)
        closeness = 1 / max(inner(forward, sight), 1e-6)
        x, y = inner(right, sight) * closeness, inner(down, sight) * closeness
        focal, bend, squared = optics[c, 0], optics[c, 1], x * x + y * y
        stretch = 1 + bend * squared
        errors[n, 0] = focal * stretch * x + optics[c, 2] - pixels[n, 0]
        errors[n, 1] = focal * stretch * y + optics[c, 3] - pixels[n, 1]
        if not len(slopes):
            continue
        of_x = scale(focal * closeness, plus(right, -x, forward))
        of_y = scale(focal * closeness, plus(down, -y, forward))
        outward = plus(scale(x, of_x), y, of_y)
        first, second = _axes(row(directions, p))
        for k in range(2):
            own = y if k else x
            by_sight = plus(scale(stretch, of_y if k else of_x), 2 * bend * own, outward)
            slopes[n, k, 0], slopes[n, k, 1], slopes[n, k, 2] = cross(sight, by_sight)
            slopes[n, k, 3], slopes[n, k, 4], slopes[n, k, 5] = scale(-nearness[p], by_sight)
            slopes[n, k, 6], slopes[n, k, 7] = focal * stretch * own, focal * squared * own
            slopes[n, k, 8 + k], slopes[n, k, 9 - k] = optics[c, 4], 0.0
            slopes[n, k, CAMERA], slopes[n, k, CAMERA + 1] = inner(by_sight, first), inner(by_sight, second)
            slopes[n, k, CAMERA + 2], slopes[n, k, ERROR] = inner(by_sight, offset), errors[n, k]


@inlined
def _by_point(slopes: Slopes, n: int, k: int) -> Triple:
    return slopes[n, k, CAMERA], slopes[n, k, CAMERA + 1], slopes[n, k, CAMERA + 2]


@inlined
def _inverse_root(first: Triple, second: Triple, third: Triple) -> tuple[Triple, Triple, Triple]:
    """The inverse of the Cholesky factor of the matrix with these rows."""
    a = 1 / math.sqrt(first[0])
    ba, ca = second[0] * a, third[0] * a
    b = 1 / math.sqrt(max(second[1] - ba * ba, 1e-9))
    cb = (third[1] - ba * ca) * b
    c = 1 / math.sqrt(max(third[2] - ca * ca - cb * cb, 1e-9))
    return (a, 0.0, 0.0), (-ba * a * b, b, 0.0), ((ba * cb * b - ca) * a * c, -cb * b * c, c)


@kernel
def eliminate(
    slopes: Slopes,
    weights: Float[np.ndarray, " observations"],
    starts: Int[np.ndarray, " points_and_one"],
    photo: Int[np.ndarray, " observations"],
    system: Float[np.ndarray, "parameters parameters"],
    gradient: Float[np.ndarray, " parameters"],
    roots: Float[np.ndarray, "points 4 3"],
    mixed: Float[np.ndarray, "3 parameters"],
) -> None:
    """Adds the Schur complement of the points to the blocks of `system` on and below its diagonal.

    The residuals' squares are multiplied by `weights`. Each point's observations must be in the order of their photos.
    `roots` gets the inverse root of each point's own block and its whitened gradient. `mixed` is room to work in.
    """
    for p in range(len(starts) - 1):
        first, second, third = (_POINT_PRIOR, 0.0, 0.0), (0.0, _POINT_PRIOR, 0.0), (0.0, 0.0, _POINT_PRIOR)
        pull, start, end = (0.0, 0.0, 0.0), starts[p], starts[p + 1]
        for n in range(start, end):
            for k in range(2):
                j, w = _by_point(slopes, n, k), weights[n]
                first, second, third = plus(first, w * j[0], j), plus(second, w * j[1], j), plus(third, w * j[2], j)
                pull = plus(pull, w * slopes[n, k, ERROR], j)
        first, second, third = _inverse_root(first, second, third)
        pull = inner(first, pull), inner(second, pull), inner(third, pull)
        for k in range(3):
            roots[p, 0, k], roots[p, 1, k], roots[p, 2, k], roots[p, 3, k] = first[k], second[k], third[k], pull[k]

        for n in range(start, end):
            at, w, jx, jy = CAMERA * photo[n], weights[n], _by_point(slopes, n, 0), _by_point(slopes, n, 1)
            jx = scale(w, (inner(first, jx), inner(second, jx), inner(third, jx)))
            jy = scale(w, (inner(first, jy), inner(second, jy), inner(third, jy)))
            for r in range(CAMERA):
                x, y = slopes[n, 0, r], slopes[n, 1, r]
                m = plus(scale(x, jx), y, jy)
                gradient[at + r] += w * (x * slopes[n, 0, ERROR] + y * slopes[n, 1, ERROR]) - inner(m, pull)
                for k in range(3):
                    mixed[k, at + r] += m[k]
                for s in range(CAMERA):
                    system[at + r, at + s] += w * (x * slopes[n, 0, s] + y * slopes[n, 1, s])
        _subtract_products(photo, start, end, mixed, system)


@inlined
def _subtract_products(photo: np.ndarray, start: int, end: int, mixed: np.ndarray, system: np.ndarray) -> None:
    """`mixed.T @ mixed`, which is then cleared. Photos that follow each other make one long loop, which vectorises."""
    while start < end:
        stop = start + 1
        while stop < end and photo[stop] <= photo[stop - 1] + 2:
            stop += 1
        low = CAMERA * photo[start]
        for n in range(start, end):
            if n > start and photo[n] == photo[n - 1]:
                continue
            high = CAMERA * (min(photo[n], photo[stop - 1]) + 1)
            for r in range(CAMERA * photo[n], CAMERA * (photo[n] + 1)):
                a, b, c = mixed[0, r], mixed[1, r], mixed[2, r]
                for s in range(np.uint64(low), np.uint64(high)):
                    system[r, s] -= a * mixed[0, s] + b * mixed[1, s] + c * mixed[2, s]
        for s in range(low, CAMERA * (photo[stop - 1] + 1)):
            mixed[0, s] = mixed[1, s] = mixed[2, s] = 0.0
        start = stop


@kernel
def move_points(
    slopes: Slopes,
    weights: Float[np.ndarray, " observations"],
    starts: Int[np.ndarray, " points_and_one"],
    photo: Int[np.ndarray, " observations"],
    roots: Float[np.ndarray, "points 4 3"],
    change: Float[np.ndarray, "photos 10"],
    directions: Float[np.ndarray, "points 3"],
    nearness: Float[np.ndarray, " points"],
) -> None:
    """Moves each point to where it is best, once the cameras have made this `change`."""
    for p in range(len(starts) - 1):
        pull = (0.0, 0.0, 0.0)
        for n in range(starts[p], starts[p + 1]):
            for k in range(2):
                shift = 0.0
                for r in range(CAMERA):
                    shift += slopes[n, k, r] * change[photo[n], r]
                pull = plus(pull, weights[n] * shift, _by_point(slopes, n, k))
        move = (0.0, 0.0, 0.0)
        for k in range(3):
            root = matrix_row(roots, p, k)
            move = plus(move, -inner(root, pull) - roots[p, 3, k], root)
        first, second = _axes(row(directions, p))
        put(directions, p, plus(plus(row(directions, p), move[0], first), move[1], second))
        nearness[p] += move[2]
