"""One file's text to flows. Reading a file, following a log and reading a part all use this."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, TypeVar

import polars as pl

from siftwatch.flows.formats import FORMATS, Sensor, candidates
from siftwatch.flows.formats.recognition import recognise_text, without_mark
from siftwatch.flows.io.files import WrongKind
from siftwatch.flows.normalise.sensors import SensorRows
from siftwatch.flows.options import ReadOptions
from siftwatch.flows.parse.layout import Layout
from siftwatch.flows.parse.lines import LONGEST_LINE, in_portions, too_long
from siftwatch.flows.parse.text import TextRecords
from siftwatch.flows.schema import FLOW_SCHEMA
from siftwatch.flows.summary import Ledger, ReadSummary

if TYPE_CHECKING:
    from siftwatch.flows.normalise.tables import TableRows

Item = TypeVar("Item")
# A block's records under each of its headers, and the lines that gave none.
Parsed = tuple[list[tuple[Layout, pl.DataFrame]], ReadSummary]


def rows_for(
    layout: Layout, options: ReadOptions, ledger: Ledger, memory: dict[str, Any] | None = None
) -> "SensorRows | TableRows":
    format = FORMATS[layout.format]
    if isinstance(format, Sensor):
        return SensorRows(format, options, ledger, memory or {})
    from siftwatch.flows.normalise.tables import TableRows  # Loads numba.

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
        footer = getattr(FORMATS[layout.format], "footer", None)
        self.records = TextRecords(layout, self.rows.wanted, ledger.name, line, footer)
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


# A log may open with comments, a title or the tail of a line. After this many, it is refused.
_OPENING_LINES = 30


class Feed:
    """Gives the flows of one file from its bytes, in pieces of any size.

    The pieces give the same flows in the same order as reading the file whole.
    After a rotation, start a new feed.
    """

    def __init__(
        self,
        name: str,
        options: ReadOptions = ReadOptions(),  # noqa: B008
        state: dict[str, Any] | None = None,
    ) -> None:
        candidates(options.input_format)
        self.name, self.options = name, options
        self.summary = ReadSummary(files=1)
        self._decoder: Decoder | None = None
        self._held = state["held"].encode("latin-1") if state else b""
        if state and "layout" in state:
            self._start(Layout(**state["layout"]), state["line"], state["memory"])

    @property
    def state(self) -> dict[str, Any]:
        """JSON from which a new feed goes on after the last byte pushed. It omits the summary."""
        state: dict[str, Any] = {"held": self._held.decode("latin-1")}
        if decoder := self._decoder:
            state |= {"layout": asdict(decoder.records.layout), "line": decoder.records.line}
            assert isinstance(decoder.rows, SensorRows)
            state |= {"memory": decoder.rows.memory}
            state["held"] = (decoder.records.unfinished + self._held).decode("latin-1")
        return state

    def push(self, data: bytes) -> pl.DataFrame:
        """The flows in the lines that `data` completes."""
        data = self._held + data
        cut = data.rfind(b"\n") + 1
        if self._decoder is None and cut:
            self._recognise(without_mark(data[:cut]))
            if self._decoder:
                data = without_mark(data)
                cut = data.rfind(b"\n") + 1
        decoder = self._decoder
        self._held = data[cut:] if decoder else data
        if len(self._held) > LONGEST_LINE:
            raise too_long(self.name, decoder.records.line if decoder else 1)
        frames = list(decoder.decode(data[:cut])) if decoder and cut else []
        flows = pl.concat(frames, how="diagonal") if frames else FLOW_SCHEMA.to_frame()
        self.summary.count(flows)
        return flows

    def close(self) -> pl.DataFrame:
        """At the end of the input: the flow on a last line without an end, if there is one."""
        held, self._held = self._held, b""
        if self._decoder is None and held.strip():
            held = without_mark(held)
            self._start(recognise_text(held, self.name, self.options))
        flows = FLOW_SCHEMA.to_frame()
        if decoder := self._decoder:
            cut = held.rfind(b"\n") + 1
            frames = [*decoder.decode(held[:cut]), *decoder.decode(held[cut:]), *decoder.finish()]
            flows = pl.concat([flows, *frames], how="diagonal")
        self.summary.count(flows)
        return flows

    def _recognise(self, head: bytes) -> None:
        sure = head.count(b"\n") >= _OPENING_LINES or b"#fields" in head
        try:
            layout = recognise_text(head[:LONGEST_LINE], self.name, self.options, whole=False)
            if sure or isinstance(FORMATS[layout.format], Sensor):
                self._start(layout)
        except WrongKind as error:
            if sure or error.final:
                raise

    def _start(self, layout: Layout, line: int = 1, memory: dict[str, Any] | None = None) -> None:
        format = FORMATS[layout.format]
        if not isinstance(format, Sensor) or format.one_way:
            raise WrongKind(
                self.name,
                f"{format.title} input cannot be followed live; only logs of two-way flows can, "
                "such as Zeek's and Suricata's.",
                final=True,
            )
        self._decoder = Decoder(layout, self.options, Ledger(self.name, self.summary), line, memory)
