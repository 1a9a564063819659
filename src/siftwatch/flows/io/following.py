"""The bytes of a growing log and its rotations, or of a pipe, each once and in order.

Names and inodes get reused, so a file is known by its first bytes. That way the reading of one
log goes on in whichever file holds it now: renamed, copied, moved or compressed.
"""

import hashlib
import math
import os
import re
import select
import sys
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from siftwatch.errors import SiftwatchError
from siftwatch.flows.io.files import InputFile
from siftwatch.flows.io.rotations import Rotations, SensorFolder, is_compressed
from siftwatch.flows.io.streams import open_stream, reporting

PIECE = 16 << 20
POLL = 0.2  # seconds
_MARK = 4096  # This many bytes tell one file from another: more than any sensor's header.
_STEP = 1 << 18  # An archive is read by these, so that damage costs little of what precedes it.
_DAY = 86_400 * 10**9
_REMEMBERED = 1000
_RECORD_TIME = r'(?m)^(?:[^\t\n#]*\t)??(\d{10}\.\d+)\t|"(?:ts|timestamp)": ?"?([\w:.+-]+)[",]'


class Piece(NamedTuple):
    data: bytes
    lane: str = "0"  # Files that follow one another share a lane; those read side by side do not.
    first: bool = False  # of its file
    last: bool = False  # Nothing will ever follow.


@dataclass(eq=False)
class Place:
    """How far one log's content has been read."""

    offset: int = 0
    head: str = ""  # Its first bytes, and the last before `offset`, as Latin-1.
    tail: str = ""
    lane: str | None = None  # None once no file in sight holds it.
    # A log's text may hold secrets, so only digests of `head` and `tail` are saved. Until a file
    # shows the text again, zeros stand for it.
    digests: dict[str, str] = field(default_factory=dict)

    @classmethod
    def restored(cls, saved: dict[str, Any]) -> "Place":
        return cls(**saved | {end: "\0" * saved[end] for end in saved.get("digests", ())})

    def saved(self, back: int) -> dict[str, Any]:
        """JSON for the place that lies so many bytes back."""
        offset = self.offset - back
        ends = {"head": self.head[:offset], "tail": self.tail[: max(len(self.tail) - back, 0)]}
        digests = {end: _digest(text) for end, text in ends.items()} | self.digests
        lengths = {end: len(text) for end, text in ends.items()}
        return {"offset": offset, "lane": self.lane, "digests": digests, **lengths}

    def recall(self, end: str, text: str) -> None:
        """Take back the `head` or the `tail`, if this text begins with it."""
        if end in self.digests and self.digests[end] == _digest(
            known := text[: len(getattr(self, end))]
        ):
            setattr(self, end, known)
            del self.digests[end]


class _Moved(Exception):
    """A file was renamed or deleted after it was listed, so the listing is out of date."""


