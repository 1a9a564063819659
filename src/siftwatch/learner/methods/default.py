"""The default method: find the rare families first, then sharpen the boundary."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from siftwatch.learner.method import Answers, Mask, Matrix, Method, Model, Picks, Pool, Rows
from siftwatch.learner.methods.default_model import (
    THRESHOLD,
    Examples,
    ForestModel,
    answers_forest,
    family_forest,
    rarity_forest,
)
from siftwatch.learner.methods.default_training import Unanswered, Votes
from siftwatch.models.forest import Floats, take_rows
from siftwatch.models.nearest import nearest
from siftwatch.strategies.coreset import coreset, coreset_by_class
from siftwatch.strategies.rarity import RaritySpace, out_of_place

CANDIDATES = 50_000  # rows that questions are chosen from
MOST_ANSWERS = 2000  # beyond this many, the answers are thinned to a coreset
OPENING = 60  # answers that go to finding families before any go to disputed flows
LIKELY_ATTACK = 0.6  # a score from the answers alone; above the half that a single answer can give
CENTRE_STRETCH = 1.3  # the pool's centre counts as an answered row, this many times further away
LEAST_DOUBT = 0.1  # added to every doubt, so a far row is asked about even if the trees are sure
SHORTLIST = 24  # best candidates that are tested for being singletons, for each question
REACH = 0.4  # how far outside the envelope is unfamiliar; a feature's range is about 1

EXPLORE = "Unlike anything answered so far."
TORN = "The answers so far cannot tell whether this is an attack."
SUSPECT = "Resembles a known attack, but differs from those answered."
TYPICAL = "Stands for many flows whose verdict is not yet sure."
DISPUTED = "Resembles a known attack, but is common enough to pass for ordinary traffic."
CONFIRM = "Stands for so many flows that it takes more than one answer to settle them."


class Candidates(NamedTuple):
    rows: Rows
    groups: Rows
    weights: NDArray[np.float64]
    X: Matrix
    placed: Matrix  # in the rarity space


class Default(Method):
    """Asks about rows that are far from every answer and that the answers leave in doubt.

    That is k-center greedy, weighted by a committee's disagreement.
    The attributes below are what the ablations in `benchmarks/answers_ablations.py` vary.
    """

    model_type = ForestModel
    grouped = True
    knows_behaviours = True

    explore_every = (3, 6)  # one question in so many goes by distance alone: opening, then later
    common = 0.15  # the share of likely attacks at which attacks are no longer rare
    dispute = 0.002  # the share of flows, likely attacks but not flagged, that is worth a question
    singleton_discount = 0.3  # of the merit of a row that has no near neighbour
    draws = 512  # background rows in each tree
    reliable_below = LIKELY_ATTACK  # the reliable-negative filter passes rows that score no more

    def __init__(self, pool: Pool, seed: int) -> None:
        super().__init__(pool, seed)
        self._unanswered = Unanswered(pool, seed, self.draws, self.reliable_below)
        self._sample_X = self._unanswered.sampled.X
        self._covered: tuple[Rows, Floats] | None = None
        self._gaps: dict[int, float] = {}

    def fit(self, answers: Answers) -> Model:
        rng = np.random.default_rng(self.seed)
        answered = self._examples(self._thinned(answers))
        votes = self._votes(answers)
        if answers.attacks.any():
            rows, _, weights, X, _ = self._candidates
            forest = self._unanswered.forest(answers, answered, votes, (rows, weights, X), rng)
        else:
            trusted = ~self.pool.suspected[self._unanswered.sample]
            forest = rarity_forest(self._sample_X[trusted], rng)
        envelope = self._unanswered.envelope(answers, votes)
        return ForestModel(THRESHOLD, forest, family_forest(answered, rng), envelope, REACH)

    def choose(self, answers: Answers, model: Model, open_rows: Mask, n: int) -> Picks:
        rows, groups, weights, X, placed = self._candidates
        open_rows = open_rows[rows]
        thinned, told = self._thinned(answers), len(answers.rows)
        rng = np.random.default_rng([self.seed, told])
        # Not the detector's score: its background would hide attacks that look ordinary.
        chance = answers_forest(self._examples(thinned), rng).predict(X)[0]
        doubt = np.minimum(chance, 1 - chance) + LEAST_DOUBT
        distance = self._distance_to(thinned.rows)
        unconfirmed = self._votes(answers).unconfirmed[groups]
        lots = weights / rng.exponential(size=len(rows))  # its argmax is a draw by weight
        # The first answers are of odd rows, and say little of how common attacks are.
        common = 2 * told >= OPENING and np.average(chance > 0.5, weights=weights) > self.common
        disputed = (chance > LIKELY_ATTACK) & (common or told >= OPENING)
        disputed[disputed] = model.score(take_rows(X, np.flatnonzero(disputed))) <= THRESHOLD

        picks, reasons = [], []
        # Turns count answers, so the mix is the same however many are asked at a time.
        for turn in range(told, told + n):
            if not open_rows.any():
                break
            if turn % 5 == 1 and (open_rows & unconfirmed).any():
                merit, reason = np.where(unconfirmed, distance * doubt, -1), CONFIRM
            elif turn % 5 == 3 and np.average(open_rows & disputed, weights=weights) > self.dispute:
                merit, reason = np.where(disputed, lots, -1), DISPUTED
            elif turn % 2 and common:
                merit, reason = distance * doubt * lots, TYPICAL
            elif turn % self.explore_every[turn >= OPENING] == 0:
                merit, reason = distance, EXPLORE
            else:
                merit = self._discount_singletons(distance * doubt * open_rows, distance)
                reason = ""
            pick = np.where(open_rows, merit, -1).argmax()
            picks.append(pick)
            reasons.append(reason or _reason(chance[pick]))
            open_rows &= groups != groups[pick]
            distance = np.minimum(distance, nearest(placed, placed[[pick]]))
        return Picks(rows[picks], reasons)

    def doubts(self, answers: Answers) -> Rows:
        thinned = self._thinned(answers)
        placed = self._space.place(take_rows(self.pool.X, thinned.rows))
        misplaced = np.isin(answers.rows, thinned.rows[out_of_place(placed, thinned.attacks)])
        outvoted = self._votes(answers).outvoted(self.pool.groups[answers.rows], answers.attacks)
        return answers.rows[misplaced | outvoted]

    def _votes(self, answers: Answers) -> Votes:
        return Votes.count(self.pool, self._unanswered.flows, answers)

    def _thinned(self, answers: Answers) -> Answers:
        if len(answers.rows) <= MOST_ANSWERS:
            return answers
        # The newest are left whole, so the thinned part and its distances seldom change.
        old = len(answers.rows) // 256 * 256
        X = take_rows(self.pool.X, answers.rows[:old])
        kept, carried = coreset_by_class(
            X, answers.classes[:old], answers.weights[:old], MOST_ANSWERS, self.seed
        )
        kept = np.append(kept, np.arange(old, len(answers.rows)))
        weights = np.append(carried, answers.weights[old:])
        return Answers(answers.rows[kept], answers.classes[kept], weights)

    def _examples(self, answers: Answers) -> Examples:
        return Examples(take_rows(self.pool.X, answers.rows), answers.classes, answers.weights)

    def _discount_singletons(self, merit: Floats, distance: Floats) -> Floats:
        """The merit of the best few candidates, less for singletons; zero for the rest.

        Odd benign rows tend to stand alone, where an attack leaves several like traces.
        """
        best = np.argpartition(-merit, min(SHORTLIST, len(merit) - 1))[:SHORTLIST]
        gaps = np.array([self._gap(candidate) for candidate in best.tolist()])
        alone = np.minimum(1, gaps / (distance[best] + 1e-6))
        favoured = np.zeros_like(merit)
        favoured[best] = merit[best] * (1 - self.singleton_discount * alone)
        return favoured

    def _gap(self, candidate: int) -> float:
        """The distance to the nearest candidate of another group."""
        if candidate not in self._gaps:
            groups, placed = self._candidates.groups, self._candidates.placed
            distance = nearest(placed, placed[[candidate]])
            self._gaps[candidate] = distance[groups != groups[candidate]].min(initial=np.inf)
        return self._gaps[candidate]

    def _distance_to(self, rows: Rows) -> Floats:
        """From each candidate to the nearest of these rows, or to the centre of the pool."""
        placed = self._candidates.placed
        if self._covered and np.array_equal(self._covered[0], rows[: len(self._covered[0])]):
            known, distance = self._covered
        else:
            centre = self._space.place(self._sample_X).mean(axis=0, keepdims=True)
            known, distance = rows[:0], CENTRE_STRETCH * nearest(placed, centre)
        new = self._space.place(take_rows(self.pool.X, rows[len(known) :]))
        distance = np.minimum(distance, nearest(placed, new))
        self._covered = rows, distance
        return distance

    @cached_property
    def _space(self) -> RaritySpace:
        return RaritySpace.fit(self._sample_X)

    @cached_property
    def _candidates(self) -> Candidates:
        rows, weights = coreset(self.pool.X, self.pool.weights, CANDIDATES, self.seed)
        X = take_rows(self.pool.X, rows)
        return Candidates(rows, self.pool.groups[rows], weights, X, self._space.place(X))


def _reason(chance: float) -> str:
    return EXPLORE if chance < 0.2 else TORN if chance < 0.8 else SUSPECT


class Random(Default):
    """The baseline: the same model, taught on flows drawn at random."""

    grouped = False

    def choose(self, answers: Answers, model: Model, open_rows: Mask, n: int) -> Picks:
        # Each row waits an exponential time, shorter the more flows it stands for.
        waits = np.random.default_rng([self.seed, 2]).exponential(size=len(open_rows))
        rows = np.flatnonzero(open_rows)
        rows = rows[np.argsort(waits[rows] / self.pool.weights[rows])[:n]]
        return Picks(rows, ["Drawn at random."] * len(rows))
