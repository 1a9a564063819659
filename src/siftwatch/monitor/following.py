"""The bytes of a growing log, or of a pipe, each once and in order."""

import gzip
import hashlib
import logging
import os
import select
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, NamedTuple

from siftwatch.errors import SiftwatchError
from siftwatch.monitor.rotations import (
    MARK,
    UNREADABLE,
    head_of,
    is_at,
    is_rotation,
    neighbours,
    open_log,
)

PIECE = 16 << 20
POLL = 0.2  # seconds
_REMEMBERED = 200

log = logging.getLogger(__name__)


class Piece(NamedTuple):
    data: bytes
    first: bool = False  # of its file
    last: bool = False  # nothing will ever follow


@dataclass
class Place:
    """How far a log has been read. Files are known by content: names and inodes get reused."""

    offset: int = 0
    head: str = ""  # the file's first bytes, and the last before `offset`, as Latin-1
    tail: str = ""
    since: int | None = None  # rotations written before this, in nanoseconds, are done with
    finished: list[str] = field(default_factory=list)  # and so are those with these heads


class FollowedFile:
    """Follows a log through rotations, also those that happened while nothing was following."""

    def __init__(self, path: Path, place: Place) -> None:
        if not path.parent.is_dir():
            raise SiftwatchError(f"{path}: there is no folder {path.parent}.")
        if path.is_dir() or path.suffix in (".gz", ".bz2", ".xz", ".zst"):
            raise SiftwatchError(
                f"{path}: `watch` follows one uncompressed log, such as conn.log or eve.json. "
                "`siftwatch detect` reads folders and archives."
            )
        self.path, self.place = path, place
        self._file: BinaryIO | None = None
        if place.since is None:  # a log never seen before: its past rotations are not wanted
            place.since = time.time_ns() - 10**9
            place.finished = [_digest(head_of(old)) for old in self._rotations()]

    def read(self) -> Piece:
        """What has been written since the last call. It does not wait."""
        data = self._read_on(self._file)
        if data is None or self._is_misplaced():
            data = self._find_place()
        # A sensor writes to the renamed file until it reopens, so a successor must have begun.
        while not data and self._file and not self._is_live() and (later := self._successor()):
            if not (data := self._read_on(self._file)):
                self._leave_file()
                data = self._take_up(later)
        if not data:
            return Piece(b"")
        place, first = self.place, not self.place.offset
        place.offset += len(data)
        place.head = (place.head + data[:MARK].decode("latin-1"))[:MARK]
        place.tail = (place.tail + data[-MARK:].decode("latin-1"))[-MARK:]
        return Piece(data, first)

    def wait(self) -> None:
        time.sleep(POLL)

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None

    def _read_on(self, file: BinaryIO | None) -> bytes | None:
        """The next bytes, or None if the file does not hold what was read last."""
        if file is None:
            return None
        place, tail = self.place, self.place.tail.encode("latin-1")
        written = os.fstat(file.fileno()).st_mtime_ns
        if isinstance(file, gzip.GzipFile) and file.tell() == place.offset:
            tail = b""  # an archive does not change, and going back in it means starting again
        try:
            file.seek(place.offset - len(tail))
            data = file.read(len(tail) + PIECE)
        except UNREADABLE as error:
            if not isinstance(file, gzip.GzipFile):
                raise
            log.warning("%s: cannot read it to the end: %s.", file.name, error)
            return None
        if not data.startswith(tail):
            return None
        if place.offset >= MARK:
            place.since = min(written, time.time_ns())
        return data[len(tail) :]

    def _find_place(self) -> bytes | None:
        """Open the file that holds what was read last or, if that has gone, the next one."""
        place, paths = self.place, [*self._rotations(), self.path]
        if place.offset >= MARK:  # enough to know it by, under any name
            head, nearby = place.head.encode("latin-1"), neighbours(self.path, place.since or 0)
            paths = [path for path in [self.path, *nearby] if head_of(path) == head]
        for path in paths:
            if (data := self._take_up(path)) is not None:
                return data
        if not place.offset:
            return None
        log.info("%s was truncated or replaced, and no copy is in sight. Reading on.", self.path)
        self._leave_file()
        return self._find_place()

    def _take_up(self, path: Path) -> bytes | None:
        self.close()
        try:
            self._file = open_log(path)
        except FileNotFoundError:
            return None
        if (data := self._read_on(self._file)) is None:
            self.close()
        return data

    def _leave_file(self) -> None:
        place = self.place
        place.finished = [*place.finished, _digest(place.head.encode("latin-1"))][-_REMEMBERED:]
        place.offset, place.head, place.tail = 0, "", ""

    def _is_misplaced(self) -> bool:
        """Whether the open file, though it holds what was read last, is the wrong one."""
        if self.place.offset < MARK:
            # While only a header has been read, a truncation leaves no trace but its copy.
            return self._is_live() and bool(self._rotations())
        # A tool such as rsync puts a longer copy in the log's place.
        return not self._is_live() and head_of(self.path) == self.place.head.encode("latin-1")

    def _is_live(self) -> bool:
        return self._file is not None and is_at(self._file, self.path)

    def _successor(self) -> Path | None:
        # Looked at first: if it has content, all that went before has been rotated by now.
        begun, own = head_of(self.path), self.place.head.encode("latin-1")
        later = [path for path in self._rotations() if head_of(path) != own]
        return later[0] if later else self.path if begun else None

    def _rotations(self) -> list[Path]:
        """Those that have not been read to the end, oldest first."""
        nearby = neighbours(self.path, self.place.since or 0)
        heads = {path: head_of(path) for path in nearby if is_rotation(path, self.path)}
        # A copy is no rotation until the log itself has let that content go.
        live = head_of(self.path)
        return [
            path
            for path, head in heads.items()
            if not live.startswith(head) and _digest(head) not in self.place.finished
        ]


class FollowedPipe:
    """Standard input, or a named pipe. It has no place to come back to."""

    def __init__(self, path: Path) -> None:
        self.path = path
        piped = str(path) == "-"
        self._handle = os.dup(sys.stdin.fileno()) if piped else os.open(path, os.O_NONBLOCK)

    def read(self) -> Piece:
        """What arrives within a moment."""
        data, until = bytearray(), time.monotonic() + POLL
        while len(data) < PIECE and (left := until - time.monotonic()) > 0:
            if select.select([self._handle], [], [], left)[0]:
                if not (more := os.read(self._handle, 1 << 20)):
                    return Piece(bytes(data), last=True)
                data += more
        return Piece(bytes(data))

    def wait(self) -> None:
        """`read` has waited already."""

    def close(self) -> None:
        os.close(self._handle)


def is_pipe(path: Path) -> bool:
    return str(path) == "-" or path.is_fifo() or path.is_char_device()


def _digest(head: bytes) -> str:
    return hashlib.sha256(head).hexdigest()[:16]
