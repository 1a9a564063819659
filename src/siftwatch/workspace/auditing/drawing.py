"""Drawing an audit's sample from the stored flows."""

from collections.abc import Sequence
from datetime import datetime

import numpy as np
import polars as pl

from siftwatch.errors import SiftwatchError
from siftwatch.flows import is_flows
from siftwatch.learner.detector import Detector
from siftwatch.workspace.alerting.survey import retained_flows
from siftwatch.workspace.auditing.strata import draw, stratify
from siftwatch.workspace.exchange import answers_for
from siftwatch.workspace.storage.database import Database
from siftwatch.workspace.storage.store import ROW, FlowStore

Drawn = tuple[int, int, str, str | None]  # stratum, row, uid and start


def draw_sample(
    database: Database,
    detector: Detector,
    n: int,
    since: datetime | None,
    earlier: Sequence[int],
    seed: int | None,
) -> tuple[list[int], list[Drawn]]:
    """The strata's sizes, and `n` flows that are not among the `earlier` rows."""
    # A detector does well on the flows that taught it, so those are no test.
    taught = database.column("SELECT DISTINCT row FROM answers WHERE weight > 0")
    row_runs, score_runs = [], []
    for flows in retained_flows(database, "Scoring the stored flows"):
        recent = pl.col("ts") >= since if since and is_flows(flows) else True
        if (flows := flows.filter(~pl.col(ROW).is_in(taught), recent)).height:
            row_runs.append(flows[ROW].to_numpy())
            score_runs.append(detector.score(flows.drop(ROW)))
    if not row_runs:
        which = f" since {since:%Y-%m-%d %H:%M} UTC" if since else ""
        raise SiftwatchError(f"There are no unanswered flows{which} to audit. Add more logs.")
    rows = np.concatenate(row_runs)
    strata = [rows[s] for s in stratify(np.concatenate(score_runs), detector.model.threshold)]
    drawn = draw([s[~np.isin(s, earlier)] for s in strata], n, np.random.default_rng(seed))
    sample = FlowStore(database).fetch([row for _, row in drawn])
    named = {a.row: a[:3] for a in answers_for(sample, pl.lit(None))} if drawn else {}
    return list(map(len, strata)), [(stratum, *named[row]) for stratum, row in drawn]
