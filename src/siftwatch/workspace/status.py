"""A workspace at a glance. No heavy imports."""

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING

from siftwatch.labels import BENIGN
from siftwatch.learner.advice import Advice, advise
from siftwatch.learner.methods import WITH_STOPPING_RULE
from siftwatch.workspace.alerting.watches import WatchReport, reports
from siftwatch.workspace.auditing.audit import Audit
from siftwatch.workspace.auditing.estimates import Estimates

if TYPE_CHECKING:
    from siftwatch.workspace.workspace import Workspace


@dataclass(frozen=True)
class Status:
    flows: int
    first: str | None
    last: str | None
    home: list[str] | None
    method: str
    model: int
    answers: int
    benign: int
    attacks: int
    skipped: int
    families: dict[str, int]
    second_looks: int  # as of the last `ask`
    advice: Advice
    pinned: int | None  # the version that detects, if it is not simply the latest
    estimates: Estimates
    watches: list[WatchReport]


def status_of(workspace: "Workspace") -> Status:
    database, log = workspace.database, workspace.log
    method = database.setting("method")
    with database.reading():
        flows, first, last = database.rows(
            "SELECT coalesce(sum(flows), 0), min(first_ts), max(last_ts) FROM parts"
        )[0]
        families, outcomes = log.counts(), log.outcomes()
    benign, attacks = families.pop(BENIGN, 0), sum(families.values())
    doubts = json.loads(database.derived("doubts") or "[]")
    advice = advise(outcomes, method)
    if flows and method in WITH_STOPPING_RULE:
        with workspace.trained() as training:
            advice = training.learner.advice()
    return Status(
        *(flows, first, last, database.setting("home"), method, log.version),
        *(benign + attacks, benign, attacks, len(log.skipped()), families),
        sum(not log.looked_at_twice(row) for row in doubts),
        advice,
        workspace.models.pinned,
        Audit(workspace).estimates(),
        reports(database),
    )
