"""Two detectors on the same stored traffic."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from siftwatch.alerts.alert import Alert
from siftwatch.labels import BENIGN
from siftwatch.workspace.alerting.suppressions import Suppressions
from siftwatch.workspace.alerting.survey import Survey, among, survey
from siftwatch.workspace.storage.kept import KeptFlows
from siftwatch.workspace.storage.store import ROW, FlowStore

if TYPE_CHECKING:
    from siftwatch.workspace.workspace import Workspace


@dataclass(frozen=True)
class Side:
    version: int
    alerts: int
    flagged: int  # flows in those alerts
    caught: dict[str, int]  # of the flows answered as attacks, by family
    false_alarms: int  # among the flows answered as benign
    alone: list[Alert]  # its alerts of which the other flags less than half


@dataclass(frozen=True)
class Comparison:
    old: Side
    new: Side
    attacks: dict[str, int]  # flows answered as each family
    benign: int
    dropped: int  # answered attacks that the old one catches and the new one does not


def compare(workspace: "Workspace", old: int, new: int) -> Comparison:
    """Alerts are matched by their flows: an id changes with an incident's first flow or family."""
    database, rules = workspace.database, Suppressions(workspace).active()
    detectors = [workspace.model(version)[1] for version in (old, new)]
    surveys = [survey(database, detector, rules) for detector in detectors]
    flagged = [_alerted_rows(found) for found in surveys]

    labels = dict(map(tuple, database.rows("SELECT row, label FROM verdicts")))
    stored = FlowStore(database).fetch(list(labels))
    kept = KeptFlows(database).read().filter(pl.col(ROW).is_in(list(labels)))
    answered = [flows for flows in (stored, kept) if flows.height]
    label = np.array([labels[row] for flows in answered for row in flows[ROW]], object)
    verdicts = [
        np.concatenate([np.empty(0, bool), *(detector.predict(f.drop(ROW)) for f in answered)])
        for detector in detectors
    ]
    attack = label != BENIGN
    families = {name: label == name for name in sorted(set(label[attack]))}

    def side(version: int, own: int) -> Side:
        found, flags = surveys[own], verdicts[own]
        return Side(
            version,
            len(found.shown),
            len(flagged[own]),
            {name: int(flags[members].sum()) for name, members in families.items()},
            int(flags[~attack].sum()),
            [a for a in found.shown if among(found.rows(a.id), flagged[1 - own]).mean() < 0.5],
        )

    return Comparison(
        side(old, 0),
        side(new, 1),
        {name: int(members.sum()) for name, members in families.items()},
        int((~attack).sum()),
        int((attack & verdicts[0] & ~verdicts[1]).sum()),
    )


def _alerted_rows(found: Survey) -> np.ndarray:
    runs = [found.rows(alert.id) for alert in found.shown]
    return np.sort(np.concatenate([np.empty(0, np.int64), *runs]))
