"""Distances from many rows to a few."""

import numpy as np
from numpy.typing import NDArray

from siftwatch.jit import kernel
from siftwatch.models.forest import Floats, as_columns

_BLOCK = 256  # rows compared together; their columns stay in the cache


def nearest(X: NDArray[np.floating], points: NDArray[np.floating]) -> Floats:
    """The distance from each row to the nearest of `points`; infinite if there are none."""
    if X.shape[1] != points.shape[1]:
        raise ValueError("the rows and the points have different features")
    return np.sqrt(_least_squares(as_columns(X), np.require(points, np.float32, ["C", "W"])))


@kernel(fastmath={"contract", "nsz"})
def _least_squares(columns: Floats, points: Floats) -> Floats:
    result = np.full(columns.shape[1], np.inf, np.float32)
    total = np.empty(_BLOCK, np.float32)
    for start in range(0, len(result), _BLOCK):
        least = result[start : start + _BLOCK]
        for point in points:
            total.fill(0)
            for feature in range(len(columns)):
                x, centre = columns[feature, start : start + _BLOCK], point[feature]
                for i in range(len(x)):
                    total[i] += (x[i] - centre) * (x[i] - centre)
            for i in range(len(least)):
                least[i] = min(least[i], total[i])
    return result
