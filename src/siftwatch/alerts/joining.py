"""The kernel that decides which incident each suspect flow belongs to.

A flow joins the open incident of its family that has its source, or failing that its target.
Once an incident has two targets it is known by its source alone, and the reverse. So one scanner
is one incident and one victim is one incident, yet unrelated hosts never chain together.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from siftwatch.features.windows import SECOND
from siftwatch.jit import kernel

DAY = 86_400 * SECOND
QUIET = 2 * 3600 * SECOND  # an incident ends after this long without a flow
LONGEST = DAY  # and after this long in any case, so that an endless one is reported daily

# An unfamiliar incident is raised if it is among the strongest of its UTC day so far. That needs
# no hindsight, so a live log gives the same alerts as a finished one.
DAILY_UNFAMILIAR = 5
CLEARLY_STRONGER = 1.1  # times the weakest of them, so that a series of like flows is not raised
DAILY_LARGE, LARGE = 3, 100  # incidents of so many flows have places of their own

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
        ("raised", "?"),
    ]
)
# A row for each of a few days: the day, its large incidents, and its strongest ones' strengths.
BUDGETS = (8, 2 + DAILY_UNFAMILIAR)


@kernel
def join(
    incidents: NDArray,
    count: int,
    holders: NDArray,
    budgets: NDArray,
    keys: NDArray,
    slots: NDArray,
    starts: NDArray,
    strengths: NDArray,
    slow: NDArray,
    out: NDArray,
) -> int:
    """Write each flow's incident to `out` (-1 if held back) and return the number of incidents.

    `keys` and `slots` have a row for sources and one for targets; `holders` gives the incident
    known by each slot, or -1. The first `count` incidents are open already. A flow with no
    strength needs no place in the budget. A `slow` one keeps its incident open all day.
    """
    for i in range(len(starts)):
        at, start = -1, starts[i]
        for end in range(2):
            held = holders[slots[end, i]]
            if at < 0 and held >= 0 and _is_open(incidents[held], start):
                known = incidents[held].by_target if end else incidents[held].by_source
                at = held if known else -1
        if at < 0:
            at, count = count, count + 1
            holders[slots[0, i]] = holders[slots[1, i]] = at
            incident = incidents[at]
            incident.source, incident.target, incident.born = keys[0, i], keys[1, i], start
            incident.by_source = incident.by_target = True
        incident = incidents[at]
        incident.by_source &= incident.source == keys[0, i]
        incident.by_target &= incident.target == keys[1, i]
        until = start + (LONGEST if slow[i] else QUIET)
        incident.expires = min(max(incident.expires, until), incident.born + LONGEST)
        incident.flows += 1
        if not incident.raised:
            day = start // DAY
            incident.raised = strengths[i] == 0 or _spend(
                budgets[day % len(budgets)], day, strengths[i], incident.flows
            )
        out[i] = at if incident.raised else -1
    return count


@kernel
def _is_open(incident: Any, start: int) -> bool:
    """A live sensor logs some flows late, so one may have started before the incident did."""
    return incident.born - QUIET <= start <= incident.expires


@kernel
def _spend(budget: NDArray, day: int, strength: float, flows: int) -> bool:
    if budget[0] != day:
        budget.fill(0)
        budget[0] = day
    weakest = 2 + budget[2:].argmin()
    if strength > CLEARLY_STRONGER * budget[weakest]:
        budget[weakest] = strength
        return True
    if flows >= LARGE and budget[1] < DAILY_LARGE:
        budget[1] += 1
        return True
    return False
