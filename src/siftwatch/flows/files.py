"""One open file: what it is, and its flows."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import polars as pl

from siftwatch.flows.decoder import Decoder, rows_for
from siftwatch.flows.formats import FORMATS, Table
from siftwatch.flows.options import ReadOptions
from siftwatch.flows.recognition import recognise_text, with_format, without_mark
from siftwatch.flows.streams import Stream
from siftwatch.flows.summary import Ledger, ReadSummary
from siftwatch.flows.syntax.kinds import column_kinds
from siftwatch.flows.syntax.layout import Layout
from siftwatch.flows.syntax.lines import LONGEST_LINE, blocks
from siftwatch.flows.syntax.parquet import ParquetFile


class TextFile:
    def __init__(self, stream: Stream, options: ReadOptions) -> None:
        self._stream, self._options = stream, options
        self._read: Callable[[int], bytes] = stream.read
        head = without_mark(stream.head)
        if b"\r" in head and b"\n" not in head:  # As Excel for Mac ends its lines.
            head = head.replace(b"\r", b"\n")
            self._read = lambda size: stream.read(size).replace(b"\r", b"\n")
        more = self._read(1 if b"\n" in head else LONGEST_LINE)
        self._head = head + more
        self.layout = recognise_text(self._head, stream.source.name, options, whole=not more)
        netflow_only = b'"netflow":' in head and b'"event_type":"flow"' not in head.replace(
            b" ", b""
        )
        if self.layout.format == "suricata" and not options.input_format and netflow_only:
            self.layout = replace(self.layout, format="suricata-netflow")

    @property
    def progress(self) -> float:
        """Stored bytes dealt with so far."""
        return self._stream.position

    def flows(self, summary: ReadSummary) -> Iterator[pl.DataFrame]:
        decoder = Decoder(self.layout, self._options, Ledger(self._stream.source.name, summary))
        for block in blocks(self._head, self._read):
            yield from decoder.decode(block)
        yield from decoder.finish()


class ColumnFile:
    def __init__(self, stream: Stream, options: ReadOptions) -> None:
        self._source, self._options, self.progress = stream.source, options, 0.0
        self._file = ParquetFile(stream.as_file(), stream.source.name)
        self.layout = with_format(
            Layout("parquet", names=self._file.names), self._source.name, options
        )
        if isinstance(FORMATS[self.layout.format], Table):
            self.layout = replace(self.layout, kinds=column_kinds(self._file.head(2000)))

    def flows(self, summary: ReadSummary) -> Iterator[pl.DataFrame]:
        rows = rows_for(self.layout, self._options, Ledger(self._source.name, summary, "row"))
        for records in self._file.batches(rows.wanted(self.layout)):
            self.progress += len(records) / self._file.rows * (self._source.size or 0)
            yield rows.push(records)
        if (flows := rows.finish()) is not None:
            yield flows


def open_file(stream: Stream, options: ReadOptions) -> TextFile | ColumnFile:
    if stream.head.startswith(b"PAR1"):
        return ColumnFile(stream, options)
    return TextFile(stream, options)
