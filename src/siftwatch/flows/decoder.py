"""One file's text to flows. Reading a file, following a log and reading a part all use this."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import polars as pl

from siftwatch.flows.formats import FORMATS, Sensor
from siftwatch.flows.options import ReadOptions
from siftwatch.flows.sensors import SensorRows
from siftwatch.flows.summary import Ledger
from siftwatch.flows.syntax.layout import Layout
from siftwatch.flows.syntax.lines import LONGEST_LINE, too_long
from siftwatch.flows.syntax.text import TextRecords

if TYPE_CHECKING:
    from siftwatch.flows.tables import TableRows


def rows_for(
    layout: Layout, options: ReadOptions, ledger: Ledger, memory: dict[str, Any] | None = None
) -> "SensorRows | TableRows":
    format = FORMATS[layout.format]
    if isinstance(format, Sensor):
        return SensorRows(format, options, ledger, memory or {})
    from siftwatch.flows.tables import TableRows  # Loads numba.

    return TableRows(format, options, ledger)


class Decoder:
    def __init__(
        self,
        layout: Layout,
        options: ReadOptions,
        ledger: Ledger,
        line: int = 1,
        memory: dict[str, Any] | None = None,
    ) -> None:
        self.records = TextRecords(layout, ledger, line)
        self.rows = rows_for(layout, options, ledger, memory)
        self._ledger = ledger
        self._header: Layout | None = None
        self._columns: dict[str, Any] | None = None

    def decode(self, block: bytes, final: bool = False) -> Iterator[pl.DataFrame]:
        """The flows in a block of whole lines, or in a file's last line that has no end."""
        if block and not block.endswith(b"\n"):
            block = self._ended(block)
        for records in self.records.parse(block, self._wanted, final):
            if len(records):
                yield self.rows.push(records)

    def finish(self) -> Iterator[pl.DataFrame]:
        if self.records.unfinished:
            yield from self.decode(b"", final=True)
        if (flows := self.rows.finish()) is not None:
            yield flows

    def _wanted(self, layout: Layout) -> dict[str, Any] | None:
        if layout != self._header:
            self._header = layout
            foreign = layout.syntax == "zeek" and not FORMATS["zeek"].wrote(layout.names)
            self._columns = None if foreign else self.rows.wanted(layout)
        return self._columns

    def _ended(self, line: bytes) -> bytes:
        """A cut in the last cell leaves a row that looks whole; it matters if the cell is used."""
        layout, ledger = self.records.layout, self._ledger
        if len(line) > LONGEST_LINE:
            raise too_long(ledger.name, self.records.line)
        used = (
            not layout.is_json and layout.names and layout.names[-1] in (self._wanted(layout) or ())
        )
        if used and layout.syntax == "zeek" and not line.startswith(b"#"):
            ledger.skip("half-written, without a line end", 1, self.records.line)
            return b"\n"
        if used and layout.syntax != "zeek" and line.strip():
            ledger.summary.warn(f"{ledger.name} has no final line end, so it may be cut short.")
        return line + b"\n"
