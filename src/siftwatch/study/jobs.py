"""Independent runs, side by side."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from typing import TypeVar

from threadpoolctl import threadpool_limits

from siftwatch.progress import task

Result = TypeVar("Result")


def run_jobs(
    description: str, jobs: Sequence[Callable[[], Result]], executor: Executor | None = None
) -> list[Result]:
    """Each job's result, in order. The first failure cancels the jobs that have not started.

    Without an executor they run on a thread for each core: the kernels release the GIL.
    """
    if executor is None:
        with ThreadPoolExecutor(os.cpu_count()) as threads, threadpool_limits(1):
            return run_jobs(description, jobs, threads)
    futures = [executor.submit(job) for job in jobs]
    try:
        with task(description, len(futures)) as advance:
            for future in as_completed(futures):
                future.result()
                advance(1)
    finally:
        for future in futures:
            future.cancel()
    return [future.result() for future in futures]
