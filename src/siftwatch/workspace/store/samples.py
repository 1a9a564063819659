"""The few flows of a watched log that are stored: tomorrow's questions, and those answered.

They are a biased selection, so no audit draws them and they join no baseline unanswered. Their
context cannot be computed again, because the rest of the log is not here.
"""

import io
from collections.abc import Sequence

import polars as pl

from siftwatch.features.addresses import NUMBER_COLUMNS
from siftwatch.features.registry import cached
from siftwatch.flows import FLOW_SCHEMA
from siftwatch.workspace.store.answers import AnswerLog
from siftwatch.workspace.store.database import Database
from siftwatch.workspace.store.flows import ROW, FlowStore, stacked
from siftwatch.workspace.store.sources import Sources

MOST_CANDIDATES = 5000
DAILY = 250  # of the uncertain, and as many of the unfamiliar
_PER_HOST = 10  # a day, so that one scan leaves room for the rest
_IDENTITY = ["uid", "ts"]
# Why a candidate is worth keeping: among its kind, the lowest rank first.
MERITS = {"_unfamiliar": pl.Boolean(), "_rank": pl.Float32()}


class LiveSample:
    """Each change is made inside one transaction. Call `FlowStore.sweep` after it."""

    def __init__(self, database: Database, source: int) -> None:
        self._db, self._source = database, source

    def admit(self, flows: pl.DataFrame) -> pl.DataFrame:
        """Store flows that are answered in the same transaction. Returns them with their rows."""
        with self._db.writing():
            store = FlowStore(self._db)
            sample, flows = self._with(store, flows)
            self._save(store, sample)
        return flows

    def offer(self, candidates: pl.DataFrame | None, since: int | None = None) -> int:
        """Keep the best of these and of the earlier candidates, leaving out those before `since`.

        Returns how many flows were left out for their age.
        """
        with self._db.writing():
            store = FlowStore(self._db)
            sample = self._read(store) if candidates is None else self._with(store, candidates)[0]
            if not sample.height:
                return 0
            spared = pl.col(ROW).is_in(AnswerLog(self._db).examined(sample[ROW].to_list()))
            recent = sample.filter(spared | (pl.col("ts").dt.epoch("us") >= (since or 0)))
            self._save(store, pl.concat([recent.filter(spared), best(recent.filter(~spared))]))
        return sample.height - recent.height

    def _read(self, store: FlowStore) -> pl.DataFrame:
        return stacked(store.read(part) for part in store.parts if part.source == self._source)

    def _with(self, store: FlowStore, flows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The sample with the flows that are stored nowhere yet; and the flows with their rows."""
        flows = conform(flows).unique(_IDENTITY, maintain_order=True)
        rows = store.locate(flows.select(_IDENTITY), store.added)
        rows = rows.fill_null(store.locate(flows.select(_IDENTITY), store.parts))
        new = rows.is_null()
        flows = flows.with_columns(rows.scatter(new.arg_true(), store.number(int(new.sum()))))
        return stacked([self._read(store), flows.filter(new)]), flows

    def _save(self, store: FlowStore, sample: pl.DataFrame) -> None:
        old = [part for part in store.parts if part.source == self._source]
        if (
            sum(part.flows for part in old)
            == sample.height
            == sum(part.rows.holds(sample[ROW]).sum() for part in old)
        ):
            return  # a new part would make every review page learn again
        sources, new = Sources(self._db), []
        sensor = sources.get(self._source).sensor
        if sample.height:
            new = [store.write(sample.sort("ts", "uid"), sensor, whole=False, source=self._source)]
        store.replace(old, new)
        store.commit()
        span = (new[0].first, new[0].last) if new else (None, None)
        sources.describe(self._source, sample.height, *span)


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


def conform(flows: pl.DataFrame) -> pl.DataFrame:
    """The flows with every column that a sample has, and null in those that they lack."""
    schema = {**FLOW_SCHEMA, **dict.fromkeys(cached(), pl.Float32()), **MERITS}
    return flows.drop(NUMBER_COLUMNS, strict=False).with_columns(
        (pl.col(name) if name in flows.columns else pl.lit(None)).cast(kind).alias(name)
        for name, kind in schema.items()
    )


def to_json(flows: pl.DataFrame) -> list[str]:
    plain = flows.drop(NUMBER_COLUMNS, strict=False).with_columns(pl.col("ts").dt.epoch("us"))
    return plain.write_ndjson().split("\n")[:-1]


def from_json(lines: Sequence[str]) -> pl.DataFrame:
    return conform(pl.read_ndjson(io.BytesIO("\n".join(lines).encode()), infer_schema_length=None))
