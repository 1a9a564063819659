"""A sensor's declaration bound to one header: the columns that hold each field in this file."""

import re
from typing import Any

import polars as pl

from siftwatch.errors import SiftwatchError
from siftwatch.flows.columns import LABEL, marked_names, plain_name, require_named, role
from siftwatch.flows.formats.declaration import Sensor
from siftwatch.flows.options import ReadOptions
from siftwatch.flows.schema import FLOW_SCHEMA, LINE, VOLUMES
from siftwatch.flows.summary import ReadSummary
from siftwatch.flows.syntax.layout import Layout

PORTS, TIMES = ("src_port", "dst_port"), ("ts", "end")
ESSENTIAL = ("ts", "src_ip", "dst_ip")


class Binding:
    def __init__(self, sensor: Sensor, layout: Layout, options: ReadOptions, file: str) -> None:
        self._sensor, self._layout, self._options = sensor, layout, options
        if layout.is_json:
            self.sources = sensor.json_keys(layout.names)
        else:
            found = sensor.find(layout.names)
            spare = {name for name, better in sensor.spare.items() if better in found}
            self.sources = {name: [found[name]] for name in found if name not in spare}
        for name in ESSENTIAL:
            if name not in self.sources:
                column = sensor.columns[name].split()[0]
                hint = "" if layout.syntax == "zeek" else " For a table, pass --input-format table."
                raise SiftwatchError(f"{file} is a {sensor.title} log without {column}.{hint}")
        self.labels = _labels(layout, options, file) if sensor.labelled else {}
        self.sources |= self.labels
        self.wanted: dict[str, Any] = {}  # The columns to parse, with the types they should have.
        for name, columns in self.sources.items():
            for column in columns:
                self.wanted[column] = pl.String if column in self.wanted else self.type_of(name)

    def type_of(self, name: str) -> Any:
        if name in ("duration", *TIMES):
            return pl.Float64
        whole = name in (*VOLUMES, *PORTS, *self._sensor.numbers, *self._sensor.spare)
        return pl.Int64 if whole else pl.String

    def report(self, summary: ReadSummary) -> None:
        """Say what this file lacks."""
        sensor, have = self._sensor, set(self.sources)
        for name, caveat in sensor.caveats.items():
            if name not in have:
                summary.warn(caveat)
        have |= {"uid", *sensor.derived, *(sensor.spare[name] for name in have & {*sensor.spare})}
        have |= {"duration"} if "end" in have else set()
        have |= {"state"} if "src_flags" in have else set()
        have |= {"dst_packets", "dst_bytes"} if sensor.one_way else set()
        summary.recognised(sensor.title, [name for name in FLOW_SCHEMA if name not in have])
        summary.left_out |= dict.fromkeys(self.labels, LABEL)
        asked = (*self._options.address, *self._options.ignore)
        if idle := [name for name in asked if role(name) != LABEL]:
            summary.warn(f"--ignore and --address are for tables, so {idle[0]!r} stays as it is.")
        if sensor.name == "flows":  # A table of one's own may have the common columns and more.
            others = [name for name in self._layout.names if name not in self.wanted]
            summary.left_out |= dict.fromkeys(others, "not a flow field; see --input-format table")

    def fields(self, records: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
        """Every field under its own name, null where the records lack it; and those they have."""
        filled: dict[str, pl.Series] = {}
        for name, columns in self.sources.items():
            for cells in (records[column] for column in columns if records[column].count()):
                cells = cells.cast(pl.String) if self.type_of(name) == pl.String else cells
                filled[name] = filled[name].fill_null(cells) if name in filled else cells
        every = (*FLOW_SCHEMA, "end", "src_flags", "dst_flags", *self._sensor.columns, *self.labels)
        empty = {name: pl.lit(None, self.type_of(name)) for name in every if name not in filled}
        return pl.DataFrame({LINE: records[LINE], **filled}).with_columns(**empty), list(filled)


def _labels(layout: Layout, options: ReadOptions, file: str) -> dict[str, list[str]]:
    written = {plain_name(n): n for n in layout.names if re.fullmatch(r"[\w .-]+", n)}
    require_named(written, ReadOptions(label=options.label), file)
    marked = marked_names(written, options)
    kept = written.keys() - map(plain_name, options.ignore)
    names = {marked.get(name, name): [written[name]] for name in kept}
    return {name: names[name] for name in sorted(names, reverse=True) if role(name) == LABEL}
