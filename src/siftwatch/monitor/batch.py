"""Detection on finished logs: read, add context, judge and group, with the stages overlapped."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl

from siftwatch.alerts.alert import Alert
from siftwatch.alerts.incidents import Incidents
from siftwatch.alerts.suspects import Judged, judge
from siftwatch.errors import naming
from siftwatch.features.context import Context
from siftwatch.files import replacing
from siftwatch.flows import Paths, Reader, ReadOptions, ReadSummary
from siftwatch.learner.detector import Detector
from siftwatch.monitor.overlap import overlapped

Batch = tuple[pl.Series, Judged]  # each flow's uid, and the verdicts

_MOST_THREADS = 4  # reading and context have threads of their own, and feed about this many


@dataclass
class Tally:
    flows: int = 0
    flagged: int = 0
    alerts: int = 0


class Judging:
    """Iterates over the judged batches of some files, taken as one log."""

    def __init__(
        self, detector: Detector, paths: Paths, options: ReadOptions | None = None
    ) -> None:
        self._detector, self._paths = detector, paths
        self._reader = Reader(paths, options or ReadOptions())

    @property
    def summary(self) -> ReadSummary:
        return self._reader.summary

    def __iter__(self) -> Iterator[Batch]:
        threads = min(max((os.cpu_count() or 1) - 1, 1), _MOST_THREADS)
        work = partial(judge_batch, self._detector, self._paths)
        with ThreadPoolExecutor(1) as in_order, ThreadPoolExecutor(threads) as any_order:
            annotated = overlapped(Context().annotate, self._reader, in_order, ahead=1)
            yield from overlapped(work, annotated, any_order, threads)


def judge_batch(detector: Detector, name: object, flows: pl.DataFrame) -> Batch:
    with naming(name):
        return flows["uid"], judge(detector, flows)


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
            update = incidents.update(judged, detector.baseline)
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
