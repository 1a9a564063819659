"""Growing a `Forest` from labelled rows."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from siftwatch.jit import kernel
from siftwatch.models.forest import Forest, Ints, Shorts, as_columns, fill_levels

Doubles = NDArray[np.float64]
Rows = NDArray[np.int64]


def grow(
    X: NDArray[np.floating],
    classes: NDArray,
    weights: Doubles,
    samples: list[Rows],
    rng: np.random.Generator,
    tries: int,
    most_splits: int = 255,
) -> Forest:
    """A tree for each sample of row numbers. Output c is the weight of class c in each leaf.

    Each split is the best, by Gini impurity, of `tries` random cuts on different features.
    The least pure leaf is split first, until all are pure or the tree has `most_splits`,
    which bounds the cost of scoring.
    """
    classes = classes.astype(np.int64)
    trees, splits = len(samples), min(most_splits, max(map(len, samples)))
    sizes, features = np.zeros(trees, np.int32), np.zeros((trees, splits), np.int32)
    leaves, cuts = np.zeros((2, trees, splits), np.int16)
    mass = np.zeros((trees, splits + 1, classes.max(initial=1) + 1))
    levels = np.empty(X.shape[::-1], np.int16)
    fill_levels(as_columns(X), 0, levels)
    data = (levels, classes, weights.astype(np.float64))
    for t, seed in enumerate(rng.integers(2**31, size=trees)):
        tree = (leaves[t], features[t], cuts[t], mass[t])
        sizes[t] = _grow_tree(*data, samples[t].astype(np.int64), tries, seed, *tree)
    used = sizes.max()
    values = np.ascontiguousarray(mass[:, : used + 1].transpose(2, 0, 1), np.float32)
    splits_used = leaves[:, :used].copy(), features[:, :used].copy(), cuts[:, :used].copy()
    return Forest(sizes, *splits_used, values)


def shares(forest: Forest, classes: slice) -> Forest:
    """The same trees, giving each of these classes' share of a leaf's weight."""
    total = forest.values.sum(axis=0).clip(1e-30)
    return replace(forest, values=forest.values[classes] / total)


@kernel
def _grow_tree(
    columns: Shorts,
    classes: Rows,
    weights: Doubles,
    order: Rows,
    tries: int,
    seed: int,
    leaves: Shorts,
    features: Ints,
    cuts: Shorts,
    mass: Doubles,
) -> int:
    np.random.seed(seed)  # numba's own generator, one to a thread
    starts, stops = np.zeros(len(mass), np.int64), np.full(len(mass), len(order))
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
    columns: Shorts, rows: Rows, classes: Rows, weights: Doubles, tries: int, class_count: int
) -> tuple[int, int]:
    untried = np.arange(len(columns))
    sides = np.empty((2, class_count))
    best, best_cut, least = -1, 0, np.inf
    for left in range(len(columns), 0, -1):
        pick = int(np.random.random() * left)
        feature, untried[pick] = untried[pick], untried[left - 1]
        x = columns[feature]
        low = high = x[rows[0]]
        for row in rows:
            low, high = min(low, x[row]), max(high, x[row])
        if low == high:
            continue
        cut = low + int(np.random.random() * (high - low))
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
