"""The kernel that decides which incident each suspect flow belongs to.

A flow joins the open incident of its family that has its source, or failing that its target.
Once an incident has two targets it is known by its source alone, and the reverse. So one scanner
is one incident and one victim is one incident, yet unrelated hosts never chain together.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from siftwatch.features.clock import SECOND
from siftwatch.jit import kernel

DAY = 86_400 * SECOND
QUIET = 2 * 3600 * SECOND  # an incident ends after this long without a flow
LONGEST = DAY  # and after this long in any case, so that an endless one is reported daily

# Unfamiliar incidents admitted per UTC day. Large ones have places of their own, so that a
# morning's oddities cannot hide the afternoon's flood.
DAILY_UNFAMILIAR = 5
DAILY_LARGE = 3
LARGE = 100

INCIDENT = np.dtype(
    [
        ("number", "i8"),
        ("source", "u8"),
        ("target", "u8"),
        ("born", "i8"),
        ("expires", "i8"),
        ("flows", "i8"),
        ("by_source", "?"),
        ("by_target", "?"),
        ("admitted", "?"),
    ]
)
BUDGET = np.dtype([("day", "i8"), ("small", "i8"), ("large", "i8")])


@kernel
def join(
    incidents: NDArray,
    count: int,
    holders: NDArray,
    budgets: NDArray,
    keys: NDArray,
    slots: NDArray,
    clock: NDArray,
    starts: NDArray,
    unfamiliar: NDArray,
    out: NDArray,
) -> int:
    """Write each flow's incident to `out` (-1 if held back) and return the number of incidents.

    `keys` and `slots` have a row for sources and one for targets; `holders` gives the incident
    known by each slot, or -1. The first `count` incidents are open already.
    """
    for i in range(len(clock)):
        at = -1
        for end in range(2):
            held = holders[slots[end, i]]
            if at < 0 and held >= 0 and clock[i] <= incidents[held].expires:
                known = incidents[held].by_target if end else incidents[held].by_source
                at = held if known else -1
        if at < 0:
            at, count = count, count + 1
            holders[slots[0, i]] = holders[slots[1, i]] = at
            incident = incidents[at]
            incident.source, incident.target, incident.born = keys[0, i], keys[1, i], clock[i]
            incident.by_source = incident.by_target = True
        incident = incidents[at]
        incident.by_source &= incident.source == keys[0, i]
        incident.by_target &= incident.target == keys[1, i]
        incident.expires = min(clock[i] + QUIET, incident.born + LONGEST)
        incident.flows += 1
        if not incident.admitted:
            day = starts[i] // DAY
            incident.admitted = not unfamiliar[i] or _spend(
                budgets[day % len(budgets)], day, incident.flows
            )
        out[i] = at if incident.admitted else -1
    return count


@kernel
def _spend(budget: Any, day: int, flows: int) -> bool:
    if budget.day != day:
        budget.day, budget.small, budget.large = day, 0, 0
    if budget.small < DAILY_UNFAMILIAR:
        budget.small += 1
        return True
    if flows >= LARGE and budget.large < DAILY_LARGE:
        budget.large += 1
        return True
    return False
