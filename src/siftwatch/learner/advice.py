"""Whether more answers are worth the analyst's time. No heavy imports: `status` calls this."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from siftwatch.labels import BENIGN

QUIET_ANSWERS = 50
FEWEST_ANSWERS = 100  # a rare family often turns up only after a long quiet start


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
    if len(outcomes) < FEWEST_ANSWERS:
        return Advice(
            True,
            f"Too early to tell from {_count(len(outcomes), 'answer', 'answers')}: "
            f"rare families often take {FEWEST_ANSWERS}.",
        )
    earlier, recent = outcomes[:-QUIET_ANSWERS], outcomes[-QUIET_ANSWERS:]
    new = len({o.label for o in recent} - {o.label for o in earlier} - {BENIGN})
    surprises = sum(o.flagged == (o.label == BENIGN) for o in recent)
    return Advice(
        new > 0 or surprises > 1,
        f"The last {QUIET_ANSWERS} answers held {_count(new, 'new family', 'new families')}, "
        f"and corrected the detector {_count(surprises, 'time', 'times')}.",
    )


def _count(number: int, one: str, many: str) -> str:
    return f"{number} {one if number == 1 else many}"
