"""Where the flows came from: each `add` and each watched log. No heavy imports."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from siftwatch.errors import SiftwatchError
from siftwatch.workspace.store.answers import AnswerLog
from siftwatch.workspace.store.database import Database, iso, now

DEFAULT_SENSOR = "default"
HEARTBEAT = timedelta(seconds=30)
_LONGEST_NAME = 100
_MOST_GAPS = 20


@dataclass(frozen=True)
class Source:
    id: int
    sensor: str
    watched: bool  # a live log, of which only a sample is stored
    paths: list[str]
    first: str | None
    last: str | None
    flows: int  # that are stored, those that another source also has included


class Added(NamedTuple):
    """An `add`, as learning needs to know it."""

    id: int
    action: int
    model: int | None
    suspects: bytes | None


class File(NamedTuple):
    """A row of the table `files`, which `schema.sql` describes."""

    id: int | None
    source: int
    path: str | None
    size: int | None
    head: str | None
    ends: str | None
    rows: bytes


@dataclass(frozen=True)
class WatchReport:
    log: str
    at: str
    state: str  # "running", "stopped", or "lost" if it fell quiet without stopping
    flows: int  # since it was last started
    warnings: list[str]  # stretches of the log that it missed stay here for good


class Sources:
    def __init__(self, database: Database) -> None:
        self._db = database

    def all(self) -> list[Source]:
        with self._db.reading():
            paths: dict[int, list[str]] = {}
            for source, path in self._db.rows("SELECT source, path FROM files ORDER BY id"):
                paths.setdefault(source, []).extend(filter(None, [path]))
            rows = self._db.rows(
                "SELECT id, sensor, watched, first_ts, last_ts, flows FROM sources ORDER BY id"
            )
        return [
            Source(n, name, bool(live), paths.get(n, []), *rest) for n, name, live, *rest in rows
        ]

    def get(self, number: int) -> Source:
        for source in self.all():
            if source.id == number:
                return source
        raise SiftwatchError(
            f"There is no source {number} in {self._db.folder}. `siftwatch sources` lists them."
        )

    def added(self) -> list[Added]:
        """In the order of adding."""
        rows = self._db.rows(
            "SELECT id, action, model, suspects FROM sources WHERE NOT watched ORDER BY action, id"
        )
        return [Added(*row) for row in rows]

    def baseline(self, before: float = float("inf")) -> list[Added]:
        """Those that a detector learns from: the first, and any added before the latest answer.

        So an add never changes the detector. `before` asks how this stood before an action.
        """
        answered, added = AnswerLog(self._db).last_lesson(before), self.added()
        return added[:1] + [source for source in added[1:] if source.action < answered]

    def stored(self) -> tuple[int, str | None, str | None]:
        """The number of added flows, and their first and last start."""
        flows, *span = self._db.rows(
            "SELECT coalesce(sum(flows), 0), min(first) FILTER (WHERE days != '[]'), "
            "max(last) FILTER (WHERE days != '[]') FROM parts WHERE source IS NULL"
        )[0]
        return flows, iso_of(span[0]), iso_of(span[1])

    def last_renewal(self) -> int:
        """The last action before new traffic came in."""
        return self._db.value("SELECT max(renewed) FROM sources") or 0

    def create(
        self,
        sensor: str,
        action: int,
        renewed: int | None,
        model: int | None,
        watched: bool = False,
    ) -> int:
        return self._db.insert(
            "sources", sensor, watched, action, renewed, 0, None, None, model, None
        )

    def watching(self, log: str, sensor: str) -> int:
        """The source that stands for a watched log. It is made if need be."""
        with self._db.writing():
            number = self._db.value(
                "SELECT source FROM files JOIN sources s ON s.id = source "
                "WHERE watched AND path = ?",
                log,
            )
            if not number:
                number = self.create(sensor, self._db.last_action, None, None, watched=True)
                self.add_files([File(None, number, log, None, None, None, b"")])
            self._db.rows(
                "UPDATE sources SET sensor = ?1 WHERE id = ?2 AND sensor != ?1", sensor, number
            )
        return number

    def describe(self, number: int, flows: int, first: int | None, last: int | None) -> None:
        """Set its count and widen its span. A watch that reaches a new day brings new traffic."""
        self._db.rows(
            "UPDATE sources SET flows = ?2, first_ts = min(coalesce(first_ts, ?3), coalesce(?3, "
            "first_ts)), last_ts = max(coalesce(last_ts, ?4), coalesce(?4, last_ts)), renewed = "
            "iif(watched AND substr(?4, 1, 10) > coalesce(last_ts, ''), ?5, renewed) WHERE id = ?1",
            *(number, flows, iso_of(first), iso_of(last), self._db.last_action),
        )

    def delete(self, number: int) -> None:
        with self._db.writing() as connection:
            connection.execute("DELETE FROM sources WHERE id = ?", (number,))
            connection.execute("DELETE FROM activity WHERE source = ?", (number,))

    def mark(self, number: int, suspects: bytes) -> None:
        self._db.rows("UPDATE sources SET suspects = ? WHERE id = ?", suspects, number)

    def unmark_after(self, action: int) -> None:
        """Have later sources judged again: the detector that did it knew flows that are gone."""
        self._db.rows("UPDATE sources SET suspects = NULL, model = NULL WHERE action > ?", action)

    def files(self, source: int | None = None) -> list[File]:
        """Those of one added source, or of all."""
        rows = self._db.rows(
            "SELECT f.* FROM files f JOIN sources s ON s.id = source "
            f"WHERE NOT watched AND {'?1 IS NULL' if source is None else 'source = ?1'}",
            source,
        )
        return [File(*row) for row in rows]

    def files_like(self, path: str | None, head: str | None) -> list[tuple[File, str]]:
        """Those that have this path or this beginning, each with its sensor."""
        rows = self._db.rows(
            "SELECT f.*, sensor FROM files f JOIN sources s ON s.id = source "
            "WHERE (path = ? OR head = ?) AND size IS NOT NULL",
            *(path, head),
        )
        return [(File(*row[:-1]), row[-1]) for row in rows]

    def add_files(self, files: Iterable[File]) -> None:
        with self._db.writing() as connection:
            connection.executemany("INSERT INTO files VALUES (?,?,?,?,?,?,?)", files)

    def update_file(self, file: File, rows: bytes) -> None:
        """Give it other rows. One that is left with none is deleted."""
        self._db.rows("UPDATE files SET rows = ? WHERE id = ?", rows, file.id)
        self._db.rows("DELETE FROM files WHERE id = ? AND NOT length(rows)", file.id)

    def report(
        self, source: int, running: bool, flows: int, warnings: list[str], gaps: list[str]
    ) -> None:
        """The latest word from a watch. Its gaps join those of its earlier runs."""
        with self._db.writing():
            known = self._db.value("SELECT gaps FROM watches WHERE source = ?", source) or "[]"
            gaps = list(dict.fromkeys(json.loads(known) + gaps))[-_MOST_GAPS:]
            self._db.rows(
                "REPLACE INTO watches VALUES (?,?,?,?,?,?)",
                *(source, now(), running, flows, json.dumps(warnings), json.dumps(gaps)),
            )

    def watches(self) -> list[WatchReport]:
        """All but those that were stopped over a week ago and had missed nothing."""
        moment = datetime.now(UTC)
        rows = self._db.rows(
            "SELECT path, at, CASE WHEN NOT running THEN 'stopped' WHEN at < ? THEN 'lost' "
            "ELSE 'running' END, flows, warnings, gaps FROM watches JOIN files USING (source) "
            "WHERE running OR gaps != '[]' OR at > ? ORDER BY path",
            *(iso(moment - 10 * HEARTBEAT), iso(moment - timedelta(7))),
        )
        return [
            WatchReport(log, at, state, flows, json.loads(warnings) + json.loads(gaps))
            for log, at, state, flows, warnings, gaps in rows
        ]


def sensor_name(given: str | None) -> str:
    name = (given or "").strip() or DEFAULT_SENSOR
    if len(name) > _LONGEST_NAME or not name.isprintable():
        raise SiftwatchError(f"A sensor's name is up to {_LONGEST_NAME} printable characters.")
    return name


def iso_of(microseconds: int | None) -> str | None:
    if microseconds is None:
        return None
    return iso(datetime.fromtimestamp(0, UTC) + timedelta(microseconds=microseconds))
