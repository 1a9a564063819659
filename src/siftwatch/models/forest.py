"""Extremely randomised trees (Geurts, Ernst and Wehenkel, 2006) as plain arrays.

A tree is a list of splits. Every row starts in leaf 0, and split k moves the rows of one leaf
that lie above a cut to the new leaf k + 1. Scoring is then the same few instructions for
every row, with no branches, so the processor runs a whole block of rows through each split.
Features are rounded to 16-bit levels, which doubles the rows that fit in one instruction.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from siftwatch.jit import kernel

BLOCK = 1024  # rows scored together; their columns stay in the cache
LEVELS = 8192  # steps from 0 to 1

Floats = NDArray[np.float32]
Shorts = NDArray[np.int16]
Ints = NDArray[np.int32]


def as_columns(X: NDArray[np.floating]) -> Floats:
    """(features, rows), without a copy when X is column-major float32."""
    return np.require(X.T, np.float32, ["C", "W"])


def take_rows(X: Floats, rows: NDArray[np.int64]) -> Floats:
    """`X[rows]`, kept column-major."""
    return X.T.take(rows, axis=1).T


@dataclass(frozen=True)
class Forest:
    sizes: Ints  # (trees,) splits in each tree
    leaves: Shorts  # (trees, splits) the leaf that each split divides
    features: Ints  # (trees, splits)
    cuts: Shorts  # (trees, splits) in levels
    values: Floats  # (outputs, trees, splits + 1) what each leaf says

    def __post_init__(self) -> None:
        # The kernel checks no bounds, and these arrays may come from a file.
        trees, splits = np.shape(self.cuts)
        for array, kind, shape in (
            (self.sizes, np.int32, (trees,)),
            (self.leaves, np.int16, (trees, splits)),
            (self.features, np.int32, (trees, splits)),
            (self.cuts, np.int16, (trees, splits)),
            (self.values, np.float32, (len(self.values), trees, splits + 1)),
        ):
            if not isinstance(array, np.ndarray) or (array.dtype, array.shape) != (kind, shape):
                raise ValueError("the forest's arrays do not fit together")
        if not self.sizes.max() <= splits < 2**15 or self.features.min(initial=0) < 0:
            raise ValueError("the forest points outside its arrays")

    def predict(self, X: NDArray[np.floating]) -> Floats:
        """(outputs, rows): the mean, over the trees, of the values of each row's leaf."""
        if self.features.max(initial=-1) >= X.shape[1]:
            raise ValueError("the forest needs more features than these rows have")
        values = np.ascontiguousarray(self.values)
        totals = _total(as_columns(X), self.sizes, self.leaves, self.features, self.cuts, values)
        return np.divide(totals, len(self.sizes), out=totals)


@kernel
def fill_levels(columns: Floats, start: int, levels: Shorts) -> None:
    """Round as many rows, from `start` on, as `levels` holds."""
    for feature in range(len(columns)):
        x, out = columns[feature, start : start + levels.shape[1]], levels[feature]
        for i in range(len(x)):
            out[i] = np.int32(min(max(x[i], np.float32(-1)), np.float32(2)) * np.float32(LEVELS))


@kernel
def _total(
    columns: Floats, sizes: Ints, leaves: Shorts, features: Ints, cuts: Shorts, values: Floats
) -> Floats:
    totals = np.zeros((len(values), columns.shape[1]), np.float32)
    # Vectors that start on a cache line load twice as fast.
    spare = np.zeros((len(columns) + 2) * BLOCK, np.int16)
    first = (64 - np.int64(spare.ctypes.data) % 64) // 2
    at = spare[first : first + BLOCK]
    levels = spare[first + BLOCK : first - BLOCK].reshape((len(columns), BLOCK))
    for start in range(0, columns.shape[1], BLOCK):
        fill_levels(columns, start, levels)
        for tree in range(len(sizes)):
            for i in range(BLOCK):
                at[i] = 0
            for split in range(sizes[tree]):
                feature, leaf, cut = features[tree, split], leaves[tree, split], cuts[tree, split]
                new = np.int16(split + 1)
                for i in range(BLOCK):
                    moves = (at[i] == leaf) & (levels[feature, i] > cut)
                    at[i] = max(at[i], new if moves else np.int16(0))
            for output in range(len(values)):
                total, value = totals[output, start : start + BLOCK], values[output, tree]
                for i in range(len(total)):
                    total[i] += value[np.uint16(at[i])]
    return totals
