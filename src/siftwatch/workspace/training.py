"""A learner that is kept in step with the workspace's flows, answers and settings."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from siftwatch.features.baseline import Baseline
from siftwatch.features.windows import COLUMNS as CONTEXT
from siftwatch.flows import is_flow
from siftwatch.labels import Family
from siftwatch.learner.loop import Learner, Pick
from siftwatch.workspace.answers import AnswerLog
from siftwatch.workspace.storage import pool as pools
from siftwatch.workspace.storage.database import Database
from siftwatch.workspace.storage.kept import KeptFlows
from siftwatch.workspace.storage.store import ROW


class Training:
    """Speaks in the workspace's row numbers; the learner's own are places in the pool.

    Unanswered flows from `watch` are in the pool only when it is for `asking`.
    """

    learner: Learner
    candidates: pl.DataFrame  # the learner's flows, with `_row` and `_weight`

    def __init__(self, database: Database, asking: bool = True) -> None:
        self._db, self._asking = database, asking
        self._kept, self._edition = KeptFlows(database), 0
        self._log = AnswerLog(database)
        self._basis: Any = None
        self._silent_as_of = None
        self.version = -1

    def has_live_candidates(self) -> bool:
        return self._asking and self._kept.edition > 0

    def catch_up(self) -> None:
        """Bring the learner up to date, redoing only what has changed."""
        edition = self._kept.edition if self._asking else 0
        if edition != self._edition:
            self._edition, self.version = edition, -1
        while (version := self._log.version) != self.version:
            lessons = self._log.lessons()
            rows = [lesson["row"] for lesson in lessons]
            method, seed, home = map(self._db.setting, ("method", "seed", "home"))
            basis = (method, seed, home, self._db.column("SELECT file FROM parts"))
            if basis != self._basis:
                self._pool = pools.load(self._db)
            candidates = self._with_kept(
                pools.including(self._pool, [r for r in rows if r >= 0], self._db), rows
            )
            if basis != self._basis or not candidates[ROW].equals(self.candidates[ROW]):
                flows, weights = candidates.drop(ROW, pools.WEIGHT), candidates[pools.WEIGHT]
                self.learner = Learner(flows, method, seed, weights=weights, home=home)
                self.candidates, self._basis = candidates, basis
            self.learner.retract(self.learner.answers.rows)
            # A flow can be pruned in the instant between being chosen and being asked about.
            lessons = list(compress(lessons, np.isin(rows, candidates[ROW].to_numpy())))
            labels, shares = ([lesson[key] for lesson in lessons] for key in ("label", "weight"))
            self.learner.tell(self.places(rows), map(Family, labels), shares)
            # If a write came in between the reads above, this is no version at all: go again.
            self.version = version if self._log.version == version else -1

    def choose(self, n: int, avoid: Sequence[int]) -> list[Pick]:
        """New questions, none like a flow in `avoid`."""
        # Flows answered with no weight can be millions, and answering a question adds none.
        latest = self._db.value(
            "SELECT id FROM actions WHERE kind != 'question' ORDER BY id DESC LIMIT 1"
        )
        if latest != self._silent_as_of:
            self._silent = np.array(self._db.column("SELECT row FROM verdicts WHERE weight = 0"))
            self._silent_as_of = latest
        return self.learner.questions(n, self.places(avoid), self.places(self._silent))

    def doubts(self) -> list[int]:
        """Rows whose answer contradicts their neighbours', and has not been given twice."""
        doubted = self.candidates[ROW].gather(self.learner.doubts()).to_list()
        return [row for row in doubted if not self._log.looked_at_twice(row)]

    def places(self, rows: ArrayLike) -> NDArray[np.int64]:
        """Where these flows are in the pool, leaving out those that are not in it."""
        pooled, wanted = self.candidates[ROW].to_numpy(), np.asarray(rows, np.int64)
        places = np.searchsorted(pooled, wanted).clip(max=len(pooled) - 1)
        return places[pooled[places] == wanted]

    def show(self, place: int) -> tuple[int, dict[str, Any], list[str]]:
        """A candidate's row, its own columns, and what stands out about it."""
        flow = self.candidates.row(place, named=True)
        return flow[ROW], *describe(flow, self.learner.detector.baseline)

    def _with_kept(self, pool: pl.DataFrame, answered: Sequence[int]) -> pl.DataFrame:
        if not self._kept.edition:
            return pool
        kept, taught = self._kept.read(), pl.col(ROW).is_in(answered)
        # A log may have been both watched and added.
        fresh = ~pl.col("uid").is_in(pool["uid"].implode())
        kept = kept.filter(taught | fresh if self._asking else taught)
        if not kept.height:
            return pool
        kept = kept.with_columns(pl.lit(1.0).alias(pools.WEIGHT))
        return pl.concat([pool, kept], how="diagonal_relaxed").sort(ROW)


def describe(flow: dict[str, Any], baseline: Baseline) -> tuple[dict[str, Any], list[str]]:
    """A stored flow's own columns, and what stands out about it."""
    return own_columns(flow), list(map(str, baseline.standouts(flow)))


def own_columns(flow: dict[str, Any]) -> dict[str, Any]:
    """A stored flow as its source had it."""
    added = {ROW, pools.WEIGHT, *(CONTEXT if is_flow(flow) else ())}
    return {name: value for name, value in flow.items() if name not in added}
