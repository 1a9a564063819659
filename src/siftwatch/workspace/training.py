"""A learner that is kept in step with the workspace's flows, answers and settings."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from siftwatch.features.windows import COLUMNS as CONTEXT
from siftwatch.learner.loop import Learner, Pick
from siftwatch.workspace import pool as pools
from siftwatch.workspace.answers import AnswerLog
from siftwatch.workspace.database import Database
from siftwatch.workspace.store import ROW


class Training:
    """Speaks in the workspace's row numbers; the learner's own are places in the pool."""

    learner: Learner
    candidates: pl.DataFrame  # the learner's flows, with `_row` and `_weight`

    def __init__(self, database: Database) -> None:
        self._db = database
        self._log = AnswerLog(database)
        self._basis: Any = None
        self.version = -1

    def catch_up(self) -> None:
        """Bring the learner up to date, redoing only what has changed."""
        while (version := self._log.version) != self.version:
            lessons = self._log.lessons()
            rows = [lesson["row"] for lesson in lessons]
            method, seed, home = map(self._db.setting, ("method", "seed", "home"))
            basis = (method, seed, home, self._db.column("SELECT file FROM parts"))
            if basis != self._basis:
                self._pool = pools.load(self._db)
            candidates = pools.including(self._pool, rows, self._db)
            if basis != self._basis or not candidates[ROW].equals(self.candidates[ROW]):
                flows, weights = candidates.drop(ROW, pools.WEIGHT), candidates[pools.WEIGHT]
                self.learner = Learner(flows, method, seed, weights=weights, home=home)
                self.candidates, self._basis = candidates, basis
            self.learner.retract(self.learner.answers.rows)
            labels, shares = ([lesson[key] for lesson in lessons] for key in ("label", "weight"))
            self.learner.tell(self.places(rows), labels, shares)
            # If a write came in between the reads above, this is no version at all: go again.
            self.version = version if self._log.version == version else -1

    def choose(self, n: int, avoid: Sequence[int]) -> list[Pick]:
        """New questions, none like a flow in `avoid`."""
        silent = self._db.column("SELECT row FROM verdicts WHERE weight = 0")
        return self.learner.questions(n, self.places(avoid), self.places(silent))

    def doubts(self) -> list[int]:
        """Rows whose answer contradicts their neighbours', and has not been given twice."""
        doubted = self.candidates[ROW].gather(self.learner.doubts()).to_list()
        return [row for row in doubted if not self._log.looked_at_twice(row)]

    def places(self, rows: Sequence[int]) -> NDArray[np.int64]:
        """Where these flows are in the pool, leaving out those that are not in it."""
        pooled, wanted = self.candidates[ROW].to_numpy(), np.asarray(rows, np.int64)
        places = np.searchsorted(pooled, wanted).clip(max=len(pooled) - 1)
        return places[pooled[places] == wanted]

    def show(self, place: int) -> tuple[int, dict[str, Any], list[str]]:
        """A candidate's row, its own columns, and what stands out about it."""
        flow = self.candidates.row(place, named=True)
        standouts = [str(value) for value in self.learner.detector.norms.standouts(flow)]
        hidden = {ROW, pools.WEIGHT, *(CONTEXT if self.learner.encoder.network else ())}
        return flow[ROW], {k: v for k, v in flow.items() if k not in hidden}, standouts
