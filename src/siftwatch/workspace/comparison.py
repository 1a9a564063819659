"""Two detectors on the same stored traffic."""

from dataclasses import dataclass

import numpy as np

from siftwatch.alerts.alert import Alert
from siftwatch.labels import BENIGN
from siftwatch.workspace.rescore import rescore
from siftwatch.workspace.store.flows import ROW, stored_flows
from siftwatch.workspace.store.rows import RowSet
from siftwatch.workspace.store.rules import RuleStore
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


def compare(workspace: Workspace, old: int, new: int) -> Comparison:
    """Alerts are matched by their flows: an id changes with an incident's first flow or family."""
    database, rules = workspace.database, RuleStore(workspace.database).active()
    detectors = [workspace.model(version)[1] for version in (old, new)]
    found = [rescore(database, detector, rules) for detector in detectors]
    shown = [[alert for alert in each.alerts if not alert.rule] for each in found]
    flagged = [RowSet.union(found[own].members[a.id] for a in shown[own]) for own in (0, 1)]

    labels = workspace.log.labels()
    answered = stored_flows(database, list(labels))
    label = np.array([labels[row] for row in answered[ROW]], object)
    verdicts = [d.predict(answered) if answered.height else np.empty(0, bool) for d in detectors]
    attack = label != BENIGN
    families = {name: label == name for name in sorted(set(label[attack]))}

    def side(version: int, own: int) -> Side:
        members, flags = found[own].members, verdicts[own]
        return Side(
            version,
            len(shown[own]),
            len(flagged[own]),
            {name: int(flags[family].sum()) for name, family in families.items()},
            int(flags[~attack].sum()),
            [a for a in shown[own] if len(members[a.id] & flagged[1 - own]) < a.flows / 2],
        )

    return Comparison(
        side(old, 0),
        side(new, 1),
        {name: int(members.sum()) for name, members in families.items()},
        int((~attack).sum()),
        int((attack & verdicts[0] & ~verdicts[1]).sum()),
    )
