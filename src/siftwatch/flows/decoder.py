"""One file's text to flows. Reading a file, following a log and reading a part all use this."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import polars as pl

from siftwatch.flows.formats import FORMATS, Sensor
from siftwatch.flows.options import ReadOptions
from siftwatch.flows.sensors import SensorRows
from siftwatch.flows.summary import Ledger, ReadSummary
from siftwatch.flows.syntax.layout import Layout
from siftwatch.flows.syntax.lines import in_portions
from siftwatch.flows.syntax.text import TextRecords

if TYPE_CHECKING:
    from siftwatch.flows.tables import TableRows

Item = TypeVar("Item")
# A block's records under each of its headers, and the lines that gave none.
Parsed = tuple[list[tuple[Layout, pl.DataFrame]], ReadSummary]


def rows_for(
    layout: Layout, options: ReadOptions, ledger: Ledger, memory: dict[str, Any] | None = None
) -> "SensorRows | TableRows":
    format = FORMATS[layout.format]
    if isinstance(format, Sensor):
        return SensorRows(format, options, ledger, memory or {})
    from siftwatch.flows.tables import TableRows  # Loads numba.

    return TableRows(format, layout, options, ledger)


class Decoder:
    def __init__(
        self,
        layout: Layout,
        options: ReadOptions,
        ledger: Ledger,
        line: int = 1,
        memory: dict[str, Any] | None = None,
    ) -> None:
        self.rows = rows_for(layout, options, ledger, memory)
        self.records = TextRecords(layout, self.rows.wanted, ledger.name, line)
        self._summary = ledger.summary

    def decode(self, block: bytes) -> Iterator[pl.DataFrame]:
        """The flows in a block of whole lines, or in a file's last line that has no end."""
        for portion in in_portions(block):
            yield from self._flows(self.records.parse(portion))

    def decode_all(self, blocks: Iterator[bytes]) -> Iterator[pl.DataFrame]:
        """The flows in all the remaining blocks. Reading, parsing and converting overlap."""
        portions = (portion for block in blocks for portion in in_portions(block))
        with _ahead(portions) as read, _ahead(map(self.records.parse, read)) as parsed:
            for ready in parsed:
                yield from self._flows(ready)
        yield from self.finish()

    def finish(self) -> Iterator[pl.DataFrame]:
        if self.records.unfinished:
            yield from self._flows(self.records.parse(b"", final=True))
        if (flows := self.rows.finish()) is not None:
            yield flows

    def _flows(self, parsed: Parsed) -> Iterator[pl.DataFrame]:
        sections, rejected = parsed
        self._summary.merge(rejected)
        for layout, records in sections:
            if len(records):
                yield self.rows.push(records, layout)


@contextmanager
def _ahead(items: Iterator[Item]) -> Iterator[Iterator[Item]]:
    """The items, each made on another thread while the one before it is in use."""

    def in_turn(thread: ThreadPoolExecutor) -> Iterator[Item]:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item

    with ThreadPoolExecutor(1) as thread:
        yield in_turn(thread)
