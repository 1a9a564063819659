"""The flows themselves: Parquet files, listed in the database, in the order they were added."""

import io
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import polars as pl

from siftwatch.errors import SiftwatchError
from siftwatch.files import replacing, sync_folder
from siftwatch.flows import is_flows
from siftwatch.workspace.database import Database, iso

ROW = "_row"


class Part(NamedTuple):
    file: str
    first_row: int
    last_row: int
    flows: int
    first_ts: str | None
    last_ts: str | None


class FlowStore:
    """Stored flows carry their context, and their place in the order of adding as `_row`."""

    def __init__(self, database: Database) -> None:
        self._db = database
        self.folder = database.path.parent / "flows"

    def parts(self) -> list[Part]:
        return [Part(*row) for row in self._db.rows("SELECT * FROM parts ORDER BY first_row")]

    def scan(self, parts: Sequence[Part] | None = None) -> pl.LazyFrame:
        """Sensors differ in their extra columns; a flow has null in those that its own lacks."""
        scans = []
        for part in self.parts() if parts is None else parts:
            with self._explained(part):
                scans.append(pl.scan_parquet(self.folder / part.file, glob=False))
                scans[-1].collect_schema()
        if not scans:
            raise SiftwatchError(f"{self.folder.parent}: no flows yet. Run `siftwatch add LOGS`.")
        return pl.concat(scans, how="diagonal_relaxed")

    def read(self, part: Part, columns: Sequence[str] | None = None) -> pl.DataFrame:
        with self._explained(part):
            return self.scan([part]).select(columns or pl.all()).collect()

    def fetch(self, rows: Sequence[int]) -> pl.DataFrame:
        """The flows with these row numbers, in stored order."""
        wanted, found = np.unique(np.asarray(rows, np.int64)), []
        for part in self.parts():
            if len(here := wanted[(wanted >= part.first_row) & (wanted <= part.last_row)]):
                among = pl.col(ROW).is_between(here[0], here[-1]) & pl.col(ROW).is_in(here)
                with self._explained(part):
                    found.append(self.scan([part]).filter(among).collect())
        return (
            pl.concat(found, how="diagonal_relaxed") if found else pl.DataFrame({ROW: wanted[:0]})
        )

    def write(self, flows: pl.DataFrame) -> Part:
        """Put flows on disk. They join the workspace when `register` is committed."""
        self.folder.mkdir(mode=0o700, exist_ok=True)
        first, last = flows[ROW][0], flows[ROW][-1]
        name = f"{first:012}-{uuid.uuid4().hex[:8]}.parquet"
        with replacing(self.folder / name) as file:
            file.write(to_parquet(flows))
        return Part(name, first, last, flows.height, *time_span(flows))

    def register(self, parts: Sequence[Part]) -> None:
        sync_folder(self.folder)
        with self._db.writing() as connection:
            connection.executemany("INSERT INTO parts VALUES (?,?,?,?,?,?)", parts)

    def sweep(self) -> None:
        """Delete the files that are not listed. Call it only while holding the lock on adding."""
        listed = {part.file for part in self.parts()}
        for file in self.folder.glob("*[0-9]-????????.parquet*"):
            if file.name not in listed:
                file.unlink()

    @contextmanager
    def _explained(self, part: Part) -> Iterator[None]:
        try:
            yield
        except (OSError, pl.exceptions.PolarsError) as error:
            raise SiftwatchError(
                f"{self.folder / part.file}: this file of flows is missing or damaged. Restore it, "
                "or `siftwatch labels export` your answers and import them into a new workspace."
            ) from error


def time_span(flows: pl.DataFrame) -> tuple[str | None, str | None]:
    if not is_flows(flows):
        return None, None
    first, last = flows.select(first=pl.col("ts").min(), last=pl.col("ts").max()).row(0)
    return iso(first), iso(last)


def to_parquet(frame: pl.DataFrame) -> bytes:
    content = io.BytesIO()
    frame.write_parquet(content, compression="lz4", row_group_size=1 << 16)
    return content.getvalue()


def load_frame(database: Database, name: str) -> pl.DataFrame | None:
    """A frame kept among the derived data, or None if it has to be made again."""
    content = database.derived(name)
    try:
        return None if content is None else pl.read_parquet(content)
    except pl.exceptions.PolarsError:
        return None
