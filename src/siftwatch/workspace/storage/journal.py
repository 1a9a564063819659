"""A second copy of each action and its answers, read only if the database is damaged.

A line is written before its action is committed. If the commit then fails, or the database is
restored from a backup, a later line bears the same number, and so supersedes the earlier ones.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from siftwatch.files import JOURNAL, appending

Row = Sequence[Any]


def append(folder: Path, action: Row, answers: Sequence[Row]) -> None:
    with appending(folder / JOURNAL) as file:
        file.write(json.dumps([action, answers], separators=(",", ":")).encode() + b"\n")


def entries(folder: Path) -> Iterator[tuple[Row, Sequence[Row]]]:
    with (folder / JOURNAL).open("rb") as file:
        for line in file:
            with suppress(ValueError):  # a line that a crash cut short
                action, answers = json.loads(line)
                yield action, answers
