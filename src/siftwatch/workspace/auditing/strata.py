"""An audit's strata, by the detector's score, and a random draw from each."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

FLAGGED = 0
# Missed attacks crowd just under the threshold. So the unflagged flows are cut after their
# highest-scoring 1% and 10%, and those two strata get far more than their share of the sample.
_CUTS = (0.01, 0.1)
_SHARES = np.array([0.35, 0.15, 0.15, 0.35])

Places = NDArray[np.int64]


def stratify(scores: NDArray[np.floating], threshold: float) -> list[Places]:
    """The places of the flagged flows, and of three bands of the rest. Some may be empty."""
    flagged = scores > threshold
    rest = np.flatnonzero(~flagged)
    rest = rest[np.argsort(-scores[rest], kind="stable")]
    return [np.flatnonzero(flagged), *np.split(rest, [round(cut * len(rest)) for cut in _CUTS])]


def draw(strata: Sequence[Places], n: int, random: np.random.Generator) -> list[tuple[int, int]]:
    """Up to `n` of (stratum, place), shuffled, so that any first part is a fair sample too."""
    sizes, taken = np.array([len(places) for places in strata]), np.zeros(len(strata), int)
    for _ in range(min(n, sizes.sum())):
        taken[np.where(taken < sizes, (taken + 0.5) / _SHARES, np.inf).argmin()] += 1
    drawn = [
        (stratum, int(place))
        for stratum, places in enumerate(strata)
        for place in random.choice(places, taken[stratum], replace=False)
    ]
    return [drawn[i] for i in random.permutation(len(drawn))]
