"""A steady clock for a log whose rows are out of start order."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

LOOKBACK = 256
SECOND = 1_000_000


@dataclass
class Clock:
    """Microseconds elapsed at each row, never running backwards.

    The log's time at a row is the latest start among the last `LOOKBACK` rows, and the clock
    adds up that time's advances. So a late row counts as happening now, and neither one wild
    timestamp nor a step back to an older file stalls the clock for long.
    """

    recent: list[int] = field(default_factory=list)
    elapsed: int = 0

    def advance(self, starts: NDArray[np.int64]) -> NDArray[np.int64]:
        if not len(starts):
            return np.empty(0, np.int64)
        lead_in = np.array(self.recent or starts[:1], np.int64)
        times = np.concatenate([lead_in, starts])
        latest = pl.Series(times).rolling_max(LOOKBACK, min_samples=1).to_numpy()
        elapsed = np.diff(latest[len(lead_in) - 1 :]).clip(min=0).cumsum() + self.elapsed
        self.recent, self.elapsed = times[-LOOKBACK:].tolist(), int(elapsed[-1])
        return elapsed
