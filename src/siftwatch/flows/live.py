"""A log that is still being written, as flows."""

from copy import deepcopy
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from siftwatch.errors import SiftwatchError
from siftwatch.flows.decoder import Feed, stacked
from siftwatch.flows.io.following import Follower, Piece, Pipe, is_pipe
from siftwatch.flows.io.rotations import Rotations, is_compressed
from siftwatch.flows.options import ReadOptions
from siftwatch.flows.summary import ReadSummary


class Reading(NamedTuple):
    flows: pl.DataFrame  # Perhaps none.
    size: int  # Bytes consumed.
    rotated: bool  # Whether these bytes began a file.
    last: bool  # Whether a pipe has ended.


class LiveLog:
    """Follows a growing log through its rotations, or a pipe; `-` is standard input.

    `LiveLog(path, options, state)` carries on after the `read` that preceded that `state`.
    `gaps` gains a sentence for each span of the log that could not be read.
    """

    def __init__(
        self,
        path: str | PathLike[str],
        options: ReadOptions = ReadOptions(),  # noqa: B008
        state: dict[str, Any] | None = None,
    ) -> None:
        path, state = Path(path), deepcopy(_upgraded(state or {}))
        self.name = "standard input" if str(path) == "-" else str(path)
        self.piped, self._options, self._summary = is_pipe(path), options, ReadSummary()
        self.gaps: list[str] = []
        self._olddirs: list[str] = state.get("olddirs", [])
        self._coverage = Coverage(**state.get("coverage", {}))
        self._caught_up = False
        feeds = state.get("feeds", {"0": None})
        self._feeds = {lane: self._feed(saved) for lane, saved in feeds.items()}
        if not self.piped:
            _require_followable(path)
        rotations = Rotations(path, self._olddirs)
        self._input = Pipe(path) if self.piped else Follower(rotations, state.get("files"))

    @property
    def state(self) -> dict[str, Any]:
        """JSON, which later reads leave as it is."""
        return {
            "files": self._input.state,
            "olddirs": list(self._olddirs),
            "feeds": {lane: feed.state for lane, feed in self._feeds.items()},
            "coverage": asdict(self._coverage),
        }

    @property
    def summary(self) -> ReadSummary:
        """Of all that this object has read so far."""
        return deepcopy(self._summary)

    def read(self) -> Reading:
        """The next flows that have been written. It does not wait for any."""
        piece = self._input.read()
        before, flows = self._decode(piece)
        self._coverage.losses += self._input.losses
        self._input.losses.clear()
        self._coverage.at_seam |= piece.first and not self._caught_up
        self._caught_up |= not piece.data
        if gap := self._coverage.extend(flows) if piece.data else self._coverage.open_gap():
            self.gaps.append(f"{self.name}: {gap}")
        return Reading(stacked([before, flows]), len(piece.data), piece.first, piece.last)

    def wait(self) -> None:
        """Pause for as long as is fitting after a read that gave little."""
        self._input.wait()

    def close(self) -> None:
        self._input.close()

    def refuse_strangers(self) -> None:
        """At the end of a short file that is no log, say so."""
        for feed in self._feeds.values():
            feed.refuse_strangers()

    def _feed(self, state: dict[str, Any] | None = None) -> Feed:
        return Feed(self.name, self._options, state, self._summary)

    def _decode(self, piece: Piece) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The flow on the unended last line of the file before, and the piece's own flows."""
        before, feed = stacked([]), self._feeds.get(piece.lane)
        if feed and piece.first and feed.is_ended_by(piece.data):
            before, feed = feed.close(), None
        feed = self._feeds[piece.lane] = feed or self._feed()
        return before, stacked([feed.push(piece.data), *([feed.close()] if piece.last else [])])


@dataclass
class Coverage:
    """How far the log's own time has been read, to give the span of what is missing."""

    latest: float | None = None  # Seconds since 1970.
    pause: float = 0.0  # The longest time without a flow in recent files.
    flows: int = 0
    at_seam: bool = False  # Between two files, and the change from one to the other was not seen.
    losses: list[str] = field(default_factory=list)  # Causes that wait for the next flow.

    def extend(self, flows: pl.DataFrame) -> str | None:
        """Take in the next flows, and describe the gap before them if there is one."""
        if flows.is_empty():
            return None
        # A long flow is logged when it ends, so its start says little about the file that has it.
        start, duration = pl.col("ts").dt.epoch("us") / 1e6, pl.col("duration")
        times = flows.select((start + duration * (duration > 60)).sort()).to_series()
        pause = max(self.pause, times.diff().fill_null(0).sort()[-1])
        silence = times[0] - (self.latest or times[0])
        if not self.at_seam:
            pause = max(pause, silence)
        elif self.flows >= 10 and silence > max(60, 4 * pause) and not self.losses:
            self.losses.append("a rotation was deleted or moved away, or the sensor was stopped")
        gap = self._gap(times[0])
        self.pause = pause / 2 if self.at_seam else pause
        self.latest, self.at_seam = max(self.latest or 0, times[-1]), False
        self.flows += len(flows)
        return gap

    def open_gap(self) -> str | None:
        """Describe a loss that no flow has followed, so that it is never left untold."""
        return self._gap(None)

    def _gap(self, until: float | None) -> str | None:
        if not self.losses:
            return None
        causes, self.losses = "; ".join(dict.fromkeys(self.losses)), []
        if self.latest is None:
            span = "from the start of the log" + (f" to {_clock(until)}" if until else "")
        elif until is None:
            span = f"after {_clock(self.latest)}"
        else:
            first, last = sorted((self.latest, until))
            span = f"between {_clock(first)} and {_clock(last)}"
        return f"flows {span} may be missing: {causes}."


def _clock(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"


def _require_followable(path: Path) -> None:
    if not path.parent.is_dir():
        raise SiftwatchError(f"{path}: there is no folder {path.parent}.")
    if path.is_dir() or is_compressed(path.name):
        raise SiftwatchError(
            f"{path}: `watch` follows one uncompressed log, such as conn.log or eve.json. "
            "`siftwatch detect` reads folders and archives."
        )


def _upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """A state of format 1, which knew one file at a time, in today's form."""
    if "place" not in state:
        return state
    place, decoding = state["place"], state["decoding"]
    read = {"offset": place["offset"], "head": place["head"].lstrip("\0"), "tail": place["tail"]}
    files = {
        "places": [read | {"lane": "0"}] if place["offset"] else [],
        "since": place["since"],
        "finished": dict.fromkeys(place["finished"], place["since"]),
    }
    held = {"held": decoding["feed"]["held"] + decoding["held"], "overlong": decoding["overlong"]}
    return {"files": files, "feeds": {"0": decoding["feed"] | held}}
