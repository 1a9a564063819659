"""Detection on a Dask cluster: the same steps as on one machine, a part of the input at a time.

Workers read each part twice. The first pass returns only the part's last hour, from which this
process works out the context that every part starts with; the second pass judges. No task depends
on another's result, so losing a worker costs only the tasks that it was running.
"""

import io
import logging
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError, Executor
from contextlib import contextmanager, suppress
from functools import partial
from importlib.metadata import version
from typing import Any

import polars as pl

from siftwatch.errors import SiftwatchError
from siftwatch.features.context import Context, extend_trail, marks_of
from siftwatch.flows import Part, Paths, ReadOptions, ReadSummary, is_flows, partitions
from siftwatch.learner.detector import Detector
from siftwatch.monitor.batch import Batch, judge_batch
from siftwatch.monitor.overlap import overlapped
from siftwatch.progress import task

PART_BYTES = 256 << 20
_PATIENCE = 20  # seconds to wait for the scheduler, and then for a first worker
_DESERTED = 120  # seconds without any worker after which a run is given up


@contextmanager
def connect(address: str) -> Iterator[tuple[Executor, int]]:
    """An executor on the scheduler at `address`, and how many tasks its workers run at once."""
    try:
        import distributed
    except ImportError:
        raise SiftwatchError('--scheduler needs Dask: pip install ".[cluster]"') from None
    for name in (
        "distributed",
        "distributed.client",
    ):  # they log a traceback for each lost connection
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        client = distributed.Client(address, timeout=_PATIENCE, set_as_default=False)
    except (OSError, ValueError):
        raise SiftwatchError(f"{address}: no Dask scheduler answers there.") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_PATIENCE)
            versions = set(client.run(version, "siftwatch").values())
        except TimeoutError:
            raise SiftwatchError(f"{address}: the scheduler has no workers.") from None
        except ImportError:
            versions = {"none"}
        if versions != {ours := version("siftwatch")}:
            found = ", ".join(sorted(versions))
            raise SiftwatchError(f"{address}: workers need siftwatch {ours}, and have {found}.")
        executor = client.get_executor(pure=False)
        try:
            with _while_staffed(client, executor, address):
                yield executor, sum(client.nthreads().values())
        except distributed.KilledWorker:
            raise SiftwatchError(f"{address}: one task ended several workers. Memory?") from None
        except (CancelledError, distributed.client.ClosedClientError):
            raise SiftwatchError(f"{address}: the scheduler went away.") from None


@contextmanager
def _while_staffed(client: Any, executor: Executor, address: str) -> Iterator[None]:
    """Left to itself, Dask waits for ever once its last worker has gone."""
    ended, deserted = threading.Event(), threading.Event()

    def look() -> None:
        with suppress(Exception):  # the run itself reports a lost scheduler
            while not ended.wait(1):
                try:
                    client.wait_for_workers(1, timeout=_DESERTED)
                except TimeoutError:
                    deserted.set()
                    executor.shutdown(wait=False)

    threading.Thread(target=look, daemon=True).start()
    try:
        yield
    except (CancelledError, RuntimeError):
        if deserted.is_set():
            raise SiftwatchError(f"{address}: all the workers went away.") from None
        raise
    finally:
        ended.set()


class ClusterJudging:
    """Iterates over the same judged flows as `Judging`, in the same order."""

    def __init__(
        self,
        detector: Detector,
        paths: Paths,
        options: ReadOptions,
        address: str,
        part_bytes: int = PART_BYTES,
    ) -> None:
        self._detector, self._address = detector, address
        self._parts = partitions(paths, options, part_bytes)
        self.summary = ReadSummary()

    def __iter__(self) -> Iterator[Batch]:
        parts, work = self._parts, partial(_judge_part, self._detector)
        with (
            connect(self._address) as (executor, slots),
            task("Detecting on the cluster", sum(part.size for part in parts)) as advance,
        ):
            trails = _trails(overlapped(_last_marks, parts[:-1], executor, slots))
            judged = overlapped(work, zip(parts, trails, strict=True), executor, slots)
            for part, (batches, summary) in zip(parts, judged, strict=True):
                self.summary.merge(summary)
                advance(part.size)
                yield from batches
        self.summary.require_flows(parts[0].file.group or parts[0].file.name)


def _trails(last_marks: Iterator[pl.DataFrame]) -> Iterator[bytes | None]:
    """The context's state before each part, packed for the journey."""
    trail = pl.DataFrame()
    yield None
    for marks in last_marks:
        trail, packed = extend_trail(trail, marks), io.BytesIO()
        trail.write_parquet(packed)
        yield packed.getvalue() if trail.height else None


def _last_marks(part: Part) -> pl.DataFrame:
    trail = pl.DataFrame()
    for flows in part.read(ReadSummary()):
        if not is_flows(flows):
            break
        trail = extend_trail(trail, marks_of(flows))
    return trail


def _judge_part(
    detector: Detector, job: tuple[Part, bytes | None]
) -> tuple[list[Batch], ReadSummary]:
    (part, trail), summary = job, ReadSummary()
    context = Context(pl.read_parquet(trail) if trail else None)
    annotated = map(context.annotate, part.read(summary))
    return [judge_batch(detector, part.file.name, flows) for flows in annotated], summary
