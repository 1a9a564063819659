"""Whether more answers are worth the analyst's time. No heavy imports: `status` calls this."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from siftwatch.labels import BENIGN
from siftwatch.wording import counted

QUIET_ANSWERS = 50
FEWEST_ANSWERS = 100  # a rare family often turns up only after a long quiet start
_FEWEST_TO_WONDER = 20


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
    if len(outcomes) >= _FEWEST_TO_WONDER and all(o.label != BENIGN for o in outcomes):
        return Advice(True, "No answer is benign: any word but benign or normal names an attack.")
    if len(outcomes) < FEWEST_ANSWERS:
        return Advice(
            True,
            f"Too early to tell from {counted(len(outcomes), 'answered question')}: "
            f"rare families often take {FEWEST_ANSWERS}.",
        )
    # Each family takes longer to find than the last, so the wait grows with the answers.
    half = len(outcomes) // 2
    new = len({o.label for o in outcomes[-half:]} - {o.label for o in outcomes[:-half]} - {BENIGN})
    surprises = sum(o.flagged == (o.label == BENIGN) for o in outcomes[-QUIET_ANSWERS:])
    return Advice(
        new > 0 or surprises > 1,
        f"The last {half} answers held {counted(new, 'new family', 'new families')}. "
        f"The last {QUIET_ANSWERS} corrected the detector {counted(surprises, 'time')}.",
    )
