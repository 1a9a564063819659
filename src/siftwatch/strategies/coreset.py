"""A weighted coreset: a pool thinned to a fixed size without losing its rare rows."""

import numpy as np
from numpy.typing import NDArray

from siftwatch.jit import kernel

_STEPS = 1024  # grid steps across a feature's span; closer rows count as identical
_COPIES = 4  # kept of identical rows, so that a cluster can be asked about more than once
_HANDFUL = 64  # so few rows apart from the rest may take half of a cell's places
_LANES = 64  # grid rows are padded to whole vectors


def coreset(
    X: NDArray[np.floating], weights: NDArray[np.float64], size: int, seed: int
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """At most `size` rows, in order, and the weight that each now stands for.

    The rows are cut in two across their widest feature, again and again. The sides share the
    places by the square roots of their sizes, and a mere handful gets all it needs, up to half.
    So whatever stands apart is kept whole, and dense clusters are thinned.

    A dropped row's weight goes to a kept row of the same cell, which keeps the total and lets
    a coreset be merged with new rows and thinned again.
    """
    weights = np.asarray(weights, np.float64)
    if len(X) <= size:
        return np.arange(len(X)), weights
    grid = _to_grid(np.ascontiguousarray(X.T, np.float32))
    draws = np.random.default_rng(seed).random(size)
    carried = _share_places(grid, weights.copy(), draws)
    rows = np.flatnonzero(carried >= 0)
    return rows, carried[rows]


def coreset_by_class(
    X: NDArray[np.floating],
    classes: NDArray[np.int64],
    weights: NDArray[np.float64],
    size: int,
    seed: int,
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """About `size` rows, each class thinned alone in a share that grows as its square root."""
    roots = np.sqrt(np.bincount(classes))
    kept, carried = [], []
    for label in np.flatnonzero(roots):
        members = np.flatnonzero(classes == label)
        places = int(np.ceil(size * roots[label] / roots.sum()))
        rows, their_weights = coreset(X[members], weights[members], places, seed)
        kept.append(members[rows])
        carried.append(their_weights)
    return np.concatenate(kept), np.concatenate(carried)


@kernel
def _to_grid(columns: NDArray[np.float32]) -> NDArray[np.int16]:
    features, rows = columns.shape
    grid = np.zeros((rows, (features // _LANES + 1) * _LANES), np.int16)
    for start in range(0, rows, 128):
        for feature in range(features):
            values = columns[feature, start : start + 128]
            for i in range(len(values)):
                grid[start + i, feature] = min(max(values[i] * _STEPS, -16000), 16000)
    return grid


@kernel
def _share_places(
    grid: NDArray[np.int16], weights: NDArray[np.float64], draws: NDArray[np.float64]
) -> NDArray[np.float64]:
    """The weight that each row carries, or -1 where it is dropped."""
    order = np.arange(len(grid))
    carried = np.full(len(grid), -1.0)
    low, high = np.empty(grid.shape[1], np.int16), np.empty(grid.shape[1], np.int16)
    kept = 0
    # A cell may keep rows until `kept` reaches its limit, so unused places pass to the next.
    cells = [(0, len(grid), len(draws))]
    while cells:
        start, stop, limit = cells.pop()
        rows, places = order[start:stop], limit - kept
        if len(rows) <= places:
            for row in rows:
                carried[row] = weights[row]
            kept += len(rows)
            continue
        feature = _widest(grid, rows, low, high) if places > 1 else -1
        if feature < 0:
            parts = min(places, _COPIES)
            for part in range(parts):
                some = rows[part * len(rows) // parts : (part + 1) * len(rows) // parts]
                row, total = _draw(some, weights, draws[kept])
                carried[row] = total
                kept += 1
            continue
        cut, middle = (low[feature] + high[feature]) // 2, 0
        for i in range(len(rows)):
            row = rows[i]
            rows[i], rows[middle] = rows[middle], row
            middle += grid[row, feature] <= cut
        small, large = (start, start + middle), (start + middle, stop)
        if 2 * middle > len(rows):
            small, large = large, small
        cells.append((large[0], large[1], limit))
        few = small[1] - small[0]
        share = 0.5 if few <= _HANDFUL else 1 / (1 + np.sqrt((len(rows) - few) / few))
        cells.append((small[0], small[1], kept + max(1, int(places * share))))
    return carried


@kernel
def _widest(
    grid: NDArray[np.int16],
    rows: NDArray[np.int64],
    low: NDArray[np.int16],
    high: NDArray[np.int16],
) -> int:
    """Fill in the rows' bounds; return their widest feature, or -1 if they are identical."""
    for feature in range(len(low)):
        low[feature] = high[feature] = grid[rows[0], feature]
    for row in rows:
        values = grid[row]
        for feature in range(len(low)):
            low[feature] = min(low[feature], values[feature])
            high[feature] = max(high[feature], values[feature])
    widest, width = -1, 0
    for feature in range(len(low)):
        if high[feature] - low[feature] > width:
            widest, width = feature, high[feature] - low[feature]
    return widest


@kernel
def _draw(rows: NDArray[np.int64], weights: NDArray[np.float64], draw: float) -> tuple[int, float]:
    """One row, by weight, and the weight of them all."""
    total = 0.0
    for row in rows:
        total += weights[row]
    left = draw * total
    for row in rows:
        left -= weights[row]
        if left < 0:
            return row, total
    return rows[-1], total
