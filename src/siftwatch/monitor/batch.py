"""Detection on finished logs: read, add context, judge and group, with the stages overlapped."""

import os
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import polars as pl

from siftwatch.alerts.alert import Alert
from siftwatch.alerts.incidents import Incidents
from siftwatch.alerts.suspects import Judged, judge
from siftwatch.features.context import Context
from siftwatch.files import replacing
from siftwatch.errors import naming
from siftwatch.flows import Reader
from siftwatch.learner.detector import Detector

Given = TypeVar("Given")
Made = TypeVar("Made")
Batch = tuple[pl.Series, Judged]  # each flow's uid, and the verdicts

_MOST_THREADS = 4  # reading and context are sequential, and feed about this many


@dataclass
class Tally:
    flows: int = 0
    flagged: int = 0
    alerts: int = 0


def judge_all(detector: Detector, reader: Reader) -> Iterator[Batch]:
    """Judge all that a reader yields, as one log."""

    def work(flows: pl.DataFrame) -> Batch:
        with naming(reader.name):
            return flows["uid"], judge(detector, flows)

    threads = min(os.cpu_count() or 1, _MOST_THREADS)
    annotated = _overlapped(Context().annotate, reader, threads=1)
    return _overlapped(work, annotated, threads)


def raise_alerts(
    detector: Detector,
    batches: Iterable[Batch],
    emit: Callable[[list[Alert]], None],
    scores: Path | None = None,
) -> Tally:
    """Hand each finished alert to `emit`, and write each flow's verdict to `scores` as Parquet."""
    incidents, tally = Incidents(), Tally()
    with ExitStack() as stack:
        if scores:
            file = stack.enter_context(replacing(scores))
            spool = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="siftwatch-")))
        for number, (uids, judged) in enumerate(batches):
            update = incidents.update(judged, detector.norms)
            emit(update.closed)
            tally.flows += len(uids)
            tally.flagged += update.alert_ids.count()
            tally.alerts += len(update.opened)
            if scores:
                verdicts = _verdicts(uids, judged, update.alert_ids)
                verdicts.write_ipc(spool / f"{number:09}.arrow", compression="lz4")
        emit(incidents.finish())
        if scores:
            pl.scan_ipc(sorted(spool.iterdir()), glob=False).sink_parquet(file)
    return tally


def _verdicts(uids: pl.Series, judged: Judged, alert_ids: pl.Series) -> pl.DataFrame:
    alerted = judged.suspects.select("_position", family="_family", alert=alert_ids).drop_nulls()
    place = pl.repeat(None, len(uids), dtype=pl.UInt32, eager=True)
    place = place.scatter(alerted["_position"], pl.int_range(alerted.height, eager=True))
    return pl.DataFrame(
        {"uid": uids, "score": judged.scores, "flagged": place.is_not_null()}
    ).hstack(alerted.select(pl.col("family", "alert").gather(place)))


def _overlapped(
    work: Callable[[Given], Made], items: Iterable[Given], threads: int
) -> Iterator[Made]:
    """`map` on other threads, in order, with few items in flight."""
    with ThreadPoolExecutor(threads) as executor:
        running: deque[Future[Made]] = deque()
        for item in items:
            running.append(executor.submit(work, item))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
