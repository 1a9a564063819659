"""An alert: one incident, however many flows it takes."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from siftwatch.labels import UNFAMILIAR
from siftwatch.wording import counted

if TYPE_CHECKING:
    from siftwatch.features.baseline import Baseline

MOST_LISTED = 5000  # distinct sources, targets or ports that one alert keeps count of
SAMPLES = 5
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
    flows: int = 0
    packets: int = 0
    bytes: int = 0
    score: float = 0.0
    sources: list[str] = field(default_factory=list)
    targets: list[str] = field(default_factory=list)
    ports: list[int] = field(default_factory=list)
    lead: Flow = field(default_factory=dict)  # the flow with the highest score, and its context
    samples: list[Flow] = field(default_factory=list)  # the first few flows
    reasons: list[str] = field(default_factory=list)
    ongoing: bool = True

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
