"""Suppression of single flows, before grouping, so that a rule never hides more than it names."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from siftwatch.alerts.alert import Alert
from siftwatch.alerts.incidents import Incidents, Update
from siftwatch.alerts.rules import Rule
from siftwatch.alerts.suspects import Judged
from siftwatch.features.addresses import Addresses
from siftwatch.features.baseline import Baseline


def _part(judged: Judged, rules: Sequence[Rule]) -> tuple[Judged, Judged]:
    """The suspects that no rule hides, and the others with the first rule's id as `_rule`."""
    suspects = judged.suspects
    hiders = np.zeros(suspects.height, np.uint64)
    if rules and suspects.height:
        timed = "src_ip" in suspects.columns and "ts" in suspects.columns
        ends = [Addresses.of(suspects, end) for end in ("src", "dst")] if timed else None
        for rule in reversed(rules):
            hiders[_matches(rule, suspects, ends)] = rule.id
    hidden = suspects.with_columns(_rule=pl.Series(hiders)).filter(hiders > 0)
    shown = suspects.filter(hiders == 0) if hidden.height else suspects
    return judged._replace(suspects=shown), judged._replace(suspects=hidden)


class Screen:
    """Drops the suspects that the rules hide, and counts them."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = {rule.id: rule for rule in rules}
        self.hidden: Counter[Rule] = Counter()

    def shown(self, judged: Judged) -> Judged:
        if not self._rules:
            return judged
        shown, hidden = _part(judged, list(self._rules.values()))
        for rule_id, flows in hidden.suspects["_rule"].value_counts().iter_rows():
            self.hidden[self._rules[rule_id]] += flows
        return shown


class Screened(NamedTuple):
    shown: Update
    hidden: Update
    members: pl.DataFrame  # `_position` and `alert` of each flow that joined an alert


class ScreenedIncidents:
    """Groups hidden flows too, apart from the rest, so that a rule can show what it hides."""

    def __init__(self, state: dict[str, Any] | None = None) -> None:
        self._shown = Incidents(state and state["shown"])
        self._hidden = Incidents(state and state["hidden"])

    @property
    def state(self) -> dict[str, Any]:
        return {"shown": self._shown.state, "hidden": self._hidden.state}

    def update(self, judged: Judged, baseline: Baseline, rules: Sequence[Rule]) -> Screened:
        shown, hidden = _part(judged, rules)
        # Each rule gets incidents of its own, which it therefore covers whole.
        keys = pl.col("_source", "_target").xor(pl.col("_rule") * 0x9E3779B1)
        hidden = hidden._replace(suspects=hidden.suspects.with_columns(keys))
        updates = self._shown.update(shown, baseline), self._hidden.update(hidden, baseline)
        members = pl.concat(
            side.suspects.select("_position", alert=update.alert_ids)
            for side, update in zip((shown, hidden), updates, strict=True)
        )
        return Screened(*updates, members.drop_nulls())

    def finish(self) -> tuple[list[Alert], list[Alert]]:
        """Close every incident: those shown, and those hidden."""
        return self._shown.finish(), self._hidden.finish()


def _matches(rule: Rule, suspects: pl.DataFrame, ends: list[Addresses] | None) -> NDArray[np.bool_]:
    met = np.ones(suspects.height, bool)
    if rule.family:
        names = [n for n in suspects["_family"].unique() if n.casefold() == rule.family.casefold()]
        met &= suspects["_family"].is_in(names).to_numpy()
    if ends is None:  # a feature table has no addresses or ports to meet a condition with
        return met & (not (rule.address or rule.source or rule.target) and rule.port is None)
    src, dst = ends
    if rule.port is not None:
        met &= suspects["dst_port"].eq_missing(rule.port).to_numpy()
    if rule.source:
        met &= src.within([rule.source])
    if rule.target:
        met &= dst.within([rule.target])
    if rule.address:
        met &= src.within([rule.address]) | dst.within([rule.address])
    return met
