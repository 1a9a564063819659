"""A sensor's records to flows, by the format's declaration."""

import socket
from functools import cached_property
from typing import TYPE_CHECKING, Any

import polars as pl

from siftwatch.errors import SiftwatchError
from siftwatch.flows.columns import LABEL, marked_names, plain_name, require_named, role
from siftwatch.flows.formats.declaration import Sensor
from siftwatch.flows.options import ReadOptions
from siftwatch.flows.protocols import connection_state, protocol_name
from siftwatch.flows.schema import FLOW_SCHEMA, LINE, VOLUMES
from siftwatch.flows.signatures import Signatures
from siftwatch.flows.summary import Ledger
from siftwatch.flows.syntax.layout import Layout
from siftwatch.flows.values import is_blank, recode, to_addresses, to_numbers, to_times

if TYPE_CHECKING:
    from siftwatch.flows.identity import Identities

_PORTS, _TIMES = ("src_port", "dst_port"), ("ts", "end")
_ESSENTIAL = ("ts", "src_ip", "dst_ip")
_LARGEST_COUNT = 10**15
_LONGEST_DURATION = 1e9
# What a derived id is made of: not the state or the service, which siftwatch may infer.
_CONTENT = ("ts", "duration", "src_ip", "src_port", "dst_ip", "dst_port", "proto", *VOLUMES)


