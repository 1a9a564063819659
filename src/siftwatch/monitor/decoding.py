"""The pieces of a followed log as flows, across its rotations."""

from typing import Any

import polars as pl

from siftwatch.flows import Feed, ReadOptions, ReadSummary
from siftwatch.flows.parse.lines import LONGEST_LINE
from siftwatch.monitor.following import Piece


class Decoding:
    """`Decoding(name, options, state)` carries on from a saved `state`."""

    def __init__(self, name: str, options: ReadOptions, state: dict[str, Any] | None) -> None:
        self._feed = Feed(name, options, state and state["feed"])
        self._held = state["held"].encode("latin-1") if state else b""
        self._overlong = bool(state and state["overlong"])
        self._earlier = ReadSummary()

    @property
    def state(self) -> dict[str, Any]:
        held = self._held.decode("latin-1")
        return {"feed": self._feed.state, "held": held, "overlong": self._overlong}

    @property
    def summary(self) -> ReadSummary:
        """Of all that has been read since this process began."""
        total = ReadSummary()
        total.merge(self._earlier)
        total.merge(self._feed.summary)
        return total

    def flows(self, piece: Piece) -> pl.DataFrame:
        frames = []
        # A sensor that was not told of a truncation leaves a hole of zeros, and then goes on
        # with no new header, perhaps in the middle of a line.
        data = piece.data.lstrip(b"\0")
        opens = data.startswith((b"#", b'{"')) and not self._held.endswith(b":")
        if piece.first and opens and (self._held or "layout" in self._feed.state):
            frames += self._close()
            self._earlier.merge(self._feed.summary)
            self._feed = Feed(self._feed.name, self._feed.options)
        # No line within so short a step can be too long, save the first.
        for start in range(0, len(data), LONGEST_LINE):
            frames.append(self._feed.push(self._whole_lines(data[start : start + LONGEST_LINE])))
        if piece.last:
            frames += self._close()
        frames = [frame for frame in frames if frame.height]
        return pl.concat(frames, how="diagonal_relaxed") if frames else pl.DataFrame()

    def refuse_strangers(self) -> None:
        """At the end of a short file that is no log, say so. One just begun has `#` or `{`."""
        state = self._feed.state
        unread = state["held"].encode("latin-1") + self._held
        if "layout" not in state and unread.strip()[:1] not in (b"", b"#", b"{"):
            trial = Feed(self._feed.name, self._feed.options)
            trial.push(unread)
            trial.close()

    def _whole_lines(self, data: bytes) -> bytes:
        """One line past the readers' limit would otherwise stop every restart at that place."""
        end = data.find(b"\n")
        if not self._overlong and len(self._held) + (len(data) if end < 0 else end) >= LONGEST_LINE:
            self._earlier.skip("a line of endless length", 1, self._feed.name)
            self._held, self._overlong = b"", True
        if self._overlong:
            data, self._overlong = (b"", True) if end < 0 else (data[end:], False)
        if not (cut := data.rfind(b"\n") + 1):
            self._held += data
            return b""
        lines, self._held = self._held + memoryview(data)[:cut], data[cut:]
        return lines

    def _close(self) -> list[pl.DataFrame]:
        held, self._held, self._overlong = self._held, b"", False
        return [self._feed.push(held), self._feed.close()]
