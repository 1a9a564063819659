"""Adding flows: each one once, with its context, and all of an add or none of it."""

from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import polars as pl
from numpy.typing import NDArray

from siftwatch.errors import SiftwatchError, naming
from siftwatch.features.addresses import NUMBER_COLUMNS
from siftwatch.features.context import HORIZON, MARK_SOURCES, Context, marks_of
from siftwatch.features.home import infer_home
from siftwatch.flows import feature_columns, is_flows
from siftwatch.workspace.answers import AnswerLog
from siftwatch.workspace.storage import pool as pools
from siftwatch.workspace.storage.database import Database
from siftwatch.workspace.storage.store import ROW, FlowStore, Part, identity_of, time_span, to_blob

_PART_FLOWS = 200_000


def take_in(
    database: Database, batches: Iterable[pl.DataFrame], name: object, who: str | None = None
) -> int:
    """Store the flows that are new and return their number. The caller holds the lock on adding."""
    store = FlowStore(database)
    intake = _Intake(database, store)
    try:
        waiting: list[pl.DataFrame] = []
        for batch in batches:
            with naming(name):
                intake.check_shape(batch)
            waiting.append(batch)
            if sum(frame.height for frame in waiting) >= _PART_FLOWS:
                intake.take(waiting)
                waiting = []
        intake.take(waiting)
        return intake.commit(who)
    finally:
        intake.merger.shutdown()
        store.sweep()


class _Intake:
    def __init__(self, database: Database, store: FlowStore) -> None:
        self._db, self._store = database, store
        self._old = store.parts()
        self._new: list[Part] = []
        self._keys: dict[tuple[Part, int], NDArray[np.uint64]] = {}
        self._next_row = database.setting("next_row", 0)
        self._columns = database.setting("columns")
        self._home = database.setting("home")
        self._old_pool = pools.load(database) if self._old else None
        self._context: Context | None = None
        # Thinning the pool is half of the work, and the next batch does not depend on it.
        self.merger = ThreadPoolExecutor(1)
        self._merging: Future[pl.DataFrame] | None = None

    def check_shape(self, batch: pl.DataFrame) -> None:
        """One workspace holds sensor flows, or tables with the same features."""
        columns = "flows" if is_flows(batch) else sorted(feature_columns(batch.schema)[0])
        self._columns = self._columns or columns
        if columns == self._columns:
            return
        if "flows" in (columns, self._columns):
            cause = "sensor logs and feature tables cannot share a workspace"
        else:
            differing = ", ".join(sorted(set(columns) ^ set(self._columns))[:8])
            cause = f"the tables there have other columns ({differing})"
        raise SiftwatchError(f"cannot add it to {self._db.folder}: {cause}.")

    def take(self, batches: list[pl.DataFrame]) -> None:
        flows = self._unseen(pl.concat(batches, how="diagonal_relaxed")) if batches else None
        if flows is None or not flows.height:
            return
        if is_flows(flows):
            self._home = self._home or infer_home(flows)
            self._context = self._context or self._resume_context()
            flows = self._context.annotate(flows)
        rows = np.arange(self._next_row, self._next_row + flows.height)
        self._next_row += flows.height
        flows = flows.with_columns(pl.Series(ROW, rows)).drop(NUMBER_COLUMNS, strict=False)
        pool = self._merging.result() if self._merging else self._old_pool
        self._merging = self.merger.submit(pools.merge, pool, flows, self._home)
        self._new.append(self._store.write(flows))

    def commit(self, who: str | None) -> int:
        added = sum(part.flows for part in self._new)
        if self._merging:
            pool = to_blob(self._merging.result())
            settings = {"columns": self._columns, "home": self._home, "next_row": self._next_row}
            with self._db.writing():
                self._store.register(self._new)
                self._db.store_derived("pool", pool)
                self._db.store_settings(settings)
                AnswerLog(self._db).act("add", who, flows=added)
        return added

    def _unseen(self, flows: pl.DataFrame) -> pl.DataFrame:
        rows = self._new_rows(flows, identity_of(flows.schema))
        if len(rows) == flows.height:
            return flows
        if not is_flows(flows):
            differing = np.setdiff1d(self._new_rows(flows, ["uid", *self._columns]), rows)
            if len(differing):
                raise SiftwatchError(
                    f"Rows that differ share the uid {flows['uid'][int(differing[0])]!r}, so that "
                    "column is not a row's id. Add the table with --ignore uid."
                )
        return flows[np.sort(rows)]

    def _new_rows(self, flows: pl.DataFrame, columns: list[str]) -> NDArray[np.int64]:
        """Those whose values in these columns have not come before."""
        keys, rows = np.unique(flows.select(columns).hash_rows().to_numpy(), return_index=True)
        first, last = time_span(flows)
        for part in self._old + self._new:
            if first and last and (str(part.last_ts) < first or str(part.first_ts) > last):
                continue
            if (known := self._keys.get((part, len(columns)))) is None:
                known = self._store.read(part, columns).hash_rows().sort().to_numpy()
                self._keys[part, len(columns)] = known
            unseen = known[np.searchsorted(known, keys).clip(max=len(known) - 1)] != keys
            keys, rows = keys[unseen], rows[unseen]
        return rows

    def _resume_context(self) -> Context:
        """Replaying the last horizon of stored flows rebuilds the state exactly."""
        tail: list[pl.DataFrame] = []
        for part in reversed(self._old):
            tail.insert(0, marks_of(self._store.read(part, MARK_SOURCES)))
            if sum(marks.height for marks in tail) >= HORIZON:
                break
        return Context(pl.concat(tail) if tail else None)