class SensorRows:
    """Turns one file's records into flows. `wanted` tells the syntax which columns to parse."""

    def __init__(
        self, sensor: Sensor, options: ReadOptions, ledger: Ledger, memory: dict[str, Any]
    ) -> None:
        self._sensor, self._options, self._ledger = sensor, options, ledger
        self._signatures = Signatures(memory.get("signatures", {}))
        self._earlier_rows = memory.get("rows", [])
        self._pairer = None
        if sensor.one_way:
            from siftwatch.flows.pairing import Pairer  # Loads numba.

            self._pairer = Pairer(ledger.summary)

    @property
    def memory(self) -> dict[str, Any]:
        """What later rows depend on, as JSON."""
        ids = self.__dict__.get("_identities")
        rows = ids.latest.tolist() if ids else self._earlier_rows
        return {"signatures": self._signatures.saved(), "rows": rows}

    def wanted(self, layout: Layout) -> dict[str, Any]:
        """Take up a new header. Gives the columns to parse, with the types they should have."""
        sensor, self._layout = self._sensor, layout
        if layout.is_json:  # Any record may leave out any key.
            self._sources = {name: keys.split() for name, keys in sensor.columns.items()}
        else:
            found = sensor.find(layout.names)
            spare = {name for name, better in sensor.spare.items() if better in found}
            self._sources = {name: [found[name]] for name in found if name not in spare}
        self._check_fields()
        names = [plain_name(name) for name in layout.names]
        if sensor.labelled and self._options.label:
            require_named(names, ReadOptions(label=self._options.label), self._ledger.name)
        marked = marked_names(names, self._options)
        ignored = set(map(plain_name, self._options.ignore))
        self._labels = {
            marked.get(name, name): [spelled]
            for name, spelled in zip(names, layout.names, strict=True)
            if sensor.labelled and role(marked.get(name, name)) == LABEL and name not in ignored
        }
        self._ledger.summary.left_out |= dict.fromkeys(self._labels, LABEL)
        self._sources |= self._labels
        wanted: dict[str, Any] = {}
        for name, columns in self._sources.items():
            for column in columns:
                wanted[column] = pl.String if column in wanted else self._type(name)
        return wanted

    def push(self, records: pl.DataFrame) -> pl.DataFrame:
        sensor = self._sensor
        rows = self._fields(records)
        if "signature" in sensor.columns:
            rows = self._signatures.attach(rows, sensor.other_events)
        rows = self._flow_records(rows)
        rows = self._typed(rows)
        rows = self._completed(sensor.derive(rows))
        return self._finished(self._pairer.push(rows) if self._pairer else rows)

    def finish(self) -> pl.DataFrame | None:
        rows = self._pairer.finish() if self._pairer else None
        return None if rows is None else self._finished(rows)

    def _check_fields(self) -> None:
        sensor, have = self._sensor, set(self._sources)
        for name in _ESSENTIAL:
            if name not in have:
                column = sensor.columns[name].split()[0]
                raise SiftwatchError(f"{self._ledger.name} has no {column} column.")
        for name, caveat in sensor.caveats.items():
            if name not in have:
                self._ledger.summary.warn(caveat)
        have |= {"uid", *sensor.derived, *(sensor.spare[name] for name in have & {*sensor.spare})}
        have |= {"duration"} if "end" in have else set()
        have |= {"state"} if "src_flags" in have else set()
        have |= {"dst_packets", "dst_bytes"} if sensor.one_way else set()
        self._ledger.summary.recognised(sensor.title, [n for n in FLOW_SCHEMA if n not in have])

    def _type(self, name: str) -> Any:
        if name in (*VOLUMES, *_PORTS, *self._sensor.numbers, *self._sensor.spare):
            return pl.Int64
        return pl.Float64 if name in ("duration", *_TIMES) else pl.String

    def _fields(self, records: pl.DataFrame) -> pl.DataFrame:
        """Every field under its own name, null where the file lacks it."""
        fields = {LINE: records[LINE]}
        names = (
            *FLOW_SCHEMA,
            "end",
            "src_flags",
            "dst_flags",
            *self._sensor.columns,
            *self._labels,
        )
        for name in dict.fromkeys(names):
            columns = [records[column] for column in self._sources.get(name, ())]
            cells, *others = [c for c in columns if c.null_count() < len(c)] or [None]
            if cells is None:
                cells = pl.Series(dtype=self._type(name)).clear(len(records))
            for other in others:
                cells = cells.fill_null(other)
            fields[name] = cells.cast(pl.String) if self._type(name) == pl.String else cells
        return pl.DataFrame(fields)

    def _flow_records(self, rows: pl.DataFrame) -> pl.DataFrame:
        sensor = self._sensor
        if sensor.other_events is not None:
            other = rows.select(sensor.other_events.fill_null(False)).to_series()
            if other.any():
                self._ledger.summary.other_events += int(other.sum())
                rows = rows.filter(~other)
        rows = rows.with_columns(recode(rows["proto"], protocol_name).fill_null("unknown"))
        for reason, test in sensor.unusable.items():
            rows = self._ledger.reject(rows, rows.select(test).to_series(), reason)
        if self._layout.is_json and rows["src_packets"].has_nulls():
            evidence = [n for n in ("state", *VOLUMES, *sensor.spare) if n in rows.columns]
            bare = rows.select(pl.all_horizontal(pl.col(evidence).is_null())).to_series()
            rows = self._ledger.reject(rows, bare, "not a flow record")
        return rows

    def _typed(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Fields in their types, without the rows in which one cannot be read."""
        for name in rows.columns:
            cells = rows[name]
            if name in _TIMES:
                values, kind = self._times(cells), "a date and time"
            elif name.endswith("_ip"):
                values, kind = to_addresses(cells), "an IP address"
            elif self._type(name) != pl.String:
                values, kind = self._numbers(cells), "a port" if name in _PORTS else "a number"
            else:
                continue
            needed = name in _ESSENTIAL
            if values.null_count() > (0 if needed else cells.null_count()):
                bad = values.is_null() if needed else values.is_null() & ~is_blank(cells)
                if name not in self._sensor.spare:
                    rows = self._ledger.reject(rows, bad, f"{name} is not {kind}", name)
                    values = values.filter(~bad)
            if values is not cells:
                rows = rows.with_columns(values.alias(name))
        return rows

    def _times(self, cells: pl.Series) -> pl.Series:
        times, local = to_times(cells, self._options.timezone, self._layout.decimal_comma)
        if times.null_count() > cells.null_count():
            self._ledger.summary.advise(self._sensor.time_advice)
        if local and not self._options.timezone:
            self._ledger.summary.warn("Times have no zone and were read as UTC; see --timezone.")
        return times

    def _numbers(self, cells: pl.Series) -> pl.Series:
        name, numbers = cells.name, to_numbers(cells, self._layout.decimal_comma)
        if name in _PORTS and numbers.null_count() > cells.null_count():
            numbers = numbers.fill_null(recode(cells, _service_port, pl.Float64))
        if name == "duration":  # A clock that steps back can make it negative.
            numbers, least, most = numbers.cast(pl.Float64), -_LONGEST_DURATION, _LONGEST_DURATION
        else:
            least, most = 0, 65535 if name in _PORTS else _LARGEST_COUNT
        wild = (numbers < least) | (numbers > most)
        if wild.any():
            numbers = numbers.set(wild.fill_null(False), None)
        return numbers if numbers.dtype == self._type(name) else numbers.cast(self._type(name))

    def _completed(self, rows: pl.DataFrame) -> pl.DataFrame:
        span = (pl.col("end") - pl.col("ts")).dt.total_microseconds() / 1e6
        duration = pl.coalesce("duration", span) if rows["end"].count() else pl.col("duration")
        return rows.with_columns(
            duration.fill_null(0).clip(0),
            pl.col(VOLUMES).fill_null(0).clip(0),
            pl.col(_PORTS).fill_null(0).cast(pl.Int32),
            pl.col("src_flags", "dst_flags").cast(pl.Int64),
        ).drop("end")

    def _finished(self, rows: pl.DataFrame) -> pl.DataFrame:
        sensor = self._sensor
        if "state" not in sensor.columns:
            rows = rows.with_columns(state=connection_state())
        if rows["uid"].has_nulls():
            nameless = rows["uid"].is_null()
            content = rows.select(_CONTENT)
            if nameless.all():
                uid = self._identities.assign(content)
            else:
                derived = self._identities.assign(content.filter(nameless))
                uid = rows["uid"].scatter(nameless.arg_true(), derived)
            rows = rows.with_columns(uid)
        kept = [n for n in sensor.extras if n in self._sources or n not in sensor.columns]
        return rows.select(*FLOW_SCHEMA, *kept, *self._labels)

    @cached_property
    def _identities(self) -> "Identities":
        from siftwatch.flows.identity import Identities  # Loads numba, which most logs never need.

        return Identities(self._earlier_rows)


def _service_port(name: str) -> float | None:
    """Without `-n`, Argus prints a port's name."""
    try:
        return float(socket.getservbyname(name)) if name[:1].isalpha() else None
    except (OSError, ValueError):
        return None
