"""An alert: one incident, however many flows it takes."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from siftwatch.labels import UNFAMILIAR
from siftwatch.wording import counted

if TYPE_CHECKING:
    from siftwatch.features.baseline import Baseline

MOST_LISTED = 5000  # distinct sources, targets or ports that one alert keeps count of
SAMPLES = 5
LISTS = {"sources": "src_ip", "targets": "dst_ip", "ports": "dst_port"}
SEVERITIES = {1: "high", 2: "medium", 3: "low"}

Flow = dict[str, Any]


@dataclass
class Alert:
    """Plain data throughout, so `asdict` gives JSON. Times are ISO 8601; a table has none."""

    id: str
    family: str
    severity: int = 3
    start: str | None = None
    end: str | None = None
    last_start: str | None = None  # of its latest flow
    flows: int = 0
    packets: int = 0
    bytes: int = 0
    score: float = 0.0
    strength: float = 0.0  # ranks alerts of one severity: see `Predictions.strengths`
    sources: list[str] = field(default_factory=list)
    targets: list[str] = field(default_factory=list)
    ports: list[int] = field(default_factory=list)
    lead: Flow = field(default_factory=dict)  # the strongest flow, and its context
    samples: list[Flow] = field(default_factory=list)  # the first few flows
    reasons: list[str] = field(default_factory=list)
    ongoing: bool = True
    rule: int | None = None  # that hides it

    @property
    def route(self) -> str:
        """Who did it to whom, such as `10.0.0.5 → 214 hosts on port 445`."""
        if not self.sources:
            return counted(self.flows, "row")
        ports = f"port {self.ports[0]}" if len(self.ports) == 1 else _several(self.ports, "ports")
        ends = f"{_several(self.sources, 'hosts')} → {_several(self.targets, 'hosts')}"
        return f"{ends} on {ports}" if self.ports else ends

    @property
    def title(self) -> str:
        return f"{self.family}: {self.route}"

    @property
    def unfamiliarity(self) -> float:
        """What ranks unfamiliar alerts. It is 0 for an attack."""
        return self.strength * (self.family == UNFAMILIAR)

    def has_outgrown(self, factor: int, flows: int, severity: int) -> bool:
        """Whether it is graver than it was, or has so many times the flows that it had."""
        return self.severity < severity or self.flows >= factor * flows

    def spans(self, flow: Flow) -> bool:
        """Whether the flow falls within its time, hosts and ports."""
        return self.starts[0] <= flow["ts"] <= self.starts[1] and all(
            flow[column] in values for column, values in self.extent.items()
        )

    @property
    def starts(self) -> tuple[str, str]:
        """Of its first and its latest flow. Format 1 stored only the end in place of the latter."""
        return str(self.start), str(self.last_start or self.end)

    @property
    def extent(self) -> dict[str, list]:
        """The values that its flows have in each column, where it has listed them all."""
        lists = {column: getattr(self, name) for name, column in LISTS.items()}
        return {column: values for column, values in lists.items() if len(values) < MOST_LISTED}

    def explain(self, baseline: "Baseline") -> None:
        opening = (
            "Unlike the traffic that the detector was taught on"
            if self.family == UNFAMILIAR
            else f"Resembles flows answered as {self.family}"
        )
        self.reasons = [opening, *map(str, baseline.standouts(self.lead))]


def _several(values: list, noun: str) -> str:
    if len(values) == 1:
        return str(values[0])
    return f"{len(values):,}{'+' if len(values) >= MOST_LISTED else ''} {noun}"
