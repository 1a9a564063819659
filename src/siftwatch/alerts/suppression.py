"""Which flows, and which whole alerts, a suppression rule hides."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import compress

import numpy as np
import polars as pl
from numpy.typing import NDArray

from siftwatch.alerts.alert import LISTS, Alert
from siftwatch.alerts.rules import Rule
from siftwatch.features.addresses import Addresses
from siftwatch.features.names import sites, within_domain
from siftwatch.flows import is_flows

Mask = NDArray[np.bool_]


def hiding_rules(suspects: pl.DataFrame, rules: Sequence[Rule]) -> NDArray[np.uint64]:
    """For each flow, the id of the first rule that hides it, or 0."""
    ids = np.zeros(suspects.height, np.uint64)
    if rules and suspects.height:
        columns = LISTS.values() if is_flows(suspects) else ()
        values = {name: suspects[name] for name in columns}
        if values:
            values["sites"] = suspects.with_columns(sites(suspects.schema))["sites"]
        traffic = _Traffic(suspects["_family"], values)
        for rule in reversed(rules):
            ids[traffic.meets(rule)] = rule.id
    return ids


def hidden_alerts(alerts: Sequence[Alert], rules: Sequence[Rule]) -> Iterator[tuple[Alert, Rule]]:
    """Each alert with each rule that hides all of it. One that has other flows too is shown."""
    if not (alerts and rules):
        return
    lists = {
        column: pl.Series([getattr(alert, name) for alert in alerts])
        for name, column in LISTS.items()
        if alerts[0].sources
    }
    if lists:
        lists["sites"] = pl.Series([alert.domain for alert in alerts], dtype=pl.String)
    traffic = _Traffic(pl.Series([alert.family for alert in alerts]), lists)
    for rule in rules:
        yield from ((alert, rule) for alert in compress(alerts, traffic.meets(rule)))


class _Traffic:
    """Flows, with a value in each column, or alerts, with a list. A table has no columns."""

    def __init__(self, families: pl.Series, columns: dict[str, pl.Series]) -> None:
        self._families, self._columns = families, columns

    def meets(self, rule: Rule) -> Mask:
        met = np.ones(len(self._families), bool)
        if family := rule.family:
            names = [n for n in self._families.unique() if n.casefold() == family.casefold()]
            met &= self._families.is_in(names).to_numpy()
        if not self._columns:
            narrowed = rule.address or rule.source or rule.target or rule.name
            return met & (not narrowed and rule.port is None)
        if rule.name:
            asked = self._flat("sites").to_frame("name")
            inside = asked.select(within_domain(pl.col("name"), rule.name)).to_series()
            met &= self._all("sites", inside.to_numpy())
        if rule.port is not None:
            met &= self._all("dst_port", self._flat("dst_port").eq_missing(rule.port).to_numpy())
        if rule.source:
            met &= self._within("src", rule.source)
        if rule.target:
            met &= self._within("dst", rule.target)
        if rule.address:
            met &= self._within("src", rule.address) | self._within("dst", rule.address)
        return met

    @cached_property
    def _addresses(self) -> dict[str, Addresses]:
        texts = {end: self._flat(f"{end}_ip").to_frame(f"{end}_ip") for end in ("src", "dst")}
        return {end: Addresses.of(text, end) for end, text in texts.items()}

    def _within(self, end: str, network: str) -> Mask:
        return self._all(f"{end}_ip", self._addresses[end].within([network]))

    def _flat(self, column: str) -> pl.Series:
        values = self._columns[column]
        return values.explode(empty_as_null=True) if values.dtype == pl.List else values

    def _all(self, column: str, met: Mask) -> Mask:
        """From a test of each value in `_flat(column)`, which rows have no value that fails it."""
        if (values := self._columns[column]).dtype != pl.List:
            return met
        lengths = values.list.len().fill_null(1).clip(1).cast(pl.Int64).to_numpy()
        return np.logical_and.reduceat(met, lengths.cumsum() - lengths)
