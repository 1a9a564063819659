"""The last word from each `watch`, for `status` and the page. No heavy imports."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from siftwatch.workspace.storage.database import Database, iso, now

HEARTBEAT = timedelta(seconds=30)


@dataclass(frozen=True)
class WatchReport:
    log: str
    at: str
    state: str  # "running", "stopped", or "lost" if it fell quiet without stopping
    flows: int  # since it was last started
    warnings: list[str]


def report(database: Database, log: str, running: bool, flows: int, warnings: list[str]) -> None:
    database.rows(
        "REPLACE INTO watches VALUES (?,?,?,?,?)", log, now(), running, flows, json.dumps(warnings)
    )


def reports(database: Database) -> list[WatchReport]:
    """Those of the last week."""
    moment = datetime.now(UTC)
    rows = database.rows(
        "SELECT log, at, CASE WHEN NOT running THEN 'stopped' WHEN at < ? THEN 'lost' "
        "ELSE 'running' END, flows, warnings FROM watches WHERE at > ? ORDER BY log",
        *(iso(moment - 10 * HEARTBEAT), iso(moment - timedelta(7))),
    )
    return [WatchReport(log, at, state, n, json.loads(said)) for log, at, state, n, said in rows]
