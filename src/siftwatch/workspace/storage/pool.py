"""The bounded, weighted set of candidates that stands in for all the stored flows."""

from collections.abc import Sequence

import polars as pl

from siftwatch.errors import SiftwatchError
from siftwatch.features.addresses import with_address_numbers
from siftwatch.features.encoder import Encoder
from siftwatch.flows import is_flows
from siftwatch.progress import task
from siftwatch.strategies.coreset import coreset
from siftwatch.workspace.storage.database import Database
from siftwatch.workspace.storage.store import ROW, FlowStore, from_blob, to_blob

SIZE = 50_000
WEIGHT = "_weight"


def merge(
    pool: pl.DataFrame | None, flows: pl.DataFrame, home: Sequence[str] | None
) -> pl.DataFrame:
    """Take new flows into a pool, thinning common traffic to stay within `SIZE`."""
    flows = flows.with_columns(pl.lit(1.0).alias(WEIGHT))
    pool = flows if pool is None else pl.concat([pool, flows], how="diagonal_relaxed")
    if pool.height <= SIZE:
        return pool
    plain = pool.drop(ROW, WEIGHT)
    if is_flows(plain):
        plain = with_address_numbers(plain)
    X = Encoder.fit(plain, home=tuple(home or ())).transform(plain)
    rows, weights = coreset(X, pool[WEIGHT].to_numpy(), SIZE, seed=flows[ROW][0])
    return pool[rows].with_columns(pl.Series(WEIGHT, weights)).sort(ROW)


def load(database: Database) -> pl.DataFrame:
    """The stored pool, made again from the flows if it is gone."""
    pool = from_blob(database.derived("pool"))
    if pool is None or not pool.height:  # retention can leave nothing of it
        store = FlowStore(database)
        parts = store.parts()
        with task("Rebuilding the pool", len(parts)) as advance:
            for part in parts:
                pool = merge(pool, store.read(part), database.setting("home"))
                advance(1)
        if pool is None:
            raise SiftwatchError(f"{database.folder}: no flows yet. Run `siftwatch add LOGS`.")
        with database.writing():
            if store.parts() == parts:
                database.store_derived("pool", to_blob(pool))
    return pool


def including(pool: pl.DataFrame, rows: Sequence[int], database: Database) -> pl.DataFrame:
    """The pool, with these stored flows added where thinning had left them out."""
    outside = set(rows).difference(pool[ROW].to_list())
    if not outside:
        return pool
    # Answered flows are scattered over all the files, so those fetched once are kept together.
    kept = from_blob(database.derived("answered"))
    found = [] if kept is None else [kept.filter(pl.col(ROW).is_in(outside))]
    if missing := outside.difference(*(frame[ROW].to_list() for frame in found)):
        found.append(FlowStore(database).fetch(list(missing)))
    extra = pl.concat(found, how="diagonal_relaxed")
    if missing:
        database.store_derived("answered", to_blob(extra))
    extra = extra.with_columns(pl.lit(1.0).alias(WEIGHT))
    return pl.concat([pool, extra], how="diagonal_relaxed").sort(ROW)
