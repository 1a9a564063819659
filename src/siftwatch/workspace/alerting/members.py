"""The flows behind an inbox alert, and the answers that a verdict on it gives them."""

import json
import zlib

import numpy as np
import polars as pl
from numpy.typing import NDArray

from siftwatch.errors import SiftwatchError
from siftwatch.workspace.answers import Answer
from siftwatch.workspace.exchange import answers_for
from siftwatch.workspace.storage.database import Database
from siftwatch.workspace.storage.kept import KeptFlows, from_json
from siftwatch.workspace.storage.store import ROW, FlowStore

MOST_ANSWERED = 100  # of one alert's flows, evenly spread: more would add no weight in training


def pack_rows(rows: NDArray[np.int64]) -> bytes:
    return zlib.compress(np.diff(rows, prepend=0).astype("<i8").tobytes(), 1)


def unpack_rows(packed: bytes) -> NDArray[np.int64]:
    return np.frombuffer(zlib.decompress(packed), "<i8").cumsum()


def spread_rows(database: Database, alert_id: str) -> list[int]:
    if not (packed := database.value("SELECT members FROM alerts WHERE id = ?", alert_id)):
        return []
    rows = unpack_rows(packed)
    return np.unique(rows[np.linspace(0, len(rows) - 1, MOST_ANSWERED).astype(int)]).tolist()


def answers_about(database: Database, alert_id: str, label: str) -> list[Answer]:
    flows = FlowStore(database).fetch(spread_rows(database, alert_id))
    if not flows.height:
        lines = database.column("SELECT flow FROM alert_flows WHERE alert = ? ORDER BY n", alert_id)
        flows = KeptFlows(database).admit(from_json(lines)) if lines else pl.DataFrame()
    if not flows.height:
        raise SiftwatchError(f"The flows of alert {alert_id} are no longer stored.")
    # An answer about one flow is better informed than a verdict on the whole alert.
    examined = database.column(
        "SELECT row FROM verdicts JOIN actions ON id = action WHERE kind IN ('question', 'audit') "
        "AND row IN (SELECT value FROM json_each(?))",
        json.dumps(flows[ROW].to_list()),
    )
    others = flows.filter(~pl.col(ROW).is_in(examined))
    return answers_for(others if others.height else flows, pl.lit(label))