class Follower:
    """Follows a log through rotations, also those that happened while nothing was following.

    `losses` gains the cause whenever some of the log is found to be beyond reach.
    """

    def __init__(self, rotations: Rotations | SensorFolder, state: dict[str, Any] | None) -> None:
        self._rotations = rotations
        self._files: dict[tuple[int, int], _File] = {}  # By device and inode.
        self.losses: list[str] = []
        state = state or self._first_state()
        self._places = list(map(Place.restored, state.get("places", [])))
        # Rotations written before this time are done with, as are those with these digests.
        self._since: int = state["since"]
        self._finished: dict[str, int] = dict(state.get("finished", {}))
        self._searched = False

    def state(self, unused: dict[str, int]) -> tuple[dict[str, Any], list[str]]:
        """JSON to carry on from, and the lanes whose last `unused` bytes it will give again."""
        lanes = {place.lane: place.offset for place in self._places}
        back = {lane: count for lane, count in unused.items() if count <= lanes.get(lane, -1)}
        places = [place.saved(back.get(place.lane or "", 0)) for place in self._places]
        begun = [place for place in places if place["offset"]]
        return {"places": begun, "since": self._since, "finished": dict(self._finished)}, [*back]

    def read(self, until: float = math.inf) -> Piece:
        """The oldest of what has not been read. It does not wait.

        A file is left alone once it has been read beyond that time of the log's, in seconds, and
        the pieces are then smaller so that they end near it.
        """
        while True:
            with suppress(_Moved):
                return self._next(until)

    def _next(self, until: float) -> Piece:
        files, size = self._look(), PIECE if until == math.inf else PIECE // 8
        for file in files:
            if file.unread and until < math.inf and min(self._times(file), default=0) > until:
                continue
            if file.unread and (piece := self._read(file, size)):
                return piece
            self._finish(file, files)
        if not any(file.unread for file in files):
            self._forget(files)
        return Piece(b"")

    def wait(self) -> None:
        time.sleep(POLL)

    def close(self) -> None:
        for file in self._files.values():
            file.close()

    def _first_state(self) -> dict[str, Any]:
        """For a log never seen before, whose past rotations are not wanted."""
        assert isinstance(self._rotations, Rotations)
        self._since = time.time_ns() - 10**9
        with suppress(OSError):
            self._since = min(self._since, self._rotations.log.stat().st_mtime_ns)
        files = self._scan()
        live = next((file.head for file in files if file.live), "")
        past = [file for file in files if file.damage or not live.startswith(file.head)]
        return {"places": [], "since": self._since, "finished": {f.digest: f.written for f in past}}

    def _look(self) -> list["_File"]:
        """The files in reading order, after giving up on content that none of them holds."""
        files = self._scan()
        places = [place for place in self._places if place.lane]
        if not self._searched or _unheld(places, [file for file in files if file.listed]):
            self._searched = True
            for path in self._rotations.search(self._is_being_read):
                self._see(path)
            files = self._scan()
        if _unheld(places, files):
            time.sleep(POLL)  # A listing made in the middle of a rotation can miss a file.
            files = self._scan()
        for place in _unheld(places, files):
            place.lane = None
            self.losses.append("the file being read was truncated, deleted or moved away")

        def turn(file: _File) -> tuple[float, ...]:
            if isinstance(self._rotations, SensorFolder):  # Copying a folder changes its times.
                return file.live, max(self._times(file), default=0) * file.unread, file.written
            begun = any(len(place.head) == _MARK and file.holds(place) for place in places)
            return file.live, not begun, file.written, file.status.st_ctime_ns

        return sorted(files, key=turn)

    def _times(self, file: "_File") -> list[float]:
        """Those of the records about where the reading of a file stands."""
        tails = (place.tail for place in self._places if file.holds(place))
        return _times_in(next(tails, "")) or _times_in(file.head)

    def _scan(self) -> list["_File"]:
        listed = {self._see(path) for path in self._rotations.paths(self._since)}
        for inode, file in list(self._files.items()):
            file.listed = file in listed
            if not file.refresh():
                self._files.pop(inode).close()
        files = list(self._files.values())
        last: dict[str, tuple[bool, int]] = {}
        threads = {file: self._rotations.thread(file.path) for file in files}
        for file in sorted(files, key=lambda file: (file.live, file.written)):
            last |= {threads[file]: (file.live, file.written)} if file.head else {}
        abandoned = max((written for _, written in last.values()), default=0) - _DAY // 2
        for file in files:
            # A sensor writes to the renamed file until it reopens the log.
            followed = (False, file.written) < last.get(threads[file], (False, 0))
            file.ended = not file.live and (file.compressed or followed or file.written < abandoned)
        return files

    def _see(self, path: Path) -> "_File | None":
        try:
            status = path.stat()
        except OSError:  # Perhaps rotated since it was listed.
            return None
        live, inode = self._rotations.is_live(path), (status.st_dev, status.st_ino)
        file = self._files.get(inode)
        if not live and status.st_ctime_ns < self._since and not file:
            return None
        if file is None or file.compressed != is_compressed(path.name):
            file = self._files[inode] = _File(path, status)
        if live or not (file.live and file.is_at(file.path)):  # It may have two names.
            file.path, file.live = path, live
        return file

    def _is_being_read(self, path: Path) -> bool:
        with suppress(OSError):
            if (status := path.stat()).st_ctime_ns >= self._since:
                file = _File(path, status)
                file.refresh()
                file.close()
                # Any sensor's log may begin with the same header, but not with the same record.
                held = (place for place in self._places if place.lane and file.holds(place))
                return any(re.search("(?m)^[^#]", place.head) for place in held)
        return False

    def _read(self, file: "_File", size: int) -> Piece | None:
        """The next piece of a file, if it has one that no other file has given."""
        data = b""
        for place in sorted(self._held_by(file), key=lambda place: -place.offset):
            if (more := file.read_on(place, size)) is not None:
                data = more
                break
        else:
            if not self._is_new(file):
                file.unread = False
                return None
            place = Place(file.start)
            if data := file.read_on(place, size) or b"":
                self._places.append(place)
        if not data:
            file.unread = False
            return None
        first = place.lane is None
        taken = {each.lane for each in self._places}
        place.lane = place.lane or next(lane for lane in map(str, count()) if lane not in taken)
        # The file may have grown since its head was taken, so the head is extended from the data.
        head = max(place.head, file.head[: place.offset - file.start], key=len)
        place.offset += len(data)
        place.head = (head + data[:_MARK].decode("latin-1"))[:_MARK]
        place.tail = (place.tail + data[-_MARK:].decode("latin-1"))[-_MARK:]
        return Piece(data, place.lane, first)

    def _is_new(self, file: "_File") -> bool:
        short = len(file.head) < _MARK
        if not file.head or (short and any(p.head.startswith(file.head) for p in self._places)):
            return False  # Only a header so far, or a copy of the start of another.
        return self._is_wanted(file)

    def _is_wanted(self, file: "_File") -> bool:
        return file.live or (file.written >= self._since and file.digest not in self._finished)

    def _held_by(self, file: "_File") -> list[Place]:
        """The start of a header is too little to know a file by, unless that is wanted anyway."""
        held = list(filter(file.holds, self._places))
        known = [place for place in held if len(place.head) == _MARK or place.head == file.head]
        return held if self._is_wanted(file) else known

    def _finish(self, file: "_File", files: list["_File"]) -> None:
        """Be done with a file that will not grow, unless another holds its content and may."""
        if not file.ended or file.done:
            return
        places = self._held_by(file)
        copies = [f for f in files if f.head == file.head or any(map(f.holds, places))]
        if file.head and any(copy.unread or not copy.ended for copy in copies):
            return
        if file.damage and self._is_wanted(file) and all(c.damage for c in copies if c.head):
            if file.is_growing():
                return
            self.losses.append(file.damage)
        for place in places:
            place.lane = None
            if not file.damage:  # Otherwise a whole copy may yet turn up.
                self._places.remove(place)
        self._finished[file.digest], file.done = file.written, True
        file.close()

    def _forget(self, files: list["_File"]) -> None:
        """With nothing left to read, look no further back than a day before the last rotation."""
        newest = max((file.written for file in files if file.done), default=0)
        self._since = max(self._since, min(newest, time.time_ns()) - _DAY)
        old = [digest for digest, written in self._finished.items() if written < self._since]
        for digest in old[:-_REMEMBERED]:
            del self._finished[digest]
        for place in [place for place in self._places if not place.lane][:-8]:
            self._places.remove(place)
        self._files = {
            inode: file
            for inode, file in self._files.items()
            if not file.done or (file.listed and file.status.st_ctime_ns >= self._since)
        }


