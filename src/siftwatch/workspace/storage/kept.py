"""The few flows that are kept from live traffic: tomorrow's questions, and those answered.

They are a biased selection, so they stay apart from the added logs, in one Parquet value in the
database, and have negative row numbers. No audit draws them, and none shapes a detector until it
has been answered: traffic must not become familiar by having been suspected.
"""

import io
from collections.abc import Sequence

import numpy as np
import polars as pl

from siftwatch.features.windows import COLUMNS
from siftwatch.flows import FLOW_SCHEMA
from siftwatch.workspace.storage.database import Damaged, Database
from siftwatch.workspace.storage.store import ROW, from_blob, to_blob

MOST_CANDIDATES = 5000
DAILY = 250  # of the uncertain, and as many of the unfamiliar
_PER_HOST = 10  # a day, so that one scan leaves room for the rest

SCHEMA = pl.Schema(
    {**FLOW_SCHEMA, "signatures": pl.String(), **dict.fromkeys(COLUMNS, pl.Float32())}
)
# Why a candidate is worth keeping: among its kind, the lowest rank first.
MERITS = pl.Schema({"_unfamiliar": pl.Boolean, "_rank": pl.Float32})
_IDENTITY = ["uid", "ts"]
_STORED = pl.Schema({**SCHEMA, **MERITS, ROW: pl.Int64()})


class KeptFlows:
    def __init__(self, database: Database) -> None:
        self._db = database

    @property
    def edition(self) -> int:
        """Changes whenever the flows do."""
        return self._db.value("SELECT edition FROM kept") or 0

    def read(self) -> pl.DataFrame:
        return self._load().drop(*MERITS)

    def admit(self, flows: pl.DataFrame) -> pl.DataFrame:
        """Keep flows that are answered in the same transaction. Returns them with their rows."""
        with self._db.writing():
            kept = self._with(flows)
            self._save(kept)
        return kept.join(flows, on=_IDENTITY, how="semi").drop(*MERITS)

    def offer(self, candidates: pl.DataFrame, since: pl.Expr | None = None) -> None:
        """Keep the best of these and the earlier candidates, leaving out any not in `since`."""
        with self._db.writing():
            before, kept = self._load()[ROW], self._with(candidates)
            spared = pl.col(ROW).is_in(self._db.column("SELECT row FROM examined WHERE row < 0"))
            unasked = kept.filter(~spared, True if since is None else since)
            kept = pl.concat([kept.filter(spared), best(unasked)]).sort(ROW)
            if not kept[ROW].equals(before):
                self._save(kept)

    def _with(self, flows: pl.DataFrame) -> pl.DataFrame:
        kept = self._load()
        new = flows.unique(_IDENTITY, maintain_order=True).join(kept, on=_IDENTITY, how="anti")
        used = self._db.value("SELECT lowest_row FROM kept") or 0
        new = new.with_columns(pl.Series(ROW, used - 1 - np.arange(new.height)))
        return pl.concat([kept, conform(new, _STORED)]).sort(ROW)

    def _load(self) -> pl.DataFrame:
        blob = self._db.value("SELECT flows FROM kept")
        if (flows := _STORED.to_frame() if blob is None else from_blob(blob)) is None:
            raise Damaged.of(self._db.folder, self._db.path, "the flows from `watch` are damaged")
        return flows

    def _save(self, kept: pl.DataFrame) -> None:
        self._db.rows(
            "INSERT INTO kept VALUES (1, 1, ?1, ?2) ON CONFLICT (id) DO UPDATE "
            "SET edition = edition + 1, lowest_row = min(lowest_row, ?1), flows = ?2",
            *(kept[ROW].min() or 0, to_blob(kept)),
        )


def best(candidates: pl.DataFrame) -> pl.DataFrame:
    """Each day's most deserving candidates, one to a conversation, latest days first."""
    kind = [pl.col("ts").dt.date(), pl.col("_unfamiliar")]
    place = pl.int_range(pl.len())
    return (
        candidates.sort("_rank", maintain_order=True)
        .filter(place.over(*kind, "src_ip", "dst_ip", "dst_port") == 0)
        .filter(place.over(*kind, "src_ip") < _PER_HOST)
        .filter(place.over(*kind, "dst_ip") < _PER_HOST)
        .filter(place.over(*kind) < DAILY)
        .sort("ts", maintain_order=True)
        .tail(MOST_CANDIDATES)
    )


def conform(flows: pl.DataFrame, schema: pl.Schema = SCHEMA) -> pl.DataFrame:
    return flows.select(
        (pl.col(name) if name in flows.columns else pl.lit(None)).cast(kind).alias(name)
        for name, kind in schema.items()
    )


def to_json(flows: pl.DataFrame) -> list[str]:
    return conform(flows).with_columns(pl.col("ts").dt.epoch("us")).write_ndjson().split("\n")[:-1]


def from_json(lines: Sequence[str]) -> pl.DataFrame:
    schema = {**SCHEMA, "ts": pl.Int64()}
    return conform(pl.read_ndjson(io.BytesIO("\n".join(lines).encode()), schema=schema))
