"""Sequential minimal optimisation of a few coefficients, on their dense kernel matrix.

Variables lie in three runs by their mark m: attacks (−1), unlabelled (0), normal (+1). A step
keeps Σβ = 1 and Σmβ ≥ κ; `slack` is Σmβ − κ. Moving mass between two variables is enough until
the slack is gone. From then on it also takes steps of (+1, −2, +1) across the three groups.
"""

import numpy as np

from siftwatch.jit import kernel
from siftwatch.models.svdd.gaussian import Floats, Indices

_FLAT = 1e-14  # The curvature between identical rows, which would otherwise divide by zero.
_NONE = np.int64(-1)
_PLACE = 0xFFFF
_NO_NAN = {"nnan", "nsz"}
_ACROSS = 3  # In place of a group: the step takes one variable from each.


@kernel(fastmath=_NO_NAN)
def find_extremes(
    g: Floats, beta: Floats, low: Floats, high: Floats, runs: Indices, at: Indices, ends: Floats
) -> None:
    """Per group, the least g that can rise (line 0) and the greatest that can fall (line 1)."""
    for group in range(3):
        # The values first and then their places: one loop for both would not vectorise.
        start, stop = np.uint64(runs[group]), np.uint64(runs[group + 1])
        least, greatest = np.inf, -np.inf
        riser = faller = _NONE
        for i in range(start, stop):
            value = g[i]
            least = min(least, value if beta[i] < high[i] else np.inf)
            greatest = max(greatest, value if beta[i] > low[i] else -np.inf)
        for i in range(start, stop):
            riser = max(riser, np.int64(i) if (g[i] == least) & (beta[i] < high[i]) else _NONE)
            faller = max(faller, np.int64(i) if (g[i] == greatest) & (beta[i] > low[i]) else _NONE)
        ends[0, group], ends[1, group], at[0, group], at[1, group] = least, greatest, riser, faller


@kernel
def steepest(ends: Floats, slack: float) -> tuple[float, int, int]:
    """The steepest allowed step: its slope, the group that rises and the group that falls."""
    best = (0.0, 0, 0)
    for up in range(3):
        for down in range(3 if slack > 0 else up + 1):
            if ends[1, down] - ends[0, up] > best[0]:
                best = (ends[1, down] - ends[0, up], up, down)
    if ends[1, 1] - (ends[0, 0] + ends[0, 2]) / 2 > best[0]:
        best = (ends[1, 1] - (ends[0, 0] + ends[0, 2]) / 2, _ACROSS, 1)
    if (ends[1, 0] + ends[1, 2]) / 2 - ends[0, 1] > best[0]:
        best = ((ends[1, 0] + ends[1, 2]) / 2 - ends[0, 1], 1, _ACROSS)
    return best


@kernel
def optimise(
    K: Floats,
    g: Floats,
    beta: Floats,
    low: Floats,
    high: Floats,
    runs: Indices,
    slack: float,
    tolerance: float,
    max_steps: int,
) -> tuple[float, int]:
    """Improve `beta` and `g` in place. Returns the slack and the number of steps."""
    at, ends = np.empty((2, 3), np.int64), np.empty((2, 3))
    for step in range(max_steps):
        find_extremes(g, beta, low, high, runs, at, ends)
        slope, up, down = steepest(ends, slack)
        if slope <= tolerance:
            return slack, step
        # One end of the step is the mean of rows a and b, the other is row c.
        if down == _ACROSS:
            a, b, sign, group = at[1, 0], at[1, 2], -1.0, 1
        elif up == _ACROSS:
            a, b, sign, group = at[0, 0], at[0, 2], 1.0, 1
        else:
            a, b, sign, group = at[0, up], at[0, up], 1.0, down
        giving, taking = (low, high) if sign > 0 else (high, low)
        mean, own = (g[a] + g[b]) / 2, 1.5 + K[a, b] / 2

        # Choose c by the fall in the objective, not by the slope alone.
        best = np.int64(0)
        for i in range(np.uint64(runs[group]), np.uint64(runs[group + 1])):
            rise = max(sign * (g[i] - mean), 0.0) * (beta[i] != giving[i])
            gain = np.float64(rise * rise / max(own - K[a, i] - K[b, i], _FLAT))
            # Positive doubles order as integers do; the place rides in the lowest bits.
            best = max(best, gain.view(np.int64) & ~_PLACE | np.int64(i))
        c = best & _PLACE
        curvature = max(own - K[a, c] - K[b, c], _FLAT)

        part = 1.0 if a == b else 0.5
        room_a, room_b = abs(taking[a] - beta[a]) / part, abs(taking[b] - beta[b]) / part
        room_c = abs(giving[c] - beta[c])
        spent = down - up if a == b else 0
        room = slack / spent if spent > 0 else np.inf
        length = min(sign * (g[c] - mean) / curvature, room_a, room_b, room_c, room)

        # Bounds are set, not summed up to, so that "at its bound" is an exact test.
        slack = 0.0 if length == room else slack - spent * length
        move = sign * length
        beta[a], beta[b] = (
            taking[a] if length == room_a else beta[a] + part * move,
            taking[b] if length == room_b else beta[b] + part * move,
        )
        beta[c] = giving[c] if length == room_c else beta[c] - move
        for k in range(len(g)):
            g[k] += move * ((K[a, k] + K[b, k]) / 2 - K[c, k])
    return slack, max_steps
