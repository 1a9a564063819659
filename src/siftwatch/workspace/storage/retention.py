"""Pruning old flows that nobody has answered or been asked about.

Age is counted back from the newest traffic, not from today, so an old capture does not vanish on
being added and an idle workspace keeps the traffic that its detector takes for normal. A few wild
times, or any in the future, do not count as traffic: they would make everything else look old.
"""

from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

import polars as pl

from siftwatch.flows.schema import TIME
from siftwatch.workspace.storage import pool as pools
from siftwatch.workspace.storage.database import Database, iso
from siftwatch.workspace.storage.kept import KeptFlows
from siftwatch.workspace.storage.store import ROW, FlowStore, to_blob

if TYPE_CHECKING:
    from siftwatch.workspace.workspace import Workspace

_FEW = 20


def retained(database: Database) -> pl.Expr | None:
    """Selects the added flows that are recent enough, or None if there is no limit."""
    cutoff = _added_cutoff(database)
    return None if cutoff is None else pl.col("ts") >= cutoff


def prune(workspace: "Workspace") -> int:
    """Apply the retention setting. Returns the number of flows deleted."""
    if not workspace.database.setting("retention"):
        return 0
    with workspace.lock("add"):
        return _prune_added(workspace) + prune_watched(workspace.database)


def prune_watched(database: Database) -> int:
    kept = KeptFlows(database)
    with database.writing():
        flows = kept.read()
        cutoff = _cutoff(database, _newest(flows["ts"]))
        if cutoff is None:
            return 0
        kept.offer(flows.clear(), pl.col("ts") >= cutoff)
        database.rows(
            "DELETE FROM alerts WHERE watched AND last_ts < ? "
            "AND id NOT IN (SELECT alert FROM triaged)",
            iso(cutoff),
        )
        return flows.height - kept.read().height


def _prune_added(workspace: "Workspace") -> int:
    database, store = workspace.database, FlowStore(workspace.database)
    if (cutoff := _added_cutoff(database)) is None:
        return 0
    try:
        while True:
            spared = _examined(database)
            stays = (pl.col("ts") >= cutoff) | pl.col(ROW).is_in(spared)
            aged = [part for part in store.parts() if str(part.first_ts) < str(iso(cutoff))]
            old = [p for p in aged if store.read(p, [ROW, "ts"]).filter(~stays).height]
            if not old:
                return 0
            remains = (store.read(part).filter(stays) for part in old)
            new = [store.write(flows) for flows in remains if flows.height]
            pool = to_blob(pools.load(database).filter(stays))
            with database.writing() as connection:
                if _examined(database) != spared:  # someone answered meanwhile
                    continue
                connection.executemany("DELETE FROM parts WHERE file = ?", ([p.file] for p in old))
                store.register(new)
                database.store_derived("pool", pool)
                pruned = sum(part.flows for part in old) - sum(part.flows for part in new)
                workspace.log.act("prune", flows=pruned)
            return pruned
    finally:
        store.sweep()


def _examined(database: Database) -> list[int]:
    return database.column("SELECT row FROM examined ORDER BY row")


def _added_cutoff(database: Database) -> datetime | None:
    if not database.setting("retention"):
        return None
    store, newest = FlowStore(database), pl.Series("ts", dtype=TIME)
    timed = [part for part in store.parts() if part.last_ts]
    for part in sorted(timed, key=lambda part: str(part.last_ts), reverse=True):
        if len(newest) == _FEW and str(part.last_ts) <= str(iso(newest[-1])):
            break
        newest = _newest(pl.concat([newest, store.read(part, ["ts"])["ts"]]))
    return _cutoff(database, newest)


def _newest(times: pl.Series) -> pl.Series:
    return times.filter(times <= datetime.now(UTC)).top_k(_FEW).sort(descending=True)


def _cutoff(database: Database, newest: pl.Series) -> datetime | None:
    """A midnight, so that files are rewritten once a day at most."""
    days = database.setting("retention")
    if not days or len(newest) < _FEW:
        return None
    return (newest[-1] - timedelta(days)).replace(hour=0, minute=0, second=0, microsecond=0)
