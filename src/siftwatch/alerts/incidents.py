"""Grouping a stream of suspect flows into alerts. How the stream is cut makes no difference."""

import hashlib
from dataclasses import asdict
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from siftwatch.alerts.alert import MOST_LISTED, SAMPLES, Alert, Flow
from siftwatch.alerts.joining import BUDGET, INCIDENT, join
from siftwatch.alerts.suspects import Judged
from siftwatch.features.baseline import Baseline
from siftwatch.features.clock import Clock
from siftwatch.flows import FLOW_SCHEMA, is_flows
from siftwatch.flows.schema import ISO_TIME

_LISTS = {"sources": "src_ip", "targets": "dst_ip", "ports": "dst_port"}


class Update(NamedTuple):
    alert_ids: pl.Series  # of each suspect; null where the day's unfamiliar budget was spent
    opened: list[Alert]
    grown: list[Alert]  # every alert that gained a flow, new ones included
    closed: list[Alert]


class Incidents:
    """The open incidents of one log. `Incidents(state)` carries on from a saved `state`."""

    def __init__(self, state: dict[str, Any] | None = None) -> None:
        state = state or {}
        self._clock = Clock(**state.get("clock", {}))
        self._open = np.array([tuple(row) for row in state.get("open", [])], INCIDENT)
        self._budgets = np.array(
            [tuple(row) for row in state.get("budgets", [(0, 0, 0)] * 8)], BUDGET
        )
        self._alerts = {number: Alert(**alert) for number, alert in state.get("alerts", [])}

    @property
    def state(self) -> dict[str, Any]:
        """Everything needed to carry on, as JSON-able data."""
        return {
            "clock": asdict(self._clock),
            "open": self._open.tolist(),
            "budgets": self._budgets.tolist(),
            "alerts": [(number, dict(vars(alert))) for number, alert in self._alerts.items()],
        }

    def update(self, judged: Judged, baseline: Baseline) -> Update:
        clock = self._clock.advance(judged.starts)
        suspects = judged.suspects
        positions = suspects["_position"].to_numpy()
        numbers = self._join(suspects, clock[positions], judged.starts[positions])
        before = set(self._alerts)
        grown = self._absorb(suspects.with_columns(_number=numbers).drop_nulls("_number"), baseline)
        ids = {number: alert.id for number, alert in grown.items()}
        return Update(
            numbers.replace_strict(ids, default=None, return_dtype=pl.String),
            [alert for number, alert in grown.items() if number not in before],
            list(grown.values()),
            self._close(self._open["expires"] < self._clock.elapsed),
        )

    def finish(self) -> list[Alert]:
        """Close every incident, as at the end of the log."""
        return self._close(np.ones(len(self._open), bool))

    def _join(self, suspects: pl.DataFrame, clock: NDArray, starts: NDArray) -> pl.Series:
        """The number of each suspect's incident."""
        old, size = self._open, suspects.height
        keys = np.stack([suspects["_source"].to_numpy(), suspects["_target"].to_numpy()])
        by_source, by_target = np.flatnonzero(old["by_source"]), np.flatnonzero(old["by_target"])
        distinct, slots = np.unique(
            np.concatenate([keys.ravel(), old["source"][by_source], old["target"][by_target]]),
            return_inverse=True,
        )
        holders = np.full(len(distinct), -1)
        holders[slots[2 * size :]] = np.concatenate([by_source, by_target])

        incidents = np.zeros(len(old) + size, INCIDENT)
        incidents[: len(old)] = old
        incidents["number"][len(old) :] = old["number"].max(initial=0) + 1 + np.arange(size)
        places = np.empty(size, np.int64)
        count = join(
            incidents,
            len(old),
            holders,
            self._budgets,
            keys,
            slots[: 2 * size].reshape(2, size),
            clock,
            starts,
            suspects["_severity"].to_numpy() == 3,
            places,
        )
        self._open = incidents[:count].copy()
        return pl.Series(incidents["number"][places]).scatter(np.flatnonzero(places < 0), None)

    def _absorb(self, members: pl.DataFrame, baseline: Baseline) -> dict[int, Alert]:
        """Add flows to their alerts, with no Python work for each flow."""
        if not members.height:
            return {}
        shares = _share_out(members)
        flows = members.drop(pl.selectors.starts_with("_"))
        brief = (
            [name for name in FLOW_SCHEMA if name in flows.columns] if is_flows(flows) else ["uid"]
        )
        leads = _plain(flows[shares["lead"]])
        samples = iter(_plain(flows.select(brief)[shares["samples"].explode()]))
        grown = {}
        for share, lead in zip(shares.iter_rows(named=True), leads, strict=True):
            firsts = list(islice(samples, len(share["samples"])))
            alert = self._alerts.get(share["_number"]) or _new_alert(share["family"], firsts[0])
            if not alert.flows or share["score"] >= alert.score:
                alert.score, alert.lead = share["score"], lead
                alert.explain(baseline)
            alert.samples = (alert.samples + firsts)[:SAMPLES]
            _add_share(alert, share)
            self._alerts[share["_number"]] = grown[share["_number"]] = alert
        return grown

    def _close(self, ended: NDArray[np.bool_]) -> list[Alert]:
        numbers = np.sort(self._open[ended], order=["expires", "number"])["number"].tolist()
        self._open = self._open[~ended]
        closed = [self._alerts.pop(number) for number in numbers if number in self._alerts]
        for alert in closed:
            alert.ongoing = False
        return closed


