"""Ask near a one-class model's boundary, and near known attacks (Görnitz et al., 2013).

It needs no classifier and works from the first question, so it takes a model's scores where a
`Strategy` takes the classifier.
"""

import numpy as np
from numpy.typing import NDArray


def boundary_neighbourhood(
    scores: NDArray[np.floating],
    neighbours: NDArray[np.int64],
    marks: NDArray[np.int64],
    n: int,
    *,
    allowed: NDArray[np.bool_] | None = None,
    delta: float = 0.5,
) -> NDArray[np.int64]:
    """Up to `n` unlabelled rows, best first. Two are neighbours only if nothing else is left.

    `scores` are 0 on the boundary. `neighbours` lists each row's nearest rows. `marks` are +1 for
    normal, −1 for an attack and 0 for unlabelled. `delta` is the weight of the boundary, and the
    rest goes to the neighbourhood.
    """
    unlabelled = marks == 0
    distance = np.abs(scores) / (np.abs(scores[unlabelled]).max(initial=0) or 1)
    normality = (marks[neighbours] + 1).sum(axis=1) / max(2 * neighbours.shape[1], 1)
    cost = delta * distance + (1 - delta) * normality
    candidates = np.flatnonzero(unlabelled if allowed is None else unlabelled & allowed)

    batch: list[int] = []
    passed: list[int] = []
    taken, beside = np.zeros((2, len(scores)), bool)
    for row in candidates[np.argsort(cost[candidates], kind="stable")].tolist():
        if len(batch) == n:
            break
        if beside[row] or taken[neighbours[row]].any():
            passed.append(row)
        else:
            batch.append(row)
            taken[row] = beside[neighbours[row]] = True
    return np.array((batch + passed)[:n], np.int64)
