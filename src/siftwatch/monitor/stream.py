"""A followed log as readings: flows with their context, and the state that follows them."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from siftwatch.features.context import Context
from siftwatch.flows import LiveLog as FollowedLog
from siftwatch.flows import ReadOptions, ReadSummary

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
        self._source = FollowedLog(path, options, state)
        self._context = Context(trail)
        self._reader = ThreadPoolExecutor(1)

    def opening(self) -> Reading:
        """How things stand before anything is read."""
        return self._annotated(pl.DataFrame(), 0, False, False)

    def readings(self, stopped: Callable[[], bool], once: bool) -> Iterator[Reading]:
        """Several a second, empty ones too. With `once`, a file's present end is its end."""
        ahead, ending = None, False
        while not ending:
            # Asked first, so that what was written before a signal still gets a reading.
            ending = stopped()
            reading = ahead.result() if ahead else self._read()
            if once and not self._source.piped and not reading.size:
                self._source.refuse_strangers()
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
        return self._annotated(*self._source.read())

    def _annotated(self, flows: pl.DataFrame, size: int, rotated: bool, last: bool) -> Reading:
        flows = self._context.annotate(flows)
        context = copy(self._context)  # later flows leave this copy's trail as it is
        state = self._source.state
        return Reading(
            flows,
            size,
            rotated,
            last,
            state,
            lambda: context.trail,
            self._source.summary,
        )
