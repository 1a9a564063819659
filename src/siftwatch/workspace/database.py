"""The workspace's SQLite file: its format, its transactions and its settings."""

import json
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path
from typing import Any

from siftwatch.errors import SiftwatchError

FORMAT = 1
FILE = "workspace.sqlite"
_PATIENCE = 120  # seconds to wait for another writer


class Database:
    """Safe to share between threads and processes. A committed write is on disk."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE
        self._local = threading.local()

    def create(self, settings: dict[str, Any]) -> bool:
        """Set up a new file. False if it was set up already."""
        self.path.touch(mode=0o600)
        with self.writing() as connection:
            if self.value("PRAGMA user_version"):
                return False
            # Not `executescript`, which would commit before the settings are in.
            for statement in files(__package__).joinpath("schema.sql").read_text().split(";\n"):
                connection.execute(statement)
            connection.execute(f"PRAGMA user_version = {FORMAT}")
            self.store_settings(settings)
        return True

    def check_format(self) -> None:
        found = self.value("PRAGMA user_version") if self.path.is_file() else 0
        if not found:
            raise SiftwatchError(
                f"{self.path.parent}: no workspace here. Make one with `siftwatch add LOGS`, "
                "or name yours with -w."
            )
        if found > FORMAT:
            raise SiftwatchError(
                f"{self.path.parent}: this workspace has format {found}, and this siftwatch "
                f"reads up to {FORMAT}. Upgrade siftwatch to open it."
            )

    def rows(self, sql: str, *values: Any) -> list[sqlite3.Row]:
        with self._explained():
            return self._connection.execute(sql, values).fetchall()

    def column(self, sql: str, *values: Any) -> list[Any]:
        return [row[0] for row in self.rows(sql, *values)]

    def value(self, sql: str, *values: Any) -> Any:
        """The first column of the first row, or None."""
        return next(iter(self.column(sql, *values)), None)

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """All of the block's changes happen, or none. Nested blocks join the outermost."""
        with self._transaction("BEGIN IMMEDIATE") as connection:
            yield connection

    @contextmanager
    def reading(self) -> Iterator[None]:
        """The block sees one moment's state, whatever others write meanwhile."""
        with self._transaction("BEGIN"):
            yield

    def setting(self, name: str, default: Any = None) -> Any:
        text = self.value("SELECT value FROM settings WHERE name = ?", name)
        return default if text is None else json.loads(text)

    def store_settings(self, settings: dict[str, Any]) -> None:
        with self.writing() as connection:
            encoded = [(name, json.dumps(value)) for name, value in settings.items()]
            connection.executemany("REPLACE INTO settings VALUES (?, ?)", encoded)

    def derived(self, name: str) -> bytes | None:
        return self.value("SELECT content FROM derived WHERE name = ?", name)

    def store_derived(self, name: str, content: bytes) -> None:
        with self.writing() as connection:
            connection.execute("REPLACE INTO derived VALUES (?, ?)", (name, content))

    def close(self) -> None:
        """Close this thread's connection. It reopens on next use."""
        if connection := vars(self._local).pop("connection", None):
            connection.close()

    @property
    def _connection(self) -> sqlite3.Connection:
        if not hasattr(self._local, "connection"):
            connection = sqlite3.connect(
                f"{self.path.absolute().as_uri()}?mode=rw",
                _PATIENCE,
                isolation_level=None,
                uri=True,
            )
            connection.row_factory = sqlite3.Row
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA foreign_keys = ON")
            self._local.connection = connection
        return self._local.connection

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[sqlite3.Connection]:
        with self._explained():
            connection = self._connection
            if connection.in_transaction:
                yield connection
                return
            connection.execute(begin)
            with connection:
                yield connection

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise SiftwatchError(f"{self.path}: {error}. Nothing was changed.") from error
        except sqlite3.DatabaseError as error:
            raise SiftwatchError(
                f"{self.path}: {error}. Restore the file from a backup, or rescue its answers "
                "with the sqlite3 command `.recover`."
            ) from error


def iso(moment: datetime | None) -> str | None:
    """A time as it is stored: fixed width, so that text order is time order."""
    if moment is None:
        return None
    return moment.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def now() -> str:
    return str(iso(datetime.now(UTC)))
