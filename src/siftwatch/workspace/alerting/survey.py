"""What a detector makes of the stored flows: the alerts that `detect` would raise on them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from numpy.typing import NDArray

from siftwatch.alerts.alert import Alert
from siftwatch.alerts.rules import Rule
from siftwatch.alerts.screening import ScreenedIncidents
from siftwatch.alerts.suspects import judge
from siftwatch.features.clock import SECOND
from siftwatch.flows import is_flows
from siftwatch.labels import BENIGN
from siftwatch.learner.detector import Detector
from siftwatch.progress import task
from siftwatch.workspace.alerting.members import pack_rows, unpack_rows
from siftwatch.workspace.storage.database import Database
from siftwatch.workspace.storage.retention import retained
from siftwatch.workspace.storage.store import ROW, FlowStore

if TYPE_CHECKING:
    from siftwatch.workspace.workspace import Workspace

Rows = NDArray[np.int64]


@dataclass
class Survey:
    shown: list[Alert] = field(default_factory=list)
    hidden: list[Alert] = field(default_factory=list)
    members: dict[str, list[Rows]] = field(default_factory=lambda: defaultdict(list))
    activity: list[tuple[int, int, int]] = field(default_factory=list)  # minute, flows, flagged

    @property
    def alerts(self) -> list[Alert]:
        return self.shown + self.hidden

    def rows(self, alert_id: str) -> Rows:
        return np.concatenate(self.members[alert_id])

    def packed_members(self, alert_id: str) -> bytes:
        return pack_rows(self.rows(alert_id))


def retained_flows(database: Database, doing: str) -> Iterator[pl.DataFrame]:
    """The added logs, a part at a time, without the answered flows that outlive retention."""
    store, recent = FlowStore(database), retained(database)
    parts = store.parts()
    with task(doing, sum(part.flows for part in parts)) as advance:
        for part in parts:
            flows = store.read(part)
            if (flows := flows if recent is None else flows.filter(recent)).height:
                yield flows
            advance(part.flows)


def survey(
    database: Database, detector: Detector, rules: Sequence[Rule], settled: Rows | None = None
) -> Survey:
    """The `settled` rows count as flagged where they are, but join no alert."""
    found, incidents, minutes = Survey(), ScreenedIncidents(), []
    for flows in retained_flows(database, "Judging the stored flows"):
        rows, judged = flows[ROW].to_numpy(), judge(detector, flows.drop(ROW))
        if is_flows(flows):
            minutes.append(by_minute(judged.starts, judged.scores > detector.model.threshold))
        if settled is not None:
            suspects = rows[judged.suspects["_position"].to_numpy()]
            judged = judged._replace(suspects=judged.suspects.filter(~among(suspects, settled)))
        shown, hidden, members = incidents.update(judged, detector.baseline, rules)
        found.shown += shown.opened
        found.hidden += hidden.opened
        for (alert_id,), share in members.group_by("alert"):
            found.members[str(alert_id)].append(rows[share["_position"].to_numpy()])
    incidents.finish()
    if minutes:
        found.activity = pl.concat(minutes).group_by("minute").sum().rows()
    return found


def survey_untriaged(workspace: "Workspace", rules: Sequence[Rule]) -> tuple[int, Survey]:
    """The version in use, and its alerts on the flows that no analyst has dealt with."""
    database = workspace.database
    if not FlowStore(database).parts():
        return 0, Survey()
    version, detector = workspace.model()
    triaged = database.column(
        "SELECT members FROM alerts WHERE members IS NOT NULL AND id IN (SELECT alert FROM triaged)"
    )
    benign = database.column("SELECT row FROM verdicts WHERE label = ? AND weight > 0", BENIGN)
    settled = np.sort(np.concatenate([np.array(benign, np.int64), *map(unpack_rows, triaged)]))
    return version, survey(database, detector, rules, settled)


def among(rows: Rows, ordered: Rows) -> NDArray[np.bool_]:
    return np.searchsorted(ordered, rows) < np.searchsorted(ordered, rows, side="right")


def by_minute(starts: Rows, flagged: NDArray[np.bool_]) -> pl.DataFrame:
    marks = pl.DataFrame({"minute": starts // (60 * SECOND), "flagged": flagged})
    return marks.group_by("minute").agg(flows=pl.len(), flagged=pl.sum("flagged")).cast(pl.Int64)
