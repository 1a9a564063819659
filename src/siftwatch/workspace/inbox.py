"""The alerts that await an analyst: those in the added flows, and those that `watch` raised."""

import json
from typing import NamedTuple

import numpy as np
import polars as pl

from siftwatch.alerts.alert import OUTGROWN
from siftwatch.errors import SiftwatchError
from siftwatch.labels import BENIGN, INTEL, UNFAMILIAR
from siftwatch.wording import counted
from siftwatch.workspace.knowledge import Knowledge
from siftwatch.workspace.rescore import Rescored, Settled, rescore
from siftwatch.workspace.store.alerts import STATES, AlertStore, InboxAlert
from siftwatch.workspace.store.answers import Answer
from siftwatch.workspace.store.flows import ROW, FlowStore, answers_for, stored_flows
from siftwatch.workspace.store.rows import RowSet
from siftwatch.workspace.store.samples import LiveSample, from_json
from siftwatch.workspace.store.sources import iso_of
from siftwatch.workspace.suppressions import Suppressions
from siftwatch.workspace.workspace import Workspace

MOST_ANSWERED = 100  # of one alert's flows, evenly spread: more would add no weight in training
_VERDICTS = {"confirm": "attack", "confirmed": "attack", "dismiss": BENIGN, "dismissed": BENIGN}


class Bucket(NamedTuple):
    start: str | None
    end: str | None
    flows: int
    flagged: int


class Inbox:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._db = workspace, workspace.database
        self._store, self._suppressions = AlertStore(self._db), Suppressions(self._db)

    @property
    def stale(self) -> bool:
        """Whether `refresh` has work to do."""
        return self._db.derived("inbox") != self._basis()

    def refresh(self) -> bool:
        """Judge the added flows with the detector in use. False if nothing had changed.

        Alerts that have been confirmed or dismissed stay as they were, and keep their flows.
        """
        if not self.stale:
            return False
        with self._db.lock("inbox"):
            if (basis := self._basis()) == self._db.derived("inbox"):
                return False
            version, found = self._rescore() if FlowStore(self._db).sensors else (0, Rescored())
            Knowledge(self._db).inform(found.alerts)
            members = {alert_id: rows.pack() for alert_id, rows in found.members.items()}
            with self._db.writing():
                self._store.clear_added()
                self._store.put(found.alerts, version, members=members)
                self._suppressions.apply(found.alerts, watched=False)
                self._store.count_activity(found.activity)
                self._db.store_derived("inbox", basis)
        return True

    def alerts(
        self, state: str = "open", limit: int = 100, offset: int = 0, rule: int | None = None
    ) -> list[InboxAlert]:
        """The gravest first: attacks by time, unfamiliar ones by strength.

        `rule` keeps to those that it hides.
        """
        if state not in STATES:
            raise SiftwatchError(f"An alert is {', '.join(STATES[:-1])} or {STATES[-1]}.")
        return self._store.listed(state, rule, limit, offset)

    def get(self, alert_id: str) -> InboxAlert:
        if entry := self._store.find(alert_id):
            return entry
        raise SiftwatchError(
            f"There is no alert {alert_id!r}. A newer detector may have regrouped its flows."
        )

    def rows(self, alert_id: str) -> list[int]:
        """Where a spread of its flows is stored. An alert from `watch` has none."""
        rows = RowSet.unpack(self._store.members(alert_id))
        places = np.linspace(0, len(rows) - 1, min(len(rows), MOST_ANSWERED))
        return rows.at(places.astype(np.int64)).tolist()

    def counts(self) -> dict[str, int]:
        """The number of alerts in each state."""
        return self._store.counts()

    def triage(
        self,
        alert_id: str,
        verdict: str,
        family: str | None = None,
        who: str | None = None,
        note: str | None = None,
        flows: int | None = None,
    ) -> int:
        """Confirm (`attack`) or dismiss (`benign`) an alert, and teach the detector so.

        `flows` is how many it had when the analyst read it. Returns the action; undoing that
        reopens the alert.
        """
        log, verdict = self._workspace.log, _VERDICTS.get(verdict, verdict)
        with self._db.writing():
            alert = self.get(alert_id)
            if flows and alert.has_outgrown(OUTGROWN, flows, alert.severity):
                raise SiftwatchError(
                    f"This alert has grown from {counted(flows, 'flow')} to {alert.flows:,} since "
                    "it was shown, so nothing was recorded. Look at it again."
                )
            if verdict == "attack" and not family and alert.family not in (INTEL, UNFAMILIAR):
                family = alert.family
            if (label := log.label(verdict, family)) is None:
                raise SiftwatchError("An alert is confirmed (attack) or dismissed (benign).")
            about = {"note": note, "model": alert.model, "alert": alert.id, "title": alert.title}
            action = log.record("alert", self._answers(alert_id, label), who, **about)
            self._store.triage(alert_id, action, label != BENIGN)
        if alert.watched:
            FlowStore(self._db).sweep(added=False)
        return action

    def flagged_over_time(self, buckets: int = 48) -> list[Bucket]:
        """Up to this many equal spans, from the first flow to the last. A table has none."""
        if not (minutes := self._store.activity()) or buckets < 1:
            return []
        first, span = minutes[0][0], minutes[-1][0] - minutes[0][0]
        width = span // buckets + 1
        sums = [[0, 0] for _ in range(span // width + 1)]
        for minute, flows, flagged, _ in minutes:
            sums[(minute - first) // width][0] += flows
            sums[(minute - first) // width][1] += flagged
        edges = [iso_of((first + width * place) * 60 * 10**6) for place in range(len(sums) + 1)]
        return [Bucket(edges[i], edges[i + 1], *counts) for i, counts in enumerate(sums)]

    def _rescore(self) -> tuple[int, Rescored]:
        """The version in use, and its alerts on the flows that no analyst has dealt with."""
        version, detector = self._workspace.model()
        benign = [row for row, label, *_ in self._workspace.log.lessons() if label == BENIGN]
        triaged, members = self._store.triaged(), self._store.triaged_members()
        rows = {alert_id: RowSet.unpack(packed) for alert_id, packed in members.items()}
        settled = Settled(
            RowSet.union([RowSet.of(benign), *rows.values()]),
            RowSet.union(rows[a.id] for a in triaged if a.settles_hits and a.id in rows),
            [alert for alert in triaged if alert.watched],
        )
        return version, rescore(self._db, detector, self._suppressions.active(), settled)

    def _answers(self, alert_id: str, label: str) -> list[Answer]:
        source, lines = self._store.live_flows(alert_id)
        if source and lines:
            flows = LiveSample(self._db, source).admit(from_json(lines))
        else:
            flows = stored_flows(self._db, self.rows(alert_id))
        if not flows.height:
            raise SiftwatchError(f"The flows of alert {alert_id} are no longer stored.")
        # An answer about one flow is better informed than a verdict on the whole alert.
        examined = self._workspace.log.answered_singly(flows[ROW].to_list())
        others = flows.filter(~pl.col(ROW).is_in(examined))
        return answers_for(others if others.height else flows, pl.lit(label))

    def _basis(self) -> bytes:
        """All that the added flows' alerts depend on."""
        with self._db.reading():
            rules = [rule.id for rule in self._suppressions.active()]
            versions = self._workspace.log.version, self._workspace.models.in_use
            editions = FlowStore(self._db).edition, self._db.setting("lists")
            return json.dumps([versions, rules, editions]).encode()
