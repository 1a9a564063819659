"""Blocks of a text file to frames of records, whichever syntax it has."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from siftwatch.flows.formats import FORMATS
from siftwatch.flows.spreadsheet import as_typed
from siftwatch.flows.summary import Ledger
from siftwatch.flows.syntax import zeek_header
from siftwatch.flows.syntax.delimited import parse_delimited
from siftwatch.flows.syntax.json_lines import parse_json
from siftwatch.flows.syntax.layout import Layout
from siftwatch.flows.syntax.lines import LONGEST_LINE, Lines, count_lines, in_portions, too_long

# Gives the columns to parse under a header, or None if its records are not flows.
Wanted = Callable[[Layout], dict[str, Any] | None]


class TextRecords:
    """Follows one file: its layout, the line reached, and a record that is not yet whole."""

    def __init__(self, layout: Layout, ledger: Ledger, line: int = 1) -> None:
        self.layout, self.line = layout, line
        self._ledger = ledger
        self.unfinished = b""
        self._footer = getattr(FORMATS[layout.format], "footer", None)

    def parse(self, block: bytes, wanted: Wanted, final: bool = False) -> Iterator[pl.DataFrame]:
        """The records in a block of whole lines. No more blocks follow a `final` one."""
        portions = list(in_portions(block))
        for data in portions:
            last = final and data is portions[-1]
            data, self.unfinished = self.unfinished + data, b""
            if self.layout.syntax == "zeek":
                yield from self._zeek(data, wanted)
            elif (columns := wanted(self.layout)) is not None:
                if self.layout.is_json:
                    yield parse_json(self._objects(data, last), columns, self._ledger)
                else:
                    yield self._table(data, columns, last)

    def _lines(self, data: bytes) -> Lines:
        lines = Lines.of(data, self.line, self._ledger.name)
        self.line += len(lines)
        return lines

    def _zeek(self, data: bytes, wanted: Wanted) -> Iterator[pl.DataFrame]:
        for layout, lines in zeek_header.sections(self._lines(data), self.layout):
            self.layout = layout
            if not len(lines):
                continue
            columns = wanted(layout)
            if columns is None:
                if rows := int(np.count_nonzero(np.diff(lines.ends, prepend=0) > 2)):
                    self._ledger.skip("not under a conn log's header", rows, lines.numbers[0])
                continue
            if len(layout.separator.encode()) > 1 or layout.separator in "\r\n":
                lines = self._rewritten(lines, lines.data.replace(layout.separator.encode(), b"\t"))
                layout = replace(layout, separator="\t")
            if layout.spaced:
                spaces, separator = zeek_header.SPACED.encode(), layout.separator.encode()
                lines = self._rewritten(lines, lines.data.replace(spaces, separator))
            yield parse_delimited(lines, layout, columns, self._ledger, None)

    def _rewritten(self, lines: Lines, data: bytes) -> Lines:
        return replace(Lines.of(data, 0, self._ledger.name), numbers=lines.numbers)

    def _objects(self, data: bytes, final: bool) -> Lines:
        if self.layout.syntax == "json-lines":
            return self._lines(data)
        from siftwatch.flows.syntax.unfold import flatten  # Loads numba.

        return self._unfolded(data, flatten(np.frombuffer(data, np.uint8), final))

    def _table(self, data: bytes, columns: dict[str, Any], final: bool) -> pl.DataFrame:
        layout = self.layout
        while data and self.line <= layout.header_lines:
            data, self.line = data.partition(b"\n")[2], self.line + 1
        if b'"' in data:
            from siftwatch.flows.syntax.unfold import CELL_END, unquote  # Loads numba.

            text, separator = np.frombuffer(data, np.uint8), ord(layout.separator)
            lines = self._unfolded(data, unquote(text, separator, count_lines(data), final))
            layout = replace(layout, separator=chr(CELL_END))
        else:
            lines = self._lines(data)
        if layout.separator == " " and (lines.count(32) >= len(layout.names)).any():
            lines = self._rewritten(lines, re.sub(rb"(?m)^ +| +(?= |\r?$)", b"", lines.data))
        rows = parse_delimited(lines, layout, columns, self._ledger, self._footer)
        words = pl.selectors.string()
        if b"\x1e" in lines.data:
            rows = rows.with_columns(words.str.replace_all("\x1e", "\n", literal=True))
        marks = (b"'", b" ", b"\t", b"\xc2", b"\x1e")
        if any(mark in lines.data for mark in marks if mark != layout.separator.encode()):
            untidy = rows.select(words.str.contains(r"^['\s]|\s$").any())
            rows = rows.with_columns(
                as_typed(pl.col(c.name)).alias(c.name) for c in untidy if c.item()
            )
        return rows

    def _unfolded(
        self, data: bytes, result: tuple[np.ndarray, np.ndarray, np.ndarray, int]
    ) -> Lines:
        text, ends, origins, used = result
        lines = Lines(text.tobytes(), ends, origins + self.line)
        if (long := np.diff(ends, prepend=0) > LONGEST_LINE).any():
            raise too_long(self._ledger.name, lines.numbers[long.argmax()])
        self.unfinished = data[used:]
        self.line += count_lines(data) - count_lines(self.unfinished)
        if len(self.unfinished) > LONGEST_LINE:
            raise too_long(self._ledger.name, self.line)
        return lines


def split_objects(document: bytes) -> list[bytes]:
    """The objects of a JSON array, or of several objects printed over many lines."""
    from siftwatch.flows.syntax.unfold import flatten  # Loads numba.

    return flatten(np.frombuffer(document, np.uint8), True)[0].tobytes().splitlines()
