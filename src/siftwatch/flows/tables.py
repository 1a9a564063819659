"""Rows of a feature table: its own columns, each with one type throughout, and an id."""

from typing import Any

import polars as pl

from siftwatch.flows import columns
from siftwatch.flows.formats.declaration import Table
from siftwatch.flows.identity import Identities
from siftwatch.flows.options import ReadOptions
from siftwatch.flows.schema import LINE
from siftwatch.flows.summary import Ledger
from siftwatch.flows.syntax.layout import Layout
from siftwatch.flows.values import is_blank, to_numbers


class TableRows:
    """Turns one file's records into table rows. The layout says what each column holds."""

    def __init__(self, table: Table, layout: Layout, options: ReadOptions, ledger: Ledger) -> None:
        self._table, self._layout, self._ledger = table, layout, ledger
        self._identities = Identities()
        renamed = {name: self._table.rename(name) for name in layout.kinds}
        if len(set(renamed.values())) < len(renamed):
            renamed = {name: name for name in renamed}
        options = self._in_one_spelling(options)
        columns.require_named(renamed.values(), options, self._ledger.name)
        marked = columns.marked_names(renamed.values(), options)
        self._names = {}
        for name, kind in layout.kinds.items():
            new = renamed[name]
            if kind in ("address", "timestamp") and not columns.role(new):
                marked.setdefault(new, f"{new}_{kind}")  # The values show what the name does not.
            self._names[name] = marked.get(new, new)
        self._ignored = [self._names[name] for name in renamed if renamed[name] in options.ignore]
        self._roles = columns.roles(self._names.values())
        summary = self._ledger.summary
        summary.recognised(self._table.title, [])
        summary.left_out |= {name: why for name, why in self._roles.items() if name != "uid"}
        summary.left_out |= dict.fromkeys(self._ignored, "ignored as asked")
        self._numeric = [
            new
            for name, new in self._names.items()
            if layout.kinds[name] == "number" and self._roles.get(new) != columns.LABEL
        ]
        for name in (name for name, kind in layout.kinds.items() if kind == "measure"):
            if self._names[name] not in (*self._roles, *self._ignored):
                summary.warn(
                    f"Column {name} has units or signs in its cells, so it counts as text."
                )

    def wanted(self, layout: Layout) -> dict[str, Any]:
        """The columns to parse, with the types they should have."""
        numeric = set(self._numeric)
        return {n: pl.Float64 if new in numeric else pl.String for n, new in self._names.items()}

    def push(self, records: pl.DataFrame, layout: Layout) -> pl.DataFrame:
        rows = records.select(LINE, *self._names).rename(self._names)
        first = rows.to_series(1)
        if first.dtype == pl.String and len(rows):
            total = first.str.contains(r"(?i)^(grand )?totals?:?$")
            rows = self._ledger.reject(rows, total, "a row of totals")
        rows = self._with_numbers(rows)
        if self._numeric and all(rows[name].has_nulls() for name in self._numeric):
            words = [name for name in self._names.values() if name not in self._numeric]
            blank = [pl.col(self._numeric).is_null(), *(is_blank(rows[name]) for name in words)]
            empty = rows.select(pl.all_horizontal(blank)).to_series()
            rows = self._ledger.reject(rows, empty, "no values")
        text = [
            n for n, t in rows.schema.items() if n not in (LINE, *self._numeric) and t != pl.String
        ]
        rows = rows.with_columns(pl.col(text).cast(pl.String))
        if "uid" in rows.columns:
            rows = self._ledger.reject(rows, rows["uid"].is_null(), "no uid")
        else:
            labels = [name for name, why in self._roles.items() if why == columns.LABEL]
            content = rows.drop(LINE, *labels) if len(labels) < len(self._names) else rows[[LINE]]
            rows = rows.with_columns(self._identities.assign(content))
            self._ledger.summary.derived_ids += len(rows)
        dropped = {LINE, "uid", *self._ignored}
        return rows.select("uid", *(name for name in rows.columns if name not in dropped))

    def finish(self) -> None:
        return None

    def _in_one_spelling(self, options: ReadOptions) -> ReadOptions:
        def spell(name: str) -> str:
            return self._table.rename(columns.plain_name(name))

        return ReadOptions(
            label=options.label and spell(options.label),
            ignore=tuple(map(spell, options.ignore)),
            address=tuple(map(spell, options.address)),
        )

    def _with_numbers(self, rows: pl.DataFrame) -> pl.DataFrame:
        for name in [name for name in self._numeric if rows[name].dtype != pl.Float64]:
            cells = rows[name]
            numbers = to_numbers(cells, self._layout.decimal_comma).cast(pl.Float64)
            is_feature = name not in self._roles and name not in self._ignored
            if is_feature and numbers.null_count() > cells.null_count():
                bad = numbers.is_null() & ~is_blank(cells)
                rows = self._ledger.reject(rows, bad, f"{name} is not a number", name)
                numbers = numbers.filter(~bad)
            rows = rows.with_columns(numbers)
        sums = rows.select(pl.col(self._numeric).sum().is_finite())
        if wild := [column.name for column in sums if not column.item()]:
            self._ledger.summary.warn("Cells that say Infinity or NaN were read as empty.")
            rows = rows.with_columns(pl.when(pl.col(name).is_finite()).then(name) for name in wild)
        return rows
