"""Sharing a loop among the cores. `NUMBA_NUM_THREADS` sets how many."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise

import numba

_CORES: int = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
_WORTH_A_PART = 200_000  # values


def share(work: Callable[[int, int], object], count: int, values: int) -> None:
    """Run `work(start, stop)` over `range(count)`, on as many cores as `values` can keep busy."""
    # More parts than cores, so that one which is busy elsewhere holds nobody up.
    parts = max(min(8 * _CORES, count, values // _WORTH_A_PART), 1)
    waiting = iter(list(pairwise(count * part // parts for part in range(parts + 1))))

    def drain() -> None:
        for start, stop in waiting:
            work(start, stop)

    others = [_threads(os.getpid()).submit(drain) for _ in range(min(_CORES, parts) - 1)]
    drain()
    for other in others:
        if not other.cancel():
            other.result()


@cache
def _threads(process: int) -> ThreadPoolExecutor:
    """Kept, because the solver shares a loop every millisecond. A fork needs its own."""
    return ThreadPoolExecutor(_CORES)
