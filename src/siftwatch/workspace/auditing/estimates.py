"""From a stratified sample's answers to estimates with 95% intervals. No heavy imports.

Each stratum's number of attacks gets exact (hypergeometric) limits. A figure's interval adds up,
in squares, how far each stratum's limits would move it: the method of variance estimates recovery.
So a large stratum in which no attack was seen still widens the interval, as it should.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

LEAST_ANSWERS = 30
LEAST_IN_STRATUM = 3
_TAIL = 0.025


class Stratum(NamedTuple):
    flagged: bool
    flows: int
    attacks: int  # among the answers
    benign: int
    skipped: int = 0  # could be either, so they widen both limits


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Estimates:
    """What the latest audit says. Where the evidence is too `thin`, that holds the reason."""

    thin: str | None
    model: int | None = None  # the version judged
    current: bool = False  # whether that is the version in use
    flows: int = 0  # that the sample was drawn from
    flagged: int = 0
    answered: int = 0
    pending: int = 0
    precision: Interval | None = None  # the share of flagged flows that are attacks
    false_alarms: Interval | None = None  # the share of benign flows that are flagged
    missed: Interval | None = None  # the number of attack flows that are not flagged


def too_thin(strata: Sequence[Stratum]) -> str | None:
    answered = sum(s.attacks + s.benign for s in strata)
    if answered < (needed := min(LEAST_ANSWERS, sum(s.flows for s in strata))):
        return f"The evidence is too thin: {answered} audit answers, of at least {needed}."
    if any(s.attacks + s.benign < min(LEAST_IN_STRATUM, s.flows - s.skipped) for s in strata):
        return "The evidence is too thin: some ranges of scores have hardly any audit answers."
    return None


def figures(strata: Sequence[Stratum]) -> dict[str, Interval | None]:
    """Precision, false alarms and missed attacks. A share of nothing is None."""
    counts = [_attacks(stratum) for stratum in strata]
    flows = sum(stratum.flows for stratum in strata)
    flagged = sum(stratum.flows for stratum in strata if stratum.flagged)

    def interval(figure: Callable[[float, float], float], most: float) -> Interval:
        def at(attacks: list[float]) -> float:
            caught = sum(n for n, stratum in zip(attacks, strata, strict=True) if stratum.flagged)
            return figure(caught, sum(attacks) - caught)

        likeliest = [count.value for count in counts]
        value = at(likeliest)
        moves = [
            at([*likeliest[:i], limit, *likeliest[i + 1 :]]) - value
            for i, count in enumerate(counts)
            for limit in (count.low, count.high)
        ]
        down, up = (math.hypot(*(m for m in moves if m * sign > 0)) for sign in (-1, 1))
        return Interval(value, max(value - down, 0), min(value + up, most))

    def false_alarms(caught: float, missed: float) -> float:
        return (flagged - caught) / max(flows - caught - missed, 1)

    return {
        "precision": interval(lambda caught, _: caught / flagged, 1) if flagged else None,
        "false_alarms": interval(false_alarms, 1),
        "missed": interval(lambda _, missed: missed, flows - flagged),
    }


def _attacks(stratum: Stratum) -> Interval:
    _, flows, attacks, benign, skipped = stratum
    seen = attacks + benign + skipped
    low, high = _fewest(flows, seen, attacks), flows - _fewest(flows, seen, benign)
    share = attacks / (attacks + benign) if attacks + benign else 0.5
    return Interval(min(max(flows * share, low), high), low, high)


def _fewest(flows: int, seen: int, hits: int) -> int:
    """The fewest of a kind among `flows` for which `hits` or more among `seen` is no surprise."""

    def plausible(total: int) -> bool:
        ways = (
            _log_choose(total, k) + _log_choose(flows - total, seen - k)
            for k in range(max(hits, seen - flows + total), min(seen, total) + 1)
        )
        every_way = _log_choose(flows, seen)
        return sum(math.exp(way - every_way) for way in ways) > _TAIL

    return bisect_left(range(flows + 1), True, key=plausible)


def _log_choose(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)
