"""Where a log's content goes when it is rotated, and how it is recognised there."""

import gzip
import os
import re
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, cast

MARK = 4096  # this many bytes tell one file from another: more than any sensor's header
_DAY = 86_400 * 10**9
UNREADABLE = (OSError, EOFError, zlib.error)


def neighbours(log: Path, since: int) -> list[Path]:
    """The files written since then (in nanoseconds) beside the log or in Zeek's archive of it."""
    archive = log.absolute().parent.parent
    days = sorted(archive.glob("[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]"))
    found: list[Path] = []
    for folder in [log.parent, *_written_since(days, since - _DAY)]:
        with suppress(OSError):
            found += [
                path
                for path in folder.iterdir()
                if path != log and (folder == log.parent or is_rotation(path, log))
            ]
    return [path for path in _written_since(found, since) if path.is_file()]


def is_rotation(path: Path, log: Path) -> bool:
    """As `conn.log.1`, `conn.log-20240419.gz` and `conn.00:00:00-01:00:00.log.gz` are named."""
    stem, suffix = re.escape(log.stem), re.escape(log.suffix)
    mark = r"[._-]([0-9][0-9._:+TZ-]*|old)"
    return bool(re.fullmatch(f"{stem}({suffix}{mark}|{mark}{suffix})(\\.gz)?", path.name))


def open_log(path: Path) -> BinaryIO:
    return cast(BinaryIO, gzip.open(path) if path.suffix == ".gz" else path.open("rb", 0))


def head_of(path: Path) -> bytes:
    """A file's first bytes, or none if it has gone or is still being compressed."""
    with suppress(*UNREADABLE), open_log(path) as file:
        return file.read(MARK)
    return b""


def is_at(file: BinaryIO, path: Path) -> bool:
    """Whether the path still leads to this open file."""
    with suppress(OSError):
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    return False


def _written_since(paths: Iterable[Path], since: int) -> list[Path]:
    """Oldest first."""
    times = {}
    for path in paths:
        with suppress(OSError):
            if (status := path.stat()).st_mtime_ns >= since:
                times[path] = (status.st_mtime_ns, status.st_ctime_ns)
    return sorted(times, key=times.__getitem__)
