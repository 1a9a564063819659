"""A second copy of each action and its answers, for when the database is damaged or behind.

A line is written before its action is committed. If the commit then fails, a later line bears the
same number, and so supersedes it.
"""

import json
import mmap
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from siftwatch.files import JOURNAL, appending

Row = Sequence[Any]


def append(folder: Path, action: Row, answers: Sequence[Row]) -> None:
    with appending(folder / JOURNAL) as file:
        file.write(json.dumps([action, answers], separators=(",", ":")).encode() + b"\n")


def last_number(folder: Path) -> int:
    """Of the last action that was begun, or 0. One line can hold a million answers."""
    with (
        suppress(FileNotFoundError, ValueError),  # an empty file cannot be mapped
        (folder / JOURNAL).open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as lines,
    ):
        start = lines.rfind(b"\n", 0, len(lines) - 1) + 1
        if number := re.match(rb"\[\[([0-9]+),", lines[start : start + 30]):
            return int(number[1])
    return 0


def entries(folder: Path) -> Iterator[tuple[Row, Sequence[Row]]]:
    with (folder / JOURNAL).open("rb") as file:
        for line in file:
            with suppress(ValueError):  # a line that a crash cut short
                action, answers = json.loads(line)
                yield action, answers
