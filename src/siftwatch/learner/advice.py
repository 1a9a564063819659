"""Whether more answers are worth the analyst's time. No heavy imports: `status` calls this."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from siftwatch.labels import BENIGN

QUIET_ANSWERS = 50


@dataclass(frozen=True)
class Advice:
    go_on: bool
    reason: str


class Outcome(NamedTuple):
    """One answered question."""

    label: str
    flagged: bool  # the detector's verdict when the question was asked


def advise(outcomes: Sequence[Outcome]) -> Advice:
    """Go on while recent answers still bring new families or surprise the detector."""
    earlier, recent = outcomes[:-QUIET_ANSWERS], outcomes[-QUIET_ANSWERS:]
    if not earlier:
        return Advice(True, f"Too early to tell from {len(recent)} answers.")
    new = {o.label for o in recent} - {o.label for o in earlier} - {BENIGN}
    surprises = sum(o.flagged == (o.label == BENIGN) for o in recent)
    return Advice(
        bool(new) or surprises > 1,
        f"The last {QUIET_ANSWERS} answers held {len(new)} new families and {surprises} surprises.",
    )
