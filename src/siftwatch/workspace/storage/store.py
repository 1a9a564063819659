"""The flows themselves: Parquet files, listed in the database, in the order they were added.

Polars reads most damaged Parquet without complaint, as other values. So each file has its CRC-32
in its name, and each frame in the database has it in front.
"""

import io
import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from siftwatch.errors import SiftwatchError
from siftwatch.files import replacing, sweep
from siftwatch.flows import is_flows
from siftwatch.workspace.storage.database import Damaged, Database, iso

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
        self.folder = database.folder / "flows"

    def parts(self) -> list[Part]:
        return [Part(*row) for row in self._db.rows("SELECT * FROM parts ORDER BY first_row")]

    def scan(self, parts: Sequence[Part] | None = None) -> pl.LazyFrame:
        """Sensors differ in their extra columns; a flow has null in those that its own lacks."""
        parts = self.parts() if parts is None else parts
        scans = [pl.scan_parquet(self._checked(part), glob=False) for part in parts]
        if not scans:
            raise SiftwatchError(f"{self.folder.parent}: no flows yet. Run `siftwatch add LOGS`.")
        return pl.concat(scans, how="diagonal_relaxed")

    def read(self, part: Part, columns: Sequence[str] | None = None) -> pl.DataFrame:
        return self.scan([part]).select(columns or pl.all()).collect()

    def fetch(self, rows: Sequence[int]) -> pl.DataFrame:
        """The flows with these row numbers, in stored order."""
        wanted, found = np.unique(np.asarray(rows, np.int64)), []
        for part in self.parts():
            if len(here := wanted[(wanted >= part.first_row) & (wanted <= part.last_row)]):
                among = pl.col(ROW).is_between(here[0], here[-1]) & pl.col(ROW).is_in(here)
                found.append(self.scan([part]).filter(among).collect())
        return (
            pl.concat(found, how="diagonal_relaxed") if found else pl.DataFrame({ROW: wanted[:0]})
        )

    def write(self, flows: pl.DataFrame) -> Part:
        """Put flows on disk. They join the workspace when `register` is committed."""
        self.folder.mkdir(mode=0o700, exist_ok=True)
        first, last = flows[ROW][0], flows[ROW][-1]
        content = _to_parquet(flows)
        name = f"{first:012}-{_checksum(content)}.parquet"
        with replacing(self.folder / name) as file:
            file.write(content)
        return Part(name, first, last, flows.height, *time_span(flows))

    def register(self, parts: Sequence[Part]) -> None:
        with self._db.writing() as connection:
            connection.executemany("INSERT INTO parts VALUES (?,?,?,?,?,?)", parts)

    def sweep(self) -> None:
        """Delete the files that are not listed. Call it only while holding the lock on adding."""
        listed = {part.file for part in self.parts()}
        sweep(self.folder, r"[0-9]{12}-[0-9a-f]{8}\.parquet", listed)

    def _checked(self, part: Part) -> Path:
        path = self.folder / part.file
        with suppress(FileNotFoundError):
            if path.stem.endswith(_file_checksum(path.absolute(), path.stat().st_ctime_ns)):
                return path.absolute()
        if part not in self.parts():
            raise SiftwatchError(f"{self._db.folder}: old flows were pruned meanwhile. Try again.")
        raise Damaged.of(self._db.folder, path, "this file of flows is missing or damaged")


def identity_of(schema: pl.Schema) -> list[str]:
    """A sensor's flow is its uid and its start: sensors reuse uids from one capture to another."""
    return ["uid", "ts"] if is_flows(schema) else ["uid"]


def time_span(flows: pl.DataFrame) -> tuple[str | None, str | None]:
    if not is_flows(flows):
        return None, None
    first, last = flows.select(first=pl.col("ts").min(), last=pl.col("ts").max()).row(0)
    return iso(first), iso(last)


def to_blob(frame: pl.DataFrame) -> bytes:
    content = _to_parquet(frame)
    return _checksum(content).encode() + content


def from_blob(blob: bytes | None) -> pl.DataFrame | None:
    """None if it is missing or damaged."""
    if not isinstance(blob, bytes) or blob[:8] != _checksum(content := blob[8:]).encode():
        return None
    return pl.read_parquet(content)


def _to_parquet(frame: pl.DataFrame) -> bytes:
    content = io.BytesIO()
    frame.write_parquet(content, compression="lz4", row_group_size=1 << 16)
    return content.getvalue()


def _checksum(content: bytes) -> str:
    return f"{zlib.crc32(content):08x}"


@lru_cache(1 << 14)
def _file_checksum(path: Path, _changed: int) -> str:
    return _checksum(path.read_bytes())
