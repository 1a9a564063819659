"""Adding flows: each one once, with its context, and all of an add or none of it."""

from collections.abc import Iterable

import numpy as np
import polars as pl
from numpy.typing import NDArray

from siftwatch.errors import SiftwatchError, naming
from siftwatch.features.addresses import NUMBER_COLUMNS
from siftwatch.features.context import HORIZON, MARK_SOURCES, Context, has_context, marks_of
from siftwatch.features.home import infer_home
from siftwatch.flows import feature_columns, is_flows
from siftwatch.workspace import pool as pools
from siftwatch.workspace.answers import AnswerLog
from siftwatch.workspace.database import Database
from siftwatch.workspace.store import ROW, FlowStore, Part, time_span, to_parquet

_PART_FLOWS = 200_000


def take_in(
    database: Database, batches: Iterable[pl.DataFrame], name: object, who: str | None = None
) -> int:
    """Store the flows that are new and return their number. The caller holds the lock on adding.

    Batches that carry context already, as a live detector's do, keep it.
    """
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
        store.sweep()


class _Intake:
    def __init__(self, database: Database, store: FlowStore) -> None:
        self._db, self._store = database, store
        self._old = store.parts()
        self._new: list[Part] = []
        self._keys: dict[Part, NDArray[np.uint64]] = {}
        self._next_row = database.setting("next_row", 0)
        self._columns = database.setting("columns")
        self._home = database.setting("home")
        self._pool = pools.load(database) if self._old else None
        self._context: Context | None = None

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
        raise SiftwatchError(f"cannot add it to {self._db.path.parent}: {cause}.")

    def take(self, batches: list[pl.DataFrame]) -> None:
        flows = self._unseen(pl.concat(batches, how="diagonal_relaxed")) if batches else None
        if flows is None or not flows.height:
            return
        if is_flows(flows):
            self._home = self._home or infer_home(flows)
            if not has_context(flows):
                self._context = self._context or self._resume_context()
                flows = self._context.annotate(flows)
        rows = np.arange(self._next_row, self._next_row + flows.height)
        self._next_row += flows.height
        flows = flows.with_columns(pl.Series(ROW, rows))
        self._new.append(self._store.write(flows.drop(NUMBER_COLUMNS, strict=False)))
        self._pool = pools.merge(self._pool, flows.drop(NUMBER_COLUMNS, strict=False), self._home)

    def commit(self, who: str | None) -> int:
        added = sum(part.flows for part in self._new)
        if self._pool is not None and added:
            pool = to_parquet(self._pool)
            settings = {"columns": self._columns, "home": self._home, "next_row": self._next_row}
            with self._db.writing():
                self._store.register(self._new)
                self._db.store_derived("pool", pool)
                self._db.store_settings(settings)
                AnswerLog(self._db).act("add", who, flows=added)
        return added

    def _unseen(self, flows: pl.DataFrame) -> pl.DataFrame:
        """A flow is its uid and its start: sensors reuse uids from one capture to another."""
        identity = ["uid", "ts"] if is_flows(flows) else ["uid"]
        keys, rows = np.unique(flows.select(identity).hash_rows().to_numpy(), return_index=True)
        first, last = time_span(flows)
        for part in self._old + self._new:
            if first and last and (str(part.last_ts) < first or str(part.first_ts) > last):
                continue
            if part not in self._keys:
                self._keys[part] = self._store.read(part, identity).hash_rows().sort().to_numpy()
            known = self._keys[part]
            unseen = known[np.searchsorted(known, keys).clip(max=len(known) - 1)] != keys
            keys, rows = keys[unseen], rows[unseen]
        return flows if len(rows) == flows.height else flows[np.sort(rows)]

    def _resume_context(self) -> Context:
        """Replaying the last horizon of stored flows rebuilds the state exactly."""
        tail: list[pl.DataFrame] = []
        for part in reversed(self._old):
            tail.insert(0, marks_of(self._store.read(part, MARK_SOURCES)))
            if sum(marks.height for marks in tail) >= HORIZON:
                break
        return Context(pl.concat(tail) if tail else None)