def _share_out(members: pl.DataFrame) -> pl.DataFrame:
    """One row for each incident, summing up its flows in this batch."""
    index, score = pl.col("_index"), pl.col("_score")
    sums = {
        "family": pl.col("_family").first(),
        "severity": pl.col("_severity").min(),
        "flows": pl.len(),
        "score": score.max(),
        # The last of equals has the fullest context.
        "lead": index.filter(score == score.max()).last(),
        "samples": index.head(SAMPLES),
    }
    if is_flows(members):
        lasted = pl.duration(microseconds=pl.col("duration").fill_nan(0).clip(0, 1e8) * 1e6)
        members = members.with_columns(_end=pl.col("ts") + lasted)
        sums |= {
            "start": pl.col("ts").min().dt.strftime(ISO_TIME),
            "end": pl.col("_end").max().dt.strftime(ISO_TIME),
            "packets": pl.col("src_packets").sum() + pl.col("dst_packets").sum(),
            "bytes": pl.col("src_bytes").sum() + pl.col("dst_bytes").sum(),
        }
        for name, column in _LISTS.items():
            sums[name] = pl.col(column).drop_nulls().unique(maintain_order=True).head(MOST_LISTED)
    return members.with_row_index("_index").group_by("_number", maintain_order=True).agg(**sums)


def _add_share(alert: Alert, share: dict[str, Any]) -> None:
    alert.flows += share["flows"]
    alert.severity = min(alert.severity, share["severity"])
    if "start" not in share:
        return
    alert.start = min(alert.start or share["start"], share["start"])
    alert.end = max(alert.end or share["end"], share["end"])
    alert.packets += share["packets"]
    alert.bytes += share["bytes"]
    for name in _LISTS:
        if len(known := getattr(alert, name)) < MOST_LISTED:
            setattr(alert, name, list(dict.fromkeys(known + share[name]))[:MOST_LISTED])


def _new_alert(family: str, first: Flow) -> Alert:
    content = repr((family, first["uid"], first.get("ts")))
    return Alert(hashlib.sha256(content.encode()).hexdigest()[:16], family)


def _plain(flows: pl.DataFrame) -> list[Flow]:
    floats = pl.selectors.float()
    return flows.with_columns(
        pl.selectors.datetime().dt.strftime(ISO_TIME), pl.when(floats.is_finite()).then(floats)
    ).to_dicts()
