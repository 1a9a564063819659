"""Newton steps on the free variables, for where pair steps crawl.

Contradictory labels with high costs make long, flat valleys. Pair steps cross one in millions of
zigzags; a Newton step runs along it to the next bound.
"""

import numpy as np

from siftwatch.jit import kernel
from siftwatch.models.svdd.gaussian import Floats, Indices

_RIDGE = 1e-9  # Kernel matrices of near rows are singular to working precision.


def descend(
    K: Floats, g: Floats, beta: Floats, low: Floats, high: Floats, marks: Indices, slack: float
) -> float:
    """Improve `beta` and `g` in place, keeping both constraints. Returns the slack."""
    free = np.flatnonzero((low < beta) & (beta < high))
    among, improved = K[np.ix_(free, free)], beta[free]
    inverse = np.linalg.inv(among + _RIDGE * np.eye(len(free)))
    slack = _walk(
        among, inverse, g[free], improved, low[free], high[free], marks[free] * 1.0, slack
    )
    g += np.einsum("i,ij", improved - beta[free], K[free, : len(g)])
    beta[free] = improved
    return slack


@kernel
def _walk(
    K: Floats,
    inverse: Floats,
    g: Floats,
    beta: Floats,
    low: Floats,
    high: Floats,
    marks: Floats,
    slack: float,
) -> float:
    """Step until something blocks the way, hold that fixed, and go on until nothing does."""
    size = len(g)
    live, normal = np.ones(size), np.empty(size)
    step, bend = np.empty(size), np.empty(size)
    _hold(inverse, live)
    for turn in range(size):
        # The marks, less their mean: what Σmβ asks of a step beyond what Σβ does.
        mean = _dot(marks, live) / _dot(live, live)
        for i in range(size):
            normal[i] = (marks[i] - mean) * live[i]
        tight = slack == 0 and _dot(normal, normal) > 0
        if tight and turn == 0:
            _hold(inverse, normal)

        # The inverse keeps few digits, so it only proposes. Feasibility and length are exact.
        _remove(g, live)
        for i in range(size):
            step[i] = -_dot(inverse[i], g) if live[i] else 0.0
        _remove(step, live)
        if tight:
            _remove(step, normal)
        for i in range(size):
            bend[i] = _dot(K[i], step)
        slope, curvature, spent = _dot(g, step), _dot(step, bend), -_dot(normal, step)
        if not slope < 0:
            break

        length, blocker = -slope / curvature if curvature > 0 else np.inf, -1
        for i in range(size):
            room = ((high[i] if step[i] > 0 else low[i]) - beta[i]) / step[i]
            if step[i] != 0 and room < length:
                length, blocker = room, i
        if not tight and spent > 0 and slack / spent < length:
            length, blocker = slack / spent, size
        for i in range(size):
            beta[i] = min(max(beta[i] + length * step[i], low[i]), high[i])
            g[i] += length * bend[i]
        slack = 0.0 if tight or blocker == size else max(slack - length * spent, 0.0)

        if blocker < 0:
            break
        if blocker < size:
            beta[blocker] = high[blocker] if step[blocker] > 0 else low[blocker]
            live[blocker] = 0
            for i in range(size):
                normal[i] = i == blocker
        _hold(inverse, normal)
    return slack


@kernel
def _hold(inverse: Floats, normal: Floats) -> None:
    """Make the inverse propose only steps at right angles to `normal`."""
    image = np.empty(len(normal))
    for i in range(len(normal)):
        image[i] = _dot(inverse[i], normal)
    weight = _dot(image, normal)
    for i in range(len(normal) if weight > 0 else 0):
        factor = image[i] / weight
        for j in range(len(normal)):
            inverse[i, j] -= factor * image[j]


@kernel
def _remove(vector: Floats, direction: Floats) -> None:
    along = _dot(vector, direction) / _dot(direction, direction)
    for i in range(len(vector)):
        vector[i] -= along * direction[i]


@kernel(fastmath={"reassoc", "contract"})
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total
