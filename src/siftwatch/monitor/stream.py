"""A followed log as readings: flows with their context, and the state that follows them."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from siftwatch.features.context import Context
from siftwatch.flows import ReadOptions, ReadSummary
from siftwatch.monitor.decoding import Decoding
from siftwatch.monitor.following import FollowedFile, FollowedPipe, Piece, Place, is_pipe

_BACKLOG = 1 << 20  # after a piece this large, the next is read while it is being judged


class Reading(NamedTuple):
    flows: pl.DataFrame
    size: int  # in bytes
    rotated: bool
    last: bool
    state: dict[str, Any]
    trail: Callable[[], pl.DataFrame]  # the context's state, worked out only if it is saved
    summary: ReadSummary  # of all that this process has read


class LiveLog:
    def __init__(
        self,
        path: Path,
        name: str,
        options: ReadOptions,
        state: dict[str, Any],
        trail: pl.DataFrame | None,
    ) -> None:
        self._place, self._piped = Place(**state.get("place", {})), is_pipe(path)
        self._source = FollowedPipe(path) if self._piped else FollowedFile(path, self._place)
        self._decoding = Decoding(name, options, state.get("decoding"))
        self._context = Context(trail)
        self._reader = ThreadPoolExecutor(1)

    def opening(self) -> Reading:
        """How things stand before anything is read."""
        return self._decode(Piece(b""))

    def readings(self, stopped: Callable[[], bool], once: bool) -> Iterator[Reading]:
        """Several a second, empty ones too. With `once`, a file's present end is its end."""
        ahead, ending = None, False
        while not ending:
            # Asked first, so that what was written before a signal still gets a reading.
            ending = stopped()
            reading = ahead.result() if ahead else self._read()
            if once and not self._piped and not reading.size:
                self._decoding.refuse_strangers()
                ending = True
            ending |= reading.last
            behind = reading.size >= _BACKLOG and not ending
            ahead = self._reader.submit(self._read) if behind else None
            yield reading
            if reading.size < _BACKLOG and not (ending or once):
                self._source.wait()

    def close(self) -> None:
        self._reader.shutdown()
        self._source.close()

    def _read(self) -> Reading:
        return self._decode(self._source.read())

    def _decode(self, piece: Piece) -> Reading:
        flows = self._decoding.flows(piece)
        flows = self._context.annotate(flows)
        context = copy(self._context)  # later flows leave this copy's trail as it is
        state = {"place": asdict(self._place), "decoding": self._decoding.state}
        return Reading(
            flows,
            len(piece.data),
            piece.first,
            piece.last,
            state,
            lambda: context.trail,
            self._decoding.summary,
        )
