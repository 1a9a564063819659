"""Extremely randomised trees (Geurts, Ernst and Wehenkel, 2006) as plain arrays.

A tree is a list of splits. Every row starts in leaf 0, and split k moves the rows of one leaf
that lie above a cut to the new leaf k + 1. Scoring is then the same few instructions for
every row, with no branches, so the processor runs a whole block of rows through each split.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from siftwatch.jit import kernel

BLOCK = 512  # rows scored together; their columns stay in the cache

Floats = NDArray[np.float32]
Ints = NDArray[np.int32]


def as_columns(X: NDArray[np.floating]) -> Floats:
    """(features, rows), without a copy when X is column-major float32."""
    return np.require(X.T, np.float32, ["C", "W"])


@dataclass(frozen=True)
class Forest:
    sizes: Ints  # (trees,) splits in each tree
    leaves: Ints  # (trees, splits) the leaf that each split divides
    features: Ints  # (trees, splits)
    cuts: Floats  # (trees, splits)

    def __post_init__(self) -> None:
        # The kernel checks no bounds, and these arrays may come from a file.
        trees, splits = self.cuts.shape
        if (
            self.sizes.shape != (trees,)
            or not self.leaves.shape == self.features.shape == self.cuts.shape
            or self.sizes.max(initial=0) > splits
            or self.features.min(initial=0) < 0
        ):
            raise ValueError("the forest's arrays do not fit together")

    def average(self, X: NDArray[np.floating], values: Floats) -> Floats:
        """(outputs, rows): the mean over trees of `values[output, tree, leaf of the row]`."""
        trees, splits = self.cuts.shape
        if values.shape[1:] != (trees, splits + 1) or self.features.max(initial=-1) >= X.shape[1]:
            raise ValueError("the forest does not fit these features or values")
        values = np.require(values, np.float32, ["C", "W"])
        return (
            _total(as_columns(X), self.sizes, self.leaves, self.features, self.cuts, values) / trees
        )


@kernel
def _total(
    columns: Floats, sizes: Ints, leaves: Ints, features: Ints, cuts: Floats, values: Floats
) -> Floats:
    totals = np.zeros((len(values), columns.shape[1]), np.float32)
    at = np.empty(BLOCK, np.uint32)
    for start in range(0, columns.shape[1], BLOCK):
        rows = min(BLOCK, columns.shape[1] - start)
        for tree in range(len(sizes)):
            for i in range(rows):
                at[i] = 0
            for split in range(sizes[tree]):
                x = columns[features[tree, split], start : start + rows]
                leaf, cut = np.uint32(leaves[tree, split]), cuts[tree, split]
                new = np.uint32(split + 1)
                for i in range(rows):
                    at[i] = max(at[i], np.uint32(new * ((at[i] == leaf) & (x[i] > cut))))
            for output in range(len(values)):
                total, value = totals[output, start : start + rows], values[output, tree]
                for i in range(rows):
                    total[i] += value[at[i]]
    return totals
