"""A log that is still being written, read as it grows."""

from dataclasses import asdict
from typing import Any

import polars as pl

from siftwatch.flows.decoder import Decoder
from siftwatch.flows.formats import FORMATS, Sensor, candidates
from siftwatch.flows.options import ReadOptions
from siftwatch.flows.recognition import recognise_text, without_mark
from siftwatch.flows.schema import FLOW_SCHEMA
from siftwatch.flows.sensors import SensorRows
from siftwatch.flows.summary import Ledger, ReadSummary
from siftwatch.flows.syntax.layout import Layout, WrongKind
from siftwatch.flows.syntax.lines import LONGEST_LINE, too_long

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
