"""What a watch leaves in the workspace: alerts, tomorrow's questions and signs of life."""

import time
from collections.abc import Sequence

import numpy as np
import polars as pl

from siftwatch.alerts.alert import Alert
from siftwatch.alerts.pipeline import Pipeline, Scored, Step, unseen
from siftwatch.alerts.rules import Rule
from siftwatch.labels import UNFAMILIAR
from siftwatch.workspace.rescore import by_minute
from siftwatch.workspace.retention import prune_watched
from siftwatch.workspace.store import samples
from siftwatch.workspace.store.alerts import AlertStore, Minute
from siftwatch.workspace.store.database import Database, iso
from siftwatch.workspace.store.flows import FlowStore, stacked
from siftwatch.workspace.store.sources import HEARTBEAT, Sources
from siftwatch.workspace.suppressions import Suppressions

# New candidates make the review page rebuild its pool, so they are handed over in rounds.
_FIRST_ROUND, _ROUND = 2, 300
_CONSIDERED = 2000  # of each kind of candidate in one batch


class Recording:
    """Everything is bounded, and recording the same flows again after a crash changes nothing."""

    def __init__(self, database: Database, log: str, sensor: str, from_start: bool) -> None:
        self._db, self._alerts, self._sources = database, AlertStore(database), Sources(database)
        self._log, self._sensor = log, sensor
        self._candidates: pl.DataFrame | None = None
        self._minutes: list[Minute] = []
        self._round_due, self._report_due = time.monotonic() + _FIRST_ROUND, 0.0
        self._said: tuple[list[str], list[str]] = [], []
        if from_start:
            self._alerts.forget_activity(self._source)

    @property
    def _source(self) -> int:
        """Looked up each time, since someone may remove it while the watch runs."""
        return self._sources.watching(self._log, self._sensor)

    def step(self, pipeline: Pipeline, batch: Scored, rules: Sequence[Rule], model: int) -> Step:
        """The pipeline's step, recorded. An alert that has a verdict takes no further flows."""
        # In one transaction, so that no verdict falls between looking for one and growing an alert.
        with self._db.writing():
            earliest = [iso(batch.flows["ts"][0]), *(a.start for a in pipeline.incidents.ongoing)]
            triaged = self._alerts.triaged(since=min(map(str, earliest)))
            ended = pipeline.incidents.close({alert.id for alert in triaged})
            step = pipeline.step(unseen(batch, triaged), rules)
            self.store([*step.grown, *step.closed], model)
            chosen = _teaching_flows(step)
            lines = samples.to_json(batch.flows[chosen["_position"]]) if chosen.height else []
            self._alerts.add_live_flows(zip(chosen["alert"], chosen["n"], lines, strict=True))
        self._minutes += by_minute(step)
        earlier = [] if self._candidates is None else [self._candidates]
        self._candidates = samples.best(stacked([_candidates(batch), *earlier]))
        return step._replace(closed=ended + step.closed)

    def store(self, alerts: Sequence[Alert], model: int) -> None:
        if alerts := list({alert.id: alert for alert in alerts}.values()):
            with self._db.writing():
                self._alerts.put(alerts, model, self._source)
                Suppressions(self._db).apply(alerts, watched=True)

    def count_activity(self) -> None:
        """Call it once the flows so far will not be read again."""
        if self._minutes:
            minutes, self._minutes = self._minutes, []
            self._alerts.count_activity(minutes, self._source)

    def tend(self, flows: int, warnings: list[str], gaps: list[str], running: bool = True) -> None:
        """Call it often, whether or not flows have come, and once more on stopping."""
        moment = time.monotonic()
        if not running or (moment >= self._round_due and self._candidates is not None):
            self._hand_over()
        if not running or moment >= self._report_due or (warnings, gaps) != self._said:
            self._sources.report(self._source, running, flows, warnings, gaps)
            self._report_due, self._said = moment + HEARTBEAT.total_seconds(), (warnings, gaps[:])

    def _hand_over(self) -> None:
        with self._db.writing():
            samples.LiveSample(self._db, self._source).offer(self._candidates)
            prune_watched(self._db, self._source)
            self._alerts.bound()
        FlowStore(self._db).sweep(added=False)
        self._candidates, self._round_due = None, time.monotonic() + _ROUND


def _teaching_flows(step: Step) -> pl.DataFrame:
    """An alert's first flows, and then four to each doubling: about 70 of a million."""
    sizes = {alert.id: alert.flows for alert in step.grown}
    total = pl.col("alert").replace_strict(sizes, default=0, return_dtype=pl.Int64)
    n, members = pl.col("n"), step.members.drop_nulls("alert")
    return members.with_columns(n=total - pl.int_range(pl.len()).reverse().over("alert")).filter(
        (4 * n.log(2)).floor() > (4 * (n - 1).log(2)).floor()
    )


def _candidates(batch: Scored) -> pl.DataFrame:
    """The flows nearest the threshold, and the most unfamiliar ones."""
    ranks = np.abs(batch.scores - batch.detector.model.threshold)
    uncertain = np.arange(len(ranks))
    if len(ranks) > _CONSIDERED:
        uncertain = np.argpartition(ranks, _CONSIDERED)[:_CONSIDERED]
    unfamiliar = (
        batch.suspects.filter(_family=UNFAMILIAR)
        .sort("_strength", descending=True, maintain_order=True)
        .unique(["_source", "_target"], maintain_order=True)
        .head(_CONSIDERED)
    )
    odd = unfamiliar["_position"].to_numpy()
    ranks[odd], places = -unfamiliar["_strength"].to_numpy(), np.union1d(uncertain, odd)
    flows = batch.flows[places].with_columns(_unfamiliar=np.isin(places, odd), _rank=ranks[places])
    return samples.conform(flows)