class _File:
    """A file on disk, plain or compressed. While open it can be read even if it is deleted."""

    def __init__(self, path: Path, status: os.stat_result) -> None:
        self.path, self.status, self.compressed = path, status, is_compressed(path.name)
        self.live = self.listed = self.ended = self.done = self.unread = False
        self.start, self.head, self.damage = 0, "", ""
        self._examined: tuple[int, int, int] | None = None
        self._differs: list[Place] = []  # Begun alike, but another content.
        self._stack = ExitStack()
        self._handle: int | None = None
        self._archive: Any = None
        self._position, self._ahead = 0, b""

    @property
    def written(self) -> int:
        return self.status.st_mtime_ns

    @property
    def digest(self) -> str:
        return _digest(self.head or f"{self.status.st_size} {self.written}")

    def holds(self, place: Place) -> bool:
        place.recall("head", self.head)
        return bool(self.head) and self.head.startswith(place.head) and place not in self._differs

    def is_at(self, path: Path) -> bool:
        with suppress(OSError):
            return os.path.samestat(self.status, path.stat())
        return False

    def is_growing(self) -> bool:
        """An archive that is still being written looks like one that was cut short."""
        time.sleep(POLL)
        return not self.refresh() or self.unread

    def refresh(self) -> bool:
        """Take note of any change. False if the file is beyond reach."""
        self.live &= self.listed
        try:
            status = self.path.stat() if self._handle is None else os.fstat(self._handle)
        except OSError:
            return False
        if not os.path.samestat(status, self.status):
            return False
        self.status = status
        if self._examined != (now := (status.st_size, status.st_mtime_ns, status.st_ctime_ns)):
            self._examined, self._differs = now, []
            self.unread, self.done, self.damage = True, False, ""
            if self.compressed:
                self.close()
            try:
                self._find_head()
            except _Moved:
                return False
            if not self.live and self.listed and status.st_nlink:
                self.close()
        return True

    def read_on(self, place: Place, size: int) -> bytes | None:
        """The bytes after a place, or None if this file does not hold those before it."""
        # Going back in an archive means starting again.
        back = 0 if self.compressed and self._position == place.offset else len(place.tail)
        data = self._read(place.offset - back, back + size)
        place.recall("tail", tail := data[:back].decode("latin-1"))
        if place.tail.startswith(tail) or (len(tail) < back and "tail" in place.digests):
            return data[back:]
        self._differs.append(place)
        return None

    def close(self) -> None:
        self._stack.close()
        self._handle, self._archive, self._position, self._ahead = None, None, 0, b""

    def _find_head(self) -> None:
        # A sensor that was not told of a truncation writes on after a hole of zeros.
        if self.start and self._read(self.start - 1, 1) != b"\0":
            self.start = 0
        while (head := self._read(self.start, _MARK)).startswith(b"\0"):
            rest = head + self._read(self.start + len(head), _STEP)
            self.start += len(rest) - len(rest.lstrip(b"\0"))
        self.head = head.decode("latin-1")

    def _read(self, offset: int, size: int) -> bytes:
        try:
            with reporting(str(self.path)):
                if self._handle is None:
                    self._handle = os.open(self.path, os.O_RDONLY)
                    self._stack.callback(os.close, self._handle)
                    if not os.path.samestat(os.fstat(self._handle), self.status):
                        raise FileNotFoundError
                if self.compressed:
                    return self._decompress(offset, size)
                return os.pread(self._handle, size, offset)
        except SiftwatchError as error:
            if not self.is_at(self.path):
                self.close()
                self._examined = None
                raise _Moved from None
            if self.live:
                raise
            self.damage = str(error).removesuffix(".")
            return b""

    def _decompress(self, offset: int, size: int) -> bytes:
        if self._archive is None or offset < self._position:
            file = InputFile(str(self.path), self.path, self.status.st_size)
            self._archive = self._stack.enter_context(open_stream(file))
            self._position, self._ahead = 0, self._archive.head
            if not self.is_at(self.path):
                raise FileNotFoundError
        if self._ahead and not self._archive.compressed:
            raise SiftwatchError(f"{self.path} is not gzip, zstd, bzip2, xz or zip.")
        data = bytearray()
        try:
            while len(data) < size and (more := self._ahead or self._archive.read(_STEP)):
                skipped = max(offset - self._position, 0)
                used = more[: skipped + size - len(data)]
                data += used[skipped:]
                self._position, self._ahead = self._position + len(used), more[len(used) :]
        except SiftwatchError as error:
            self.damage = str(error).removesuffix(".")
        return bytes(data)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode("latin-1")).hexdigest()[:16]


def _unheld(places: list[Place], files: list[_File]) -> list[Place]:
    return [place for place in places if not any(file.holds(place) for file in files)]


@lru_cache(maxsize=1024)
def _times_in(text: str) -> list[float]:
    """The times of Zeek's and Suricata's records, in seconds, without parsing the records."""
    times = []
    for zeek, written in re.findall(_RECORD_TIME, text):
        with suppress(ValueError):
            number = re.fullmatch(r"(\d{10})[\d.]*", zeek or written)
            times.append(
                float(number[1]) if number else datetime.fromisoformat(written).timestamp()
            )
    return times


class Pipe:
    """Standard input, or a named pipe. It has no place to come back to."""

    def __init__(self, path: Path) -> None:
        stdin = str(path) == "-"
        self._handle = os.dup(sys.stdin.fileno()) if stdin else os.open(path, os.O_NONBLOCK)
        self.losses: list[str] = []

    def state(self, unused: dict[str, int]) -> tuple[dict[str, Any], list[str]]:
        return {}, []

    def read(self, until: float = math.inf) -> Piece:
        """What arrives within a moment."""
        data, end = bytearray(), time.monotonic() + POLL
        while len(data) < PIECE and (left := end - time.monotonic()) > 0:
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
