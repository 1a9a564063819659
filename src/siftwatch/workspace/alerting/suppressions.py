"""The workspace's suppression rules, and which of the inbox's alerts each one hides."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from siftwatch.alerts.alert import Alert
from siftwatch.alerts.rules import Rule
from siftwatch.errors import SiftwatchError
from siftwatch.labels import ATTACK, UNFAMILIAR
from siftwatch.workspace.storage.database import iso, now
from siftwatch.workspace.typed import read_network, read_time

if TYPE_CHECKING:
    from siftwatch.workspace.workspace import Workspace

MOST_RULES = 1000
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


@dataclass(frozen=True)
class Suppression:
    rule: Rule
    who: str
    at: str
    expired: bool
    alerts: int  # that it hides in the inbox
    flows: int  # in those alerts


class Suppressions:
    """Rules hide alerts and teach nothing, so removing one brings back all that it hid."""

    def __init__(self, workspace: "Workspace") -> None:
        self._db, self._log = workspace.database, workspace.log

    def add(
        self,
        reason: str,
        *,
        address: str | None = None,
        source: str | None = None,
        target: str | None = None,
        port: int | None = None,
        family: str | None = None,
        expires: str | datetime | timedelta | None = None,
        who: str | None = None,
    ) -> Suppression:
        """Hide the flows that meet every condition given.

        `address` (either end), `source` and `target` are addresses or networks. `expires` is a
        span such as `7d`, or a time, in UTC unless it has a zone.
        """
        if not reason.strip():
            raise SiftwatchError("A rule needs a reason, for whoever finds it later.")
        if not (address or source or target or family) and port is None:
            raise SiftwatchError("A rule needs an address, a network, a port or a family.")
        if port is not None and not 0 <= port <= 65535:
            raise SiftwatchError(f"A port is from 0 to 65535, not {port}.")
        networks = (str(read_network(text)) if text else None for text in (address, source, target))
        conditions = (*networks, port, self._family(family))
        until = _expiry(expires)
        with self._db.writing() as connection:
            if len(self.active()) >= MOST_RULES:
                raise SiftwatchError(f"A workspace holds {MOST_RULES:,} rules at most.")
            action = self._log.act("suppress", who, teaches=False, note=reason)
            number = self._db.insert("rules", reason.strip(), *conditions, until, action, None)
            stored = connection.execute("SELECT content FROM alerts")
            rule = [rule for rule in self.active() if rule.id == number]
            self.apply((Alert(**json.loads(content)) for (content,) in stored), rule)
            return self.get(number)

    def remove(self, rule_id: int, who: str | None = None) -> None:
        with self._db.writing() as connection:
            self.get(rule_id)
            action = self._log.act("unsuppress", who, teaches=False, rule=rule_id)
            connection.execute("UPDATE rules SET removed = ? WHERE id = ?", (action, rule_id))
            connection.execute("DELETE FROM hidden WHERE rule = ?", (rule_id,))

    def get(self, rule_id: int) -> Suppression:
        for standing in self.rules():
            if standing.rule.id == rule_id:
                return standing
        raise SiftwatchError(f"There is no rule {rule_id}. `siftwatch suppress` lists them.")

    def active(self) -> list[Rule]:
        return list(map(self._rule, self._db.rows("SELECT * FROM active_rules ORDER BY id")))

    def rules(self) -> list[Suppression]:
        """Every rule that has not been removed, oldest first, with what it hides."""
        rows = self._db.rows(
            "SELECT r.*, who, at, r.id NOT IN (SELECT id FROM active_rules), count(i.id), "
            "coalesce(sum(i.flows), 0) FROM rules r JOIN actions a ON a.id = r.action "
            "LEFT JOIN hidden h ON h.rule = r.id AND r.id IN (SELECT id FROM active_rules) "
            "LEFT JOIN alerts i ON i.id = h.alert AND i.id NOT IN (SELECT alert FROM triaged) "
            "WHERE removed IS NULL GROUP BY r.id ORDER BY r.id"
        )
        return [
            Suppression(self._rule(row), row["who"], row["at"], bool(row[-3]), *row[-2:])
            for row in rows
        ]

    def apply(self, alerts: Iterable[Alert], rules: Sequence[Rule]) -> None:
        """Note which of these stored alerts the rules hide."""
        pairs = [(alert.id, rule.id) for alert in alerts for rule in rules if rule.covers(alert)]
        with self._db.writing() as connection:
            connection.executemany("REPLACE INTO hidden VALUES (?, ?)", pairs)

    def _rule(self, row: Any) -> Rule:
        rule = Rule(*row[: len(fields(Rule))])
        present = rule.family and self._log.present_name(rule.family, row["action"])
        return replace(rule, family=present)

    def _family(self, name: str | None) -> str | None:
        """A misspelt family would hide nothing, and say nothing."""
        if not name:
            return None
        raised = self._db.column("SELECT DISTINCT family FROM alerts")
        known = {f.casefold(): f for f in (ATTACK, UNFAMILIAR, *raised, *self._log.families())}
        if name.casefold() not in known:
            raise SiftwatchError(
                f"There is no family {name!r}. Choose from: {', '.join(sorted(known.values()))}."
            )
        return known[name.casefold()]


def _expiry(given: str | datetime | timedelta | None) -> str | None:
    if not given:
        return None
    span = isinstance(given, str) and re.fullmatch(r"([0-9]+) ?([smhdw])", given.strip().lower())
    try:
        when = timedelta(**{_UNITS[span[2]]: int(span[1])}) if span else given
        moment = datetime.now(UTC) + when if isinstance(when, timedelta) else read_time(when)
    except (ValueError, OverflowError):
        raise SiftwatchError(
            f"An expiry is a span such as 12h or 7d, or a date such as 2030-01-31, not {given!r}."
        ) from None
    expires = str(iso(moment))
    if expires <= now():
        raise SiftwatchError(f"The expiry {given} is in the past.")
    return expires
