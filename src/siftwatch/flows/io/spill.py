"""Frames put aside for later: the first in memory, and the rest in a temporary file."""

import os
import tempfile
import weakref
from collections.abc import Callable
from typing import IO

import polars as pl

from siftwatch.errors import SiftwatchError

Load = Callable[[], pl.DataFrame]

_PLAIN_BYTES = 2 << 30  # Beyond this the file is compressed, which takes twice the time.


class NoRoom(SiftwatchError):
    """The machine's fault, and not that of the file being read."""


class Spill:
    def __init__(self, memory_rows: float) -> None:
        self._room = memory_rows
        self._file: IO[bytes] | None = None

    def put(self, rows: pl.DataFrame) -> Load:
        """Keep the rows, and return the function that gives them back."""
        if len(rows) <= self._room:
            self._room -= len(rows)
            return lambda: rows
        try:
            if self._file is None:
                # It has no name, so that it vanishes even if the process is killed.
                self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            start = self._file.tell()
            rows.write_ipc(
                self._file, compression="lz4" if start > _PLAIN_BYTES else "uncompressed"
            )
            size = self._file.tell() - start
        except (OSError, pl.exceptions.ComputeError) as error:
            raise NoRoom(
                f"{tempfile.gettempdir()}: cannot write a temporary file here: {error}. "
                "Make room, or set TMPDIR to a larger disk."
            ) from None
        return lambda: self._read(start, size)

    def _read(self, start: int, size: int) -> pl.DataFrame:
        assert self._file
        return pl.read_ipc(os.pread(self._file.fileno(), size, start))
