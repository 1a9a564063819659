"""What the default detector may presume of the unanswered rows, and the forest grown on that."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from siftwatch.learner.method import Answers, Mask, Matrix, Pool, Rows
from siftwatch.learner.methods.default_model import (
    NEAR_MISS,
    TREES,
    Examples,
    answers_forest,
    attack_forest,
)
from siftwatch.models.envelope import Envelope
from siftwatch.models.forest import Forest, take_rows

SAMPLE = 8192  # rows that stand for the pool's ordinary traffic
LARGEST_GROUP = 0.05  # of the flows: a flood counts for no more than this in the sample
FEWEST_BENIGN = 8  # examples that the reliable-negative filter needs, or it would reject all rows
TRIAL_TREES = 32  # in each forest that only decides what the detector learns from
CLUSTER_FLOWS = 30  # so many near misses in one group and day are no accident
FEW_FLOWS = 100  # a smaller group is never huge, however small the pool
MANY_FLOWS = 1000  # a larger one always is
HUGE, MAJOR, DOMINANT = 0.005, 0.02, 0.2  # shares of the pool's flows


@dataclass(frozen=True)
class Votes:
    """What the answers say of each group. A huge group is never decided by one answer."""

    attack: NDArray[np.int64]
    benign: NDArray[np.int64]
    flows: NDArray

    @classmethod
    def count(cls, pool: Pool, flows: NDArray, answers: Answers) -> "Votes":
        groups, attacks = pool.groups[answers.rows], answers.attacks
        return cls(
            np.bincount(groups[attacks], minlength=len(flows)),
            np.bincount(groups[~attacks], minlength=len(flows)),
            flows,
        )

    @property
    def suspect(self) -> Mask:
        """Not to be presumed benign. In a huge group that takes two answers, and half of all."""
        return np.where(self._huge, self.attack >= np.maximum(2, self.benign), self.attack > 0)

    @property
    def condemned(self) -> Mask:
        """Presumed to be attacks. In a huge group one benign answer may be a mistake."""
        return self.suspect & (self.benign <= self._huge)

    @property
    def unconfirmed(self) -> Mask:
        """Too large to rest on the answers that it has."""
        answers = self.attack + self.benign
        return (
            (self._huge & (self.attack > 0) & (answers < 3))
            | (self._holds(MAJOR) & (answers == 1))
            | (self._holds(DOMINANT) & (answers == 0))
        )

    def outvoted(self, groups: Rows, attacks: Mask) -> Mask:
        """Which answers stand alone against two or more in their group."""
        agree = np.where(attacks, self.attack[groups], self.benign[groups])
        return (agree == 1) & (self.attack[groups] + self.benign[groups] > 2)

    @property
    def _huge(self) -> Mask:
        return self._holds(HUGE) | (self.flows >= MANY_FLOWS)

    def _holds(self, share: float) -> Mask:
        return self.flows >= max(FEW_FLOWS, share * self.flows.sum())


class Unanswered:
    """The pool as a source of presumed examples: a benign background, and presumed attacks.

    Each tree draws up to `draws` rows of the background. It holds only rows that the answers
    alone score at most `reliable_below`.
    """

    def __init__(self, pool: Pool, seed: int, draws: int, reliable_below: float) -> None:
        self._pool, self._draws, self._reliable_below = pool, draws, reliable_below
        self.flows = np.bincount(pool.groups, pool.weights)  # in each group
        damping = np.minimum(1, LARGEST_GROUP * pool.weights.sum() / self.flows[pool.groups])
        chances = pool.weights * damping
        if pool.suspected.any():
            # Suspected rows leave their share to the ordinary rows of their group. Otherwise each
            # false alarm would thin the background around it, and cause more.
            trusted = np.bincount(pool.alike, chances * ~pool.suspected)
            gains = np.bincount(pool.alike, chances) / trusted.clip(1e-9)
            chances *= np.where(pool.suspected, 1, gains[pool.alike])
            # They fill half of the sample at most, so that a background is left.
            odds = chances[~pool.suspected].sum() / chances[pool.suspected].sum()
            chances[pool.suspected] *= min(1, odds)
        self._chances = chances / chances.sum()
        self.sample = np.random.default_rng(seed).choice(len(chances), SAMPLE, p=self._chances)
        self.sampled = Examples.presumed(pool.X, self.sample, attack=False)

    def forest(
        self,
        answers: Answers,
        answered: Examples,
        votes: Votes,
        coreset: tuple[Rows, NDArray[np.float64], Matrix],
        rng: np.random.Generator,
    ) -> Forest:
        """The forest that scores flows, grown in two passes.

        An unanswered repeat of a known attack would pass for benign in the background, and the
        trees would learn to ignore it. A trial forest still scores it as a near miss, since
        many trees never draw it. So clusters of near misses, counted on the pool's `coreset`,
        leave the background. If a cluster was also suspected on arrival, the rows that score
        above its mean are presumed to be attacks.
        """
        pool, group_days = self._pool, self._group_days
        reliable = self._reliable_negatives(answers, answered, votes, rng)
        background = self.sampled[reliable]
        # An answer speaks for its group on that day. Other days' flows may be innocent.
        attacks = votes.condemned[pool.groups]
        attacks &= np.isin(group_days, group_days[answers.rows[answers.attacks]])
        attacks[answers.rows] = False
        trial = self._bagging(answered, background, attacks, rng, TRIAL_TREES)

        rows, weights, X = coreset
        scores, cells = trial.predict(X)[0], group_days[rows]
        near = weights * (scores > NEAR_MISS)
        flows = np.bincount(cells, near, len(group_days))
        clustered = (flows >= CLUSTER_FLOWS)[group_days] & (votes.attack == 0)[pool.groups]
        missed = trial.predict(background.X)[0] > NEAR_MISS
        if (leaving := missed & clustered[self.sample[reliable]]).any():
            background = background[~leaving]

        repeats = rows[scores * flows[cells] >= np.bincount(cells, scores * near)[cells]]
        repeats = repeats[(clustered & pool.suspected & (votes.benign == 0)[pool.groups])[repeats]]
        if len(repeats):
            # The answers alone must agree, or the detector could learn from its own mistakes.
            second_opinion = answers_forest(answered, rng).predict(take_rows(pool.X, repeats))[0]
            attacks[repeats] = second_opinion > NEAR_MISS
        return self._bagging(answered, background, attacks, rng, TREES)

    def envelope(self, answers: Answers, votes: Votes) -> Envelope:
        """The box of ordinary traffic. An attack answer can only shrink it."""
        if not answers.attacks.any():
            return self._envelope
        ordinary = ~self._pool.suspected & ~votes.suspect[self._pool.groups]
        ordinary[answers.rows] = ~answers.attacks
        return self._envelope.narrowed(self._pool.X, ordinary, self._graded)

    def _reliable_negatives(
        self, answers: Answers, answered: Examples, votes: Votes, rng: np.random.Generator
    ) -> Mask:
        """The sampled rows that nothing speaks against, which can be presumed benign."""
        pool, sample = self._pool, self.sample
        doubtful = votes.suspect[pool.groups[sample]] | pool.suspected[sample]
        reliable = ~doubtful & ~np.isin(sample, answers.rows)
        # Where attacks are common they must leave, or they would teach the trees to ignore them.
        presumed = self.sampled[reliable]
        stand_ins = int(np.clip(FEWEST_BENIGN - (~answers.attacks).sum(), 0, len(presumed)))
        trees = attack_forest(answered, [(presumed, stand_ins)], rng, TRIAL_TREES, 8, halves=True)
        return reliable & (trees.predict(self.sampled.X)[0] <= self._reliable_below)

    def _bagging(
        self,
        answered: Examples,
        background: Examples,
        attacks: Mask,
        rng: np.random.Generator,
        trees: int,
    ) -> Forest:
        """Trees that learn the answers, a draw of the background and one of presumed attacks."""
        pool = self._pool
        # In a small pool the same attacks would be drawn by most trees, and pass for benign.
        flows = self.flows.sum() * len(background) / SAMPLE
        draws = min(self._draws, int(np.ceil(flows / 16)))
        unanswered = [(background, draws)]
        # A group of n flows gives each tree at least √n / 6 rows, so new logs cannot dilute it.
        rows = np.flatnonzero(attacks)
        least = pool.weights[rows] / np.sqrt(self.flows[pool.groups[rows]]) / 6
        shares = np.maximum(least, draws * self._chances[rows])
        if draws := min(self._draws, round(shares.sum())):
            rows = rng.choice(rows, SAMPLE // 4, p=shares / shares.sum())
            unanswered.append((Examples.presumed(pool.X, rows, attack=True), draws))
        return attack_forest(answered, unanswered, rng, trees)

    @cached_property
    def _group_days(self) -> Rows:
        """For each row, a number that it shares with its group's rows of the same day."""
        groups, days = self._pool.groups, self._pool.days
        return np.unique(groups * (days.max() + 1) + days, return_inverse=True)[1]

    @cached_property
    def _envelope(self) -> Envelope:
        return Envelope.around(self._pool.X, ~self._pool.suspected)

    @cached_property
    def _graded(self) -> Mask:
        """The features that are not just 0 or 1. A rare service or state alone is no alert."""
        trusted = ~self._pool.suspected
        return np.array([((x != 0) & (x != 1) & trusted).any() for x in self._pool.X.T])
