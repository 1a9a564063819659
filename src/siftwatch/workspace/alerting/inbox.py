"""The alerts that await an analyst: those in the stored flows, and those that `watch` raised."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from siftwatch.alerts.alert import Alert
from siftwatch.errors import SiftwatchError
from siftwatch.labels import BENIGN, UNFAMILIAR
from siftwatch.workspace.alerting.suppressions import Suppressions
from siftwatch.workspace.storage.database import Damaged, iso

if TYPE_CHECKING:
    from siftwatch.workspace.workspace import Workspace

STATES = ("open", "confirmed", "dismissed", "suppressed")
_VERDICTS = {"confirm": "attack", "confirmed": "attack", "dismiss": BENIGN, "dismissed": BENIGN}


@dataclass
class InboxAlert(Alert):
    """An alert, and where it stands."""

    state: str = "open"
    watched: bool = False  # raised by `watch`, rather than found in the stored flows
    model: int = 0
    action: int | None = None  # that confirmed or dismissed it
    rule: int | None = None  # that hides it


class Bucket(NamedTuple):
    start: str
    end: str
    flows: int
    flagged: int


class Inbox:
    def __init__(self, workspace: "Workspace") -> None:
        self._workspace, self._db = workspace, workspace.database
        self._suppressions = Suppressions(workspace)

    @property
    def stale(self) -> bool:
        """Whether `refresh` has work to do."""
        return self._db.derived("inbox") != self._basis()

    def refresh(self) -> bool:
        """Judge the stored flows with the detector in use. False if nothing had changed.

        Alerts that have been confirmed or dismissed stay as they were, and keep their flows.
        """
        if not self.stale:
            return False
        from siftwatch.workspace.alerting.survey import survey_untriaged

        with self._workspace.lock("inbox"):
            if (basis := self._basis()) == self._db.derived("inbox"):
                return False
            version, found = survey_untriaged(self._workspace, self._suppressions.active())
            with self._db.writing() as connection:
                connection.execute(
                    "DELETE FROM alerts WHERE NOT watched AND id NOT IN (SELECT alert FROM triaged)"
                )
                taken = set(self._db.column("SELECT id FROM alerts"))
                self.store((a for a in found.alerts if a.id not in taken), version, watched=False)
                connection.executemany(
                    "UPDATE alerts SET members = ? WHERE id = ?",
                    ((found.packed_members(alert.id), alert.id) for alert in found.alerts),
                )
                connection.execute("DELETE FROM activity WHERE NOT watched")
                connection.executemany("INSERT INTO activity VALUES (0, ?,?,?)", found.activity)
                self._db.store_derived("inbox", basis)
        return True

    def alerts(
        self, state: str = "open", limit: int = 100, offset: int = 0, rule: int | None = None
    ) -> list[InboxAlert]:
        """The gravest first, and of those the latest. `rule` keeps to those that it hides."""
        if state not in STATES:
            raise SiftwatchError(f"An alert is {', '.join(STATES[:-1])} or {STATES[-1]}.")
        ids = self._db.column(
            "SELECT id FROM inbox WHERE state = ?1 "
            "AND (?2 IS NULL OR id IN (SELECT alert FROM hidden WHERE rule = ?2)) "
            "ORDER BY severity, last_ts DESC, id LIMIT ?3 OFFSET ?4",
            *(state, rule, limit, offset),
        )
        return [entry for alert_id in ids if (entry := self._find(alert_id))]

    def get(self, alert_id: str) -> InboxAlert:
        if entry := self._find(alert_id):
            return entry
        raise SiftwatchError(
            f"There is no alert {alert_id!r}. A newer detector may have regrouped its flows."
        )

    def rows(self, alert_id: str) -> list[int]:
        """Where a spread of its flows is stored. An alert from `watch` has none."""
        from siftwatch.workspace.alerting.members import spread_rows

        return spread_rows(self._db, alert_id)

    def counts(self) -> dict[str, int]:
        """The number of alerts in each state."""
        rows = self._db.rows("SELECT state, count(*) FROM inbox GROUP BY state")
        return dict.fromkeys(STATES, 0) | dict(map(tuple, rows))

    def triage(
        self,
        alert_id: str,
        verdict: str,
        family: str | None = None,
        who: str | None = None,
        note: str | None = None,
    ) -> int:
        """Confirm (`attack`) or dismiss (`benign`) an alert, and teach the detector so.

        Returns the action; undoing that reopens the alert.
        """
        from siftwatch.workspace.alerting.members import answers_about

        log, verdict = self._workspace.log, _VERDICTS.get(verdict, verdict)
        with self._db.writing() as connection:
            alert = self.get(alert_id)
            if verdict == "attack" and not family and alert.family != UNFAMILIAR:
                family = alert.family
            if (label := log.label(verdict, family)) is None:
                raise SiftwatchError("An alert is confirmed (attack) or dismissed (benign).")
            answers = answers_about(self._db, alert_id, label)
            about = {"note": note, "model": alert.model, "alert": alert_id, "title": alert.title}
            action = log.record("alert", answers, who, **about)
            connection.execute(
                "INSERT INTO triages VALUES (?,?,?)", (action, alert_id, label != BENIGN)
            )
        return action

    def flagged_over_time(self, buckets: int = 48) -> list[Bucket]:
        """Up to this many equal spans, from the first flow to the last. A table has none."""
        # A log that was both added and watched counts once.
        minutes = self._db.rows(
            "SELECT minute, max(flows), max(flagged) FROM activity GROUP BY minute ORDER BY minute"
        )
        if not minutes or buckets < 1:
            return []
        first, span = minutes[0][0], minutes[-1][0] - minutes[0][0]
        width = span // buckets + 1
        sums = [[0, 0] for _ in range(span // width + 1)]
        for minute, flows, flagged in minutes:
            sums[(minute - first) // width][0] += flows
            sums[(minute - first) // width][1] += flagged
        edges = [_time(first + width * place) for place in range(len(sums) + 1)]
        return [Bucket(edges[i], edges[i + 1], *counts) for i, counts in enumerate(sums)]

    def store(self, alerts: Iterable[Alert], model: int, watched: bool) -> None:
        """Add alerts, or bring them up to date."""
        alerts = list(alerts)
        with self._db.writing() as connection:
            connection.executemany(
                "INSERT INTO alerts VALUES (?,?,?,?,?,?,?,?, NULL) ON CONFLICT (id) DO UPDATE "
                "SET (watched, model, severity, last_ts, flows, content) = (?2,?3,?5,?6,?7,?8)",
                (
                    (a.id, watched, model, a.family, a.severity, a.end, a.flows, _json(vars(a)))
                    for a in alerts
                ),
            )
            # An alert may have outgrown the rule that covered it.
            connection.executemany("DELETE FROM hidden WHERE alert = ?", ([a.id] for a in alerts))
            self._suppressions.apply(alerts, self._suppressions.active())

    def _find(self, alert_id: str) -> InboxAlert | None:
        for state, watched, model, action, rule, content in self._db.rows(
            "SELECT state, watched, model, action, rule, content "
            "FROM inbox JOIN alerts USING (id) WHERE id = ?",
            alert_id,
        ):
            standing = {"state": state, "watched": bool(watched), "model": model}
            try:
                return InboxAlert(**json.loads(content), **standing, action=action, rule=rule)
            except (ValueError, TypeError):
                raise Damaged.of(self._db.folder, self._db.path, "an alert is damaged") from None
        return None

    def _basis(self) -> bytes:
        """All that the stored flows' alerts depend on."""
        with self._db.reading():
            rules = [rule.id for rule in self._suppressions.active()]
            versions = self._workspace.log.version, self._workspace.models.in_use
            return _json([versions, rules, self._db.setting("retention")]).encode()


def _json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def _time(minute: int) -> str:
    return str(iso(datetime.fromtimestamp(minute * 60, UTC)))
