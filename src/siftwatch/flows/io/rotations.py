"""The names that logs take when they are rotated, and the folders that they go to."""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

# The last few cannot be read, but a rotation that bears one must not go unnoticed.
_COMPRESSED = r"\.(?:gz|zst|bz2|xz|zip|lz4|lzo|lzma|lz|br|Z)"
# Zeek's opening and closing times, then perhaps a logger's name or zeek-archiver's metadata.
_ZEEK_TIMES = r"\d[\d_-]*[:_-]\d\d[:_-]\d\d[\d:_+-]*(?:[-_][A-Za-z][\w,=.-]*)?"
_MARK = rf"(?:[._-]_?(?:{_ZEEK_TIMES}|\d[\d._:+TZ-]*|old))"
_DAY = r"\d{4}-\d\d-\d\d"
_LOGGER = r"logger-\d+"
_USUAL_OLDDIR = r"(?i)log-queue|old.*|.*[._-]old|.*(archive|rotated).*"


def is_compressed(name: str) -> bool:
    return bool(re.search(f"{_COMPRESSED}$", name))


def is_rotation(name: str, log: Path) -> bool:
    """As `conn.log.1`, `conn.log-20240419.xz` and `conn.00:00:00-01:00:00.log.gz` are named."""
    stem, suffix = re.escape(log.stem), re.escape(log.suffix)
    marked = rf"{suffix}{_MARK}(?:\.log)?|{_MARK}{suffix}"
    return bool(re.fullmatch(f"{stem}(?:{marked})(?:{_COMPRESSED})?", name))


def is_numbered(name: str) -> bool:
    """Whether a count or a date follows the extension, as logrotate puts it."""
    return bool(re.search(r"\.[a-z]+[-.][1-9]", name))


def age(name: str) -> tuple[list[str], int]:
    """Sorts oldest first: dates and numbers ascend, but logrotate's `.2` comes before its `.1`."""
    stem = re.sub(f"{_COMPRESSED}$", "", name)
    rotated = re.fullmatch(r"(.*\.[a-z]+)\.([1-9]\d{0,2})", stem)
    stem, turns = (rotated[1], int(rotated[2])) if rotated else (stem, 0)
    stem = re.sub(r"(\.[a-z]+)([-.]\d.*)$", r"\2\1", stem)  # A dated eve.json is older.
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), stem).split("/"), -turns


class Rotations:
    """Where one log's content may be. `olddirs` are the folders that have proved to get it."""

    def __init__(self, log: Path, olddirs: list[str]) -> None:
        self.log, self.olddirs = log.absolute(), olddirs

    def paths(self, since: int) -> Iterator[Path]:
        """The log, and its rotations in the folders that were written to since then."""
        yield self.log
        home = self.log.parent
        usual = [path for path in subfolders(home.parent) if re.fullmatch(_USUAL_OLDDIR, path.name)]
        olddirs = [*subfolders(home), *usual, *map(Path, self.olddirs)]
        olddirs = [folder for folder in olddirs if self.log.name not in listing(folder)[0]]
        days = [day for root in (*zeek_archives(home), *olddirs) for day in days_in(root, since)]
        for folder in dict.fromkeys((home, *olddirs, *days)):
            yield from self._rotations_in(folder)

    def search(self, is_ours: Callable[[Path], bool]) -> Iterator[Path]:
        """Files under other names or in other folders, which only their content can identify.

        A folder beside the log's may be another sensor's, so it takes such a file to trust it.
        """
        home = self.log.parent
        yield from filter(is_ours, (home / name for name in listing(home)[0]))
        for folder in {*subfolders(home.parent), *subfolders(home.resolve().parent)}:
            if self.log.name not in listing(folder)[0] and str(folder) not in self.olddirs:
                rotations = list(self._rotations_in(folder))
                if any(map(is_ours, rotations)) and not re.fullmatch(_DAY, folder.name):
                    self.olddirs.append(str(folder))
                    yield from rotations

    def _rotations_in(self, folder: Path) -> Iterator[Path]:
        # A log in one logger's own folder leaves the other loggers' archives to other watches.
        own = re.findall(f"{_LOGGER}$", self.log.parent.name)
        for name in listing(folder)[0]:
            named = name.startswith(self.log.stem) and is_rotation(name, self.log)
            if named and (not own or re.findall(_LOGGER, name) in (own, [])):
                yield folder / name


def zeek_archives(folder: Path) -> list[Path]:
    """The folders in which Zeek keeps a folder a day, for live logs in this one."""
    archives = [folder.parent]  # zeekctl's logs/current
    for spool in folder.resolve().parents[:2]:
        if spool.name == "spool":  # zeekctl's spool/NODE, and spool/zeek/NODE under systemd
            archives.append(spool.with_name("logs") / folder.resolve().parent.relative_to(spool))
    return archives


def days_in(archive: Path, since: int) -> Iterator[Path]:
    """Its folders like 2024-04-19 that gained a file since then, or in the day before."""
    for day in subfolders(archive):
        with suppress(OSError):
            if re.fullmatch(_DAY, day.name) and day.stat().st_mtime_ns >= since - 86_400 * 10**9:
                yield day


def subfolders(folder: Path) -> list[Path]:
    return [folder / name for name in listing(folder)[1]]


def listing(folder: Path) -> tuple[list[str], list[str]]:
    """The names of a folder's files and of its folders; none if it cannot be read."""
    try:
        changed = folder.stat().st_ctime_ns
        # File times are coarse, so a recent one does not prove that nothing has changed since.
        settled = changed < time.time_ns() - 3 * 10**9
        return (_listing if settled else _listing.__wrapped__)(folder, changed)
    except OSError:
        return [], []


@lru_cache(maxsize=256)
def _listing(folder: Path, changed: int) -> tuple[list[str], list[str]]:
    entries = [entry for entry in os.scandir(folder) if not entry.name.startswith(".")]
    return [e.name for e in entries if e.is_file()], [e.name for e in entries if e.is_dir()]
