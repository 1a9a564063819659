"""The one solver: optimise a small working set, update every row's gradient, repeat."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from siftwatch.models.svdd.copies import totals
from siftwatch.models.svdd.dual import Dual
from siftwatch.models.svdd.gaussian import Floats, Indices, Points
from siftwatch.models.svdd.newton import descend
from siftwatch.models.svdd.smo import optimise, steepest

PRECISION = 5e-6  # of the optimality conditions, as a share of the scale of g
BOUNDARY = 5e-5  # rows this near the sphere, on the same scale, lie on it
_NOISE = 1e-13
_STEPS_PER_ROUND = 10_000
_FREE = 512  # variables in a working set, from each end
_BOUNDED = 320  # variables in a working set, from each bound
_THINNER = np.linspace(0, 1, _BOUNDED) ** 3


class Expansion(NamedTuple):
    """A centre Σβφ(x), as each point's β and g."""

    beta: Floats
    g: Floats


@dataclass(frozen=True)
class Solution:
    centre: Expansion
    Q: float  # the centre's squared length
    level: float  # ρ
    margin: float  # γ
    objective: float  # of the primal
    band: float  # scores no further from 0 are on the boundary
    steps: int
    converged: bool

    @property
    def squared_radius(self) -> float:
        return 1 - 2 * self.level + self.Q

    @property
    def gap(self) -> float:
        return max(self.objective - (1 - self.Q), 0.0)


def solve(
    points: Points,
    dual: Dual,
    start: Expansion | None = None,
    tolerance: float = np.inf,
    max_steps: int | None = None,
    precision: float = PRECISION,
) -> Solution:
    """Solve until no step is steeper than `tolerance`, nor than `precision` on the scale of g,
    and the duality gap is within twenty times `precision` of Q."""
    if start is None:
        start = Expansion(np.zeros(points.size), np.zeros(points.size))
        guess = _guess(points, dual)
    else:
        guess = start.g
    beta, slack = dual.repair(start.beta[dual.points], guess[dual.points])
    change = totals(dual.points, beta, points.size) - start.beta
    moved = np.flatnonzero(change)
    pull = start.g + points.pull(points.centres(moved), change[moved])

    # A narrow kernel makes g small, and a wide one makes its differences small.
    spread = float(np.minimum(points.lengths, 1).mean())
    max_steps = 5_000_000 + 100 * len(beta) if max_steps is None else max_steps
    steps = 0
    while True:
        g = pull[dual.points]
        Q = float((beta * g).sum())
        extremes, ends = dual.extremes(beta, g)
        slope, margin = steepest(ends, slack)[0], dual.margin(ends, slack)
        scale, noise = min(Q, spread), _NOISE * np.abs(beta).sum()
        goal = max(min(tolerance, precision * scale), noise)
        if slope <= goal or steps >= max_steps:
            level = dual.level(g, margin)
            objective = dual.primal(g, Q, level, margin)
            if objective - (1 - Q) <= 20 * precision * Q or slope <= noise or steps >= max_steps:
                break
            # High costs magnify small violations into a wide gap.
            tolerance = goal = max(slope / 10, noise)
        chosen = _working_set(dual, beta, g - dual.marks * (margin / 2), extremes)
        few, improved = points.take(dual.points[chosen]), beta[chosen]
        part = few.gram(), g[chosen], improved, dual.low[chosen], dual.high[chosen]
        enough = max(goal / 2, slope / 20)  # Exactness is wasted while other rows are far off.
        allowed = min(_STEPS_PER_ROUND, max_steps - steps)
        slack, taken = optimise(*part, np.searchsorted(chosen, dual.runs), slack, enough, allowed)
        if taken == _STEPS_PER_ROUND:
            slack = descend(*part, dual.marks[chosen], slack)
        change = improved - beta[chosen]
        moved = np.flatnonzero(change)
        pull += points.pull(few.centres(moved), change[moved])
        beta[chosen] = improved
        steps += taken

    return Solution(
        centre=Expansion(totals(dual.points, beta, points.size), pull),
        Q=Q,
        level=level,
        margin=margin,
        objective=objective,
        band=max(BOUNDARY * scale, 10 * goal),
        steps=steps,
        converged=slope <= goal,
    )


def _guess(points: Points, dual: Dual) -> Floats:
    """A stand-in for g that ranks the points: a rough solution on a sample of each group."""
    strides = [4 if size > 2 * _BOUNDED else 1 for size in np.diff(dual.runs)]
    if max(strides) == 1:
        return -points.lengths
    kept, costs = [], []
    for group, stride in zip(dual.groups, strides, strict=True):
        kept.append(np.arange(group.start, group.stop, stride))
        sampled = dual.costs[kept[-1]]
        costs.append(sampled / sampled.sum() * dual.costs[group].sum())
    rows = np.concatenate(kept)
    sample = points.take(dual.points[rows])
    smaller = replace(
        dual, points=np.arange(len(rows)), marks=dual.marks[rows], costs=np.concatenate(costs)
    )
    beta = solve(sample, smaller, max_steps=10 * len(rows), precision=1e-3).centre.beta
    support = np.flatnonzero(beta)
    return points.pull(sample.centres(support), beta[support])


def _working_set(dual: Dual, beta: Floats, reduced: Floats, extremes: Indices) -> Indices:
    """Each group's extremes, the free variables, and others that want to leave their bound."""
    can_rise, can_fall = beta < dual.high, beta > dual.low
    free = np.flatnonzero(can_rise & can_fall)
    free = free[np.argsort(reduced[free])]
    level = reduced[free[len(free) // 2]] if len(free) else reduced[extremes].mean()
    chosen = [extremes, free[:_FREE], free[-_FREE:]]
    for able, sign in ((can_rise & ~can_fall, 1), (can_fall & ~can_rise, -1)):
        rows = np.flatnonzero(able)
        if len(rows) > _BOUNDED:
            content = sign * (reduced[rows] - level)
            keen = max(_BOUNDED, int(np.count_nonzero(content < 0)))
            best = np.argpartition(content, keen - 1)[:keen]
            # The worst violators tend to lie together, and moving a few of them satisfies the
            # rest. So take them thickly, and the milder ones thinly.
            ranks = np.arange(_BOUNDED) + (_THINNER * (keen - _BOUNDED)).astype(int)
            rows = rows[best[np.argsort(content[best])[ranks]]]
        chosen.append(rows)
    return np.unique(np.concatenate(chosen))
