"""The dual problem, its feasible set, and the way back to the sphere.

Minimise Q = βᵀKβ subject to Σβ = 1 and Σmβ ≥ κ, where β lies between 0 and its row's cost, or
between minus the cost and 0 for an attack. Throughout, g = Kβ.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from siftwatch.errors import SiftwatchError
from siftwatch.models.svdd.gaussian import Floats, Indices
from siftwatch.models.svdd.smo import find_extremes

ATTACK, UNLABELLED, NORMAL = -1, 0, 1
_ROUNDING = 1e-10


@dataclass(frozen=True)
class Dual:
    """One variable for each distinct pair of point and mark, ordered by mark."""

    points: Indices
    marks: Indices
    costs: Floats
    kappa: float = 0.0

    @cached_property
    def runs(self) -> Indices:
        """Where the attacks, the unlabelled and the normal variables start and end."""
        return np.searchsorted(self.marks, np.arange(ATTACK, NORMAL + 2))

    @cached_property
    def groups(self) -> list[slice]:
        return [slice(*self.runs[group : group + 2]) for group in range(3)]

    @cached_property
    def low(self) -> Floats:
        return np.where(self.marks == ATTACK, -self.costs, 0.0)

    @cached_property
    def high(self) -> Floats:
        return np.where(self.marks == ATTACK, 0.0, self.costs)

    @cached_property
    def widest(self) -> tuple[float, float, float]:
        """Each group's Σβ where Σmβ is greatest."""
        attack, unlabelled, normal = (float(self.costs[group].sum()) for group in self.groups)
        if unlabelled + normal < 1 - _ROUNDING:
            raise SiftwatchError(
                "The costs are infeasible: those of the unlabelled and normal rows add up to "
                f"{unlabelled + normal:.4g}, and a sphere needs at least 1. "
                "Raise C1 or C2, or add rows that are not attacks."
            )
        inside, outside = min(normal, 1 + attack), max(min(attack, unlabelled + normal - 1), 0)
        return -outside, 1 - inside + outside, inside

    @property
    def max_kappa(self) -> float:
        return self.widest[2] - self.widest[0]

    def repair(self, beta: Floats, g: Floats) -> tuple[Floats, float]:
        """A feasible β near the given one, and its slack. Rows with low g are filled first."""
        if self.kappa > self.max_kappa * (1 + _ROUNDING):
            raise SiftwatchError(
                f"The costs are infeasible: kappa is {self.kappa:.4g}, and these labels allow at "
                f"most {self.max_kappa:.4g}. Lower kappa, raise C2 and C3, or label more rows."
            )
        beta = beta.clip(self.low, self.high)
        self._shift(beta, g, slice(None), 1 - beta.sum())
        slack = float((self.marks * beta).sum()) - self.kappa
        if slack < 0:
            way = -slack / max(self.max_kappa - self.kappa - slack, -slack)
            for group, total in zip(self.groups, self.widest, strict=True):
                self._shift(beta, g, group, way * (total - beta[group].sum()))
        return beta, max(slack, 0.0)

    def _shift(self, beta: Floats, g: Floats, group: slice, amount: float) -> None:
        beta, sign = beta[group], np.sign(amount)
        bound = (self.high if amount > 0 else self.low)[group]
        order = np.argsort(sign * g[group])
        room = np.abs(bound - beta)[order].cumsum()
        full = np.searchsorted(room, abs(amount))
        beta[order[:full]] = bound[order[:full]]
        if full < len(order):
            beta[order[full]] += amount - sign * (room[full - 1] if full else 0)
            beta.clip(self.low[group], self.high[group], out=beta)

    def extremes(self, beta: Floats, g: Floats) -> tuple[Indices, Floats]:
        at, ends = np.empty((2, 3), np.int64), np.empty((2, 3))
        find_extremes(g, beta, self.low, self.high, self.runs, at, ends)
        return at[at >= 0], ends

    def margin(self, ends: Floats, slack: float) -> float:
        """γ: the middle of the range that the optimality conditions leave for it."""
        if slack > 0 or self.kappa == 0:
            return 0.0
        (rise_n, rise_u, rise_p), (fall_n, fall_u, fall_p) = ends
        least = max(0, fall_p - rise_u, fall_u - rise_n, (fall_p - rise_n) / 2)
        most = min(rise_p - fall_u, rise_u - fall_n, (rise_p - fall_n) / 2)
        return float(max(least + most, 0) if most < np.inf else 2 * least)

    def level(self, g: Floats, margin: float) -> float:
        """ρ, the value of g on the sphere. Where a range is optimal, its middle, as in libsvm."""
        shifted = g - self.marks * margin / 2
        order = np.argsort(shifted)
        target = 1 + self.costs[self.groups[0]].sum()
        edges = target * np.array([1 - _ROUNDING, 1 + _ROUNDING])
        places = np.searchsorted(self.costs[order].cumsum(), edges).clip(max=len(g) - 1)
        return float(shifted[order[places]].mean())

    def primal(self, g: Floats, Q: float, level: float, margin: float) -> float:
        """R² − κγ + Σ cost·ξ."""
        outside = 2 * (level - g) + self.marks * margin
        losses = np.maximum(np.where(self.marks == ATTACK, -outside, outside), 0)
        return 1 - 2 * level + Q - self.kappa * margin + float((self.costs * losses).sum())
