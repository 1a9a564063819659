"""A second copy of each action and its answers, for when the database is damaged or behind.

An action's line is written before it is committed, and a line with its number alone after. If the
commit fails, a later action bears the same number, and so supersedes it.
"""

import json
import mmap
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from siftwatch.errors import SiftwatchError
from siftwatch.files import JOURNAL, appending

Row = Sequence[Any]


def append(folder: Path, action: Row, answers: Sequence[Row]) -> None:
    with appending(folder / JOURNAL) as file:
        file.write(json.dumps([action, answers], separators=(",", ":")).encode() + b"\n")


def confirm(folder: Path, number: int) -> None:
    # The action is stored, so a full disk must not make it look failed.
    with suppress(SiftwatchError), appending(folder / JOURNAL) as file:
        file.write(b"%d\n" % number)


def last_committed(folder: Path) -> int:
    """An action's number that the database must have reached. A line can hold a million answers."""
    with (
        suppress(FileNotFoundError, ValueError),  # no file, an empty one, or a torn line
        (folder / JOURNAL).open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as lines,
    ):
        start = lines.rfind(b"\n", 0, len(lines) - 1) + 1
        opening = lines[start : start + 30]
        if begun := re.match(rb"\[\[([0-9]+),", opening):
            return int(begun[1]) - 1
        return int(opening)
    return 0


def entries(folder: Path) -> Iterator[tuple[Row, Sequence[Row]]]:
    with (folder / JOURNAL).open("rb") as file:
        for line in file:
            with suppress(ValueError, TypeError):  # a line that a crash cut short, or a number
                action, answers = json.loads(line)
                yield action, answers
