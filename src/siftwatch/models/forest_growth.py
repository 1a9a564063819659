"""Growing a `Forest` from labelled rows."""

import numpy as np
from numpy.typing import NDArray

from siftwatch.jit import kernel
from siftwatch.models.forest import Floats, Forest, Ints, as_columns

MAX_SPLITS = 255  # bounds the cost of scoring, however many answers there are

Doubles = NDArray[np.float64]
Rows = NDArray[np.int64]


def grow(
    X: NDArray[np.floating],
    classes: Rows,
    weights: Doubles,
    seed: int,
    trees: int = 100,
    tries: int | None = None,
) -> tuple[Forest, Floats]:
    """A forest, and the weight of each class in each leaf, as (classes, trees, leaves).

    Each split is the best, by Gini impurity, of `tries` random cuts on different features.
    The leaf with the most impurity is split first, until all are pure or the tree is full.
    """
    splits = min(MAX_SPLITS, max(len(X) - 1, 0))
    sizes = np.zeros(trees, np.int32)
    leaves, features = np.zeros((2, trees, splits), np.int32)
    cuts = np.zeros((trees, splits), np.float32)
    mass = np.zeros((trees, splits + 1, classes.max(initial=0) + 1))
    columns, rng = as_columns(X), np.random.default_rng(seed)
    classes, weights = classes.astype(np.int64), weights.astype(np.float64)
    tries = tries or max(1, int(len(columns) ** 0.5))
    for tree, tree_seed in enumerate(rng.integers(2**31, size=trees)):
        sizes[tree] = _grow_tree(
            columns, classes, weights, tries, tree_seed,
            leaves[tree], features[tree], cuts[tree], mass[tree],
        )  # fmt: skip
    used = sizes.max()
    forest = Forest(sizes, *(array[:, :used].copy() for array in (leaves, features, cuts)))
    return forest, np.ascontiguousarray(mass[:, : used + 1].transpose(2, 0, 1), np.float32)


@kernel
def _grow_tree(
    columns: Floats,
    classes: Rows,
    weights: Doubles,
    tries: int,
    seed: int,
    leaves: Ints,
    features: Ints,
    cuts: Floats,
    mass: Doubles,
) -> int:
    np.random.seed(seed)  # numba's own generator, one to a thread
    order = np.arange(len(classes))
    starts, stops = np.zeros(len(mass), np.int64), np.full(len(mass), len(classes))
    impurity = np.zeros(len(mass))
    impurity[0] = _weigh(order, classes, weights, mass[0])
    size = 0
    while size < len(cuts):
        leaf = 0
        for other in range(size + 1):
            if impurity[other] > impurity[leaf]:
                leaf = other
        if impurity[leaf] < 1e-9:
            break
        rows = order[starts[leaf] : stops[leaf]]
        feature, cut = _best_cut(columns, rows, classes, weights, tries, mass.shape[1])
        if feature < 0:  # identical rows with different answers
            impurity[leaf] = 0
            continue
        below = 0
        for i in range(len(rows)):
            row = rows[i]
            rows[i], rows[below] = rows[below], row
            below += columns[feature, row] <= cut
        leaves[size], features[size], cuts[size] = leaf, feature, cut
        size += 1
        starts[size], stops[size] = starts[leaf] + below, stops[leaf]
        stops[leaf] = starts[size]
        impurity[leaf] = _weigh(rows[:below], classes, weights, mass[leaf])
        impurity[size] = _weigh(rows[below:], classes, weights, mass[size])
    return size


@kernel
def _best_cut(
    columns: Floats, rows: Rows, classes: Rows, weights: Doubles, tries: int, class_count: int
) -> tuple[int, np.float32]:
    untried = np.arange(len(columns))
    sides = np.empty((2, class_count))
    best, best_cut, least = -1, np.float32(0), np.inf
    for left in range(len(columns), 0, -1):
        pick = int(np.random.random() * left)
        feature, untried[pick] = untried[pick], untried[left - 1]
        x = columns[feature]
        low = high = x[rows[0]]
        for row in rows:
            low, high = min(low, x[row]), max(high, x[row])
        cut = np.float32(low + np.random.random() * (high - low))
        if not cut < high:
            continue
        sides.fill(0)
        for row in rows:
            sides[int(x[row] > cut), classes[row]] += weights[row]
        impurity = _gini(sides[0]) + _gini(sides[1])
        if impurity < least:
            best, best_cut, least = feature, cut, impurity
        tries -= 1
        if tries == 0:
            break
    return best, best_cut


@kernel
def _weigh(rows: Rows, classes: Rows, weights: Doubles, mass: Doubles) -> float:
    """Fill in the weight of each class among the rows, and return their impurity."""
    mass.fill(0)
    for row in rows:
        mass[classes[row]] += weights[row]
    return _gini(mass)


@kernel
def _gini(mass: Doubles) -> float:
    total = squares = 0.0
    for weight in mass:
        total += weight
        squares += weight * weight
    return total - squares / total if total > 0 else 0.0
