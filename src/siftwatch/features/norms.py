"""A network's ordinary range of each value, and which values of a flow stand out from it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import polars as pl

from siftwatch.wording import spell

# The values of a sensor's flow that mean something to an analyst: (topic, title, unit).
# Only the strongest value of a topic is shown, so one scan is not described five times.
_MEANINGS = {
    "duration": ("duration", "Duration", "seconds"),
    "src_bytes": ("sent", "Data sent", "bytes"),
    "src_packets": ("sent", "Packets sent", ""),
    "dst_bytes": ("received", "Data received", "bytes"),
    "dst_packets": ("received", "Packets received", ""),
    "src_flows_1m": ("rate", "Flows from this source in a minute", ""),
    "src_flows_1h": ("rate", "Flows from this source in an hour", ""),
    "src_peers_1m": ("hosts", "Hosts this source contacted in a minute", ""),
    "src_peers_1h": ("hosts", "Hosts this source contacted in an hour", ""),
    "port_peers_1h": ("hosts", "Hosts this source tried on this port in an hour", ""),
    "src_ports_1m": ("ports", "Ports this source tried in a minute", ""),
    "pair_ports_1h": ("ports", "Ports this source tried on this host in an hour", ""),
    "src_failed_1h": ("failures", "This source's flows that failed in an hour", "share"),
    "dst_flows_1m": ("load", "Flows to this destination in a minute", ""),
    "dst_peers_1m": ("crowd", "Sources that contacted this destination in a minute", ""),
    "dst_peers_1h": ("crowd", "Sources that contacted this destination in an hour", ""),
    "dst_ports_1h": ("ports", "Ports tried on this destination in an hour", ""),
    "repeats_1m": ("repeats", "Repeats of this conversation in a minute", ""),
    "repeats_1h": ("repeats", "Repeats of this conversation in an hour", ""),
    "regularity": ("timing", "Regularity of this conversation's timing", "share"),
}


class Standout(NamedTuple):
    name: str
    title: str
    unit: str  # "bytes", "seconds", "share" or ""
    value: float
    low: float  # nine in ten ordinary flows lie from `low` to `high`
    typical: float
    high: float

    def __str__(self) -> str:
        value, low, high = (spell(v, self.unit) for v in (self.value, self.low, self.high))
        return f"{self.title}: {value} (usually {low if low == high else f'{low} to {high}'})"


@dataclass(frozen=True)
class Norms:
    ranges: dict[str, tuple[float, float, float]]  # 5th, 50th and 95th percentiles
    sensor: bool  # flows rather than a feature table

    @classmethod
    def fit(cls, ordinary: pl.DataFrame, columns: Sequence[str] | None = None) -> "Norms":
        """From ordinary flows with context, or from the named columns of a feature table."""
        ranges = {}
        for name in _MEANINGS if columns is None else columns:
            values = ordinary[name].cast(pl.Float64)
            values = values.filter(values.is_finite()).sort()
            if last := len(values):
                ranges[name] = (values[last // 20], values[last // 2], values[last * 19 // 20])
        return cls(ranges, sensor=columns is None)

    def standouts(self, flow: Mapping[str, Any], most: int = 3) -> list[Standout]:
        """The flow's values that lie well outside their ordinary range, furthest first."""
        found = []
        for name, (low, typical, high) in self.ranges.items():
            value = flow.get(name)
            topic, title, unit = _MEANINGS[name] if self.sensor else (name, name, "")
            # One ordinary flow in ten lies outside the range, so a little past it is no news.
            leeway = (high - low) * (0.05 if unit == "share" else 0.5)
            # Nor, on a sensor, is little activity: every log starts that way.
            least = -math.inf if self.sensor else low - leeway
            if value is None or not (value > high + leeway or value < least):
                continue
            excess = abs(_log(value) - _log(high if value > high else low))
            strength = excess / (_log(high) - _log(low) + (0.1 if unit == "share" else 1))
            found.append((strength, topic, Standout(name, title, unit, value, low, typical, high)))
        strongest: dict[str, Standout] = {}
        for _, topic, standout in sorted(found, reverse=True):
            strongest.setdefault(topic, standout)
        return list(strongest.values())[:most]


def _log(value: float) -> float:
    return math.copysign(math.log1p(abs(value)), value)
