"""What a watch leaves in the workspace: alerts, tomorrow's questions and signs of life."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from siftwatch.alerts.alert import Alert
from siftwatch.alerts.screening import Screened
from siftwatch.alerts.suspects import Judged
from siftwatch.labels import UNFAMILIAR
from siftwatch.workspace.alerting import watches
from siftwatch.workspace.alerting.inbox import Inbox
from siftwatch.workspace.alerting.survey import by_minute
from siftwatch.workspace.storage import kept
from siftwatch.workspace.storage.retention import prune_watched

if TYPE_CHECKING:
    from siftwatch.workspace.workspace import Workspace

MOST_ALERTS = 10_000  # untriaged; past that the oldest leave the inbox, suppressed ones first
MOST_MINUTES = 30 * 24 * 60
# New candidates make the review page rebuild its pool, so they are handed over in rounds.
_FIRST_ROUND, _ROUND = 2, 300
_CONSIDERED = 2000  # of each kind of candidate in one batch


class Recording:
    """Everything is bounded, and recording the same flows again after a crash changes nothing."""

    def __init__(self, workspace: "Workspace", log: str) -> None:
        self._db, self._inbox, self._log = workspace.database, Inbox(workspace), log
        self._candidates: pl.DataFrame | None = None
        self._minutes: list[pl.DataFrame] = []
        self._round_due = time.monotonic() + _FIRST_ROUND
        self._report_due = 0.0
        self._warnings: list[str] = []

    def record(
        self, flows: pl.DataFrame, judged: Judged, found: Screened, threshold: float, model: int
    ) -> None:
        self._minutes.append(by_minute(judged.starts, judged.scores > threshold))
        offered = [_candidates(flows, judged, threshold), self._candidates]
        self._candidates = kept.best(pl.concat(frame for frame in offered if frame is not None))
        grown = found.shown.grown + found.hidden.grown
        if alerts := {a.id: a for a in (*grown, *found.shown.closed, *found.hidden.closed)}:
            chosen = _teaching_flows(found.members, grown)
            lines = kept.to_json(flows[chosen["_position"]]) if chosen.height else []
            with self._db.writing() as connection:
                self._inbox.store(alerts.values(), model, watched=True)
                connection.executemany(
                    "REPLACE INTO alert_flows VALUES (?,?,?)",
                    zip(chosen["alert"], chosen["n"], lines, strict=True),
                )

    def count_activity(self) -> None:
        """Call it once the flows so far will not be read again."""
        if not self._minutes:
            return
        minutes, self._minutes = pl.concat(self._minutes).group_by("minute").sum(), []
        with self._db.writing() as connection:
            connection.executemany(
                "INSERT INTO activity VALUES (1, ?,?,?) ON CONFLICT (watched, minute) "
                "DO UPDATE SET flows = flows + ?2, flagged = flagged + ?3",
                minutes.iter_rows(),
            )

    def tend(self, flows: int, warnings: list[str]) -> None:
        """Call it often, whether or not flows have come."""
        moment = time.monotonic()
        if moment >= self._round_due and self._candidates is not None:
            self._hand_over()
        if moment >= self._report_due or warnings != self._warnings:
            watches.report(self._db, self._log, True, flows, warnings)
            self._report_due = moment + watches.HEARTBEAT.total_seconds()
            self._warnings = warnings

    def finish(self, ended: Sequence[Alert], model: int, flows: int, warnings: list[str]) -> None:
        self._inbox.store(ended, model, watched=True)
        self.count_activity()
        self._hand_over()
        watches.report(self._db, self._log, False, flows, warnings)

    def _hand_over(self) -> None:
        with self._db.writing() as connection:
            if self._candidates is not None:
                kept.KeptFlows(self._db).offer(self._candidates)
            prune_watched(self._db)
            connection.execute(
                "DELETE FROM alerts WHERE id IN (SELECT id FROM inbox JOIN alerts a USING (id) "
                "WHERE watched AND action IS NULL "
                "ORDER BY state, a.last_ts DESC LIMIT -1 OFFSET ?)",
                (MOST_ALERTS,),
            )
            connection.execute(
                "DELETE FROM activity WHERE watched = 1 AND minute <= (SELECT minute FROM activity "
                "WHERE watched = 1 ORDER BY minute DESC LIMIT 1 OFFSET ?)",
                (MOST_MINUTES,),
            )
        self._candidates, self._round_due = None, time.monotonic() + _ROUND


def _teaching_flows(members: pl.DataFrame, grown: Sequence[Alert]) -> pl.DataFrame:
    """An alert's first flows, and then four to each doubling: about 70 of a million."""
    sizes = {alert.id: alert.flows for alert in grown}
    total = pl.col("alert").replace_strict(sizes, default=0, return_dtype=pl.Int64)
    n = pl.col("n")
    return members.with_columns(n=total - pl.int_range(pl.len()).reverse().over("alert")).filter(
        (4 * n.log(2)).floor() > (4 * (n - 1).log(2)).floor()
    )


def _candidates(flows: pl.DataFrame, judged: Judged, threshold: float) -> pl.DataFrame:
    """The flows nearest the threshold, and a spread of the unfamiliar ones."""
    doubt = np.abs(judged.scores - threshold)
    uncertain = np.arange(len(doubt))
    if len(doubt) > _CONSIDERED:
        uncertain = np.argpartition(doubt, _CONSIDERED)[:_CONSIDERED]
    unfamiliar = judged.suspects.filter(pl.col("_family") == UNFAMILIAR).unique(
        ["_source", "_target"], maintain_order=True
    )["_position"]
    unfamiliar = unfamiliar.gather_every(len(unfamiliar) // _CONSIDERED + 1)
    places = np.union1d(uncertain, unfamiliar.to_numpy())
    return kept.conform(flows[places]).with_columns(
        _unfamiliar=pl.Series(np.isin(places, unfamiliar.to_numpy())),
        _rank=pl.Series(doubt[places], dtype=pl.Float32),
    )
