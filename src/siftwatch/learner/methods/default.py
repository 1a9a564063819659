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
    attack_forest,
    family_forest,
    rarity_forest,
)
from siftwatch.learner.methods.default_votes import Votes
from siftwatch.models.envelope import Envelope
from siftwatch.models.forest import Floats, take_rows
from siftwatch.models.nearest import nearest
from siftwatch.strategies.coreset import coreset, coreset_by_class
from siftwatch.strategies.rarity import RaritySpace, out_of_place

CANDIDATES = 50_000  # rows that questions are chosen from
MOST_ANSWERS = 2000  # beyond this many, crowds of like answers are thinned
OPENING = 60  # answers that go to finding families before any go to settling crowds
CONVICTED = 0.6  # a score from the answers alone; above the half that one answer can give a jury
CENTRE_STRETCH = 1.3  # the pool's centre counts as an answer, but as a distant one
LEAST_DOUBT = 0.1  # keeps the rows that the trees are sure of in the running
SHORTLIST = 24  # rows whose company is looked into, for each question
SAMPLE = 8192  # rows that stand for the pool's ordinary traffic
LARGEST_GROUP = 0.05  # of the flows: a flood counts for no more than this in the sample
BACKGROUND_WEIGHT = 1 / 6  # of an unanswered row, against an answer's 1
FEWEST_BENIGN = 8  # examples that a jury needs, or it would convict everything
# How far outside the pool's range is unfamiliar. Until an attack is known this is the only
# kind of alert, so it is quicker to speak.
REACH, FIRST_REACH = 0.75, 0.4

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

    The attributes below are what the ablations in `benchmarks/answers_ablations.py` vary.
    """

    model_type = ForestModel
    grouped = True

    explore_every = (3, 6)  # one question in so many goes by distance alone: opening, then later
    common = 0.15  # the share of suspected flows at which attacks are no longer rare
    dispute = 0.002  # the share of flows, suspected but not flagged, that is worth a question
    loner_discount = 0.3  # of the merit of a row whose answer would speak for no other
    draws = 512  # background rows in each tree
    conviction = CONVICTED  # rows that the jury scores above this leave the background

    def __init__(self, pool: Pool, seed: int) -> None:
        super().__init__(pool, seed)
        self._flows = np.bincount(pool.groups, pool.weights)
        damping = np.minimum(1, LARGEST_GROUP * pool.weights.sum() / self._flows[pool.groups])
        chances = pool.weights * damping
        rng = np.random.default_rng(seed)
        self._sample = rng.choice(len(chances), SAMPLE, p=chances / chances.sum())
        self._sample_X = take_rows(pool.X, self._sample)
        self._covered: tuple[Rows, Floats] | None = None
        self._gaps: dict[int, float] = {}

    def fit(self, answers: Answers) -> Model:
        rng = np.random.default_rng(self.seed)
        answered = self._examples(self._thinned(answers))
        if answers.attacks.any():
            background = self._background(answers, answered, rng)
            # In a small pool the same attacks would be drawn by most trees, and pass for benign.
            flows = self._flows.sum() * len(background) / SAMPLE
            draws = min(self.draws, int(np.ceil(flows / 16)))
            forest, reach = attack_forest(answered, background, draws, rng), REACH
        else:
            forest, reach = rarity_forest(self._sample_X, rng), FIRST_REACH
        return ForestModel(THRESHOLD, forest, family_forest(answered, rng), self._envelope, reach)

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
        lots = weights / rng.exponential(size=len(rows))  # the largest is a draw by weight
        # The first answers are of odd rows, and say little of how common attacks are.
        common = 2 * told >= OPENING and np.average(chance > 0.5, weights=weights) > self.common
        disputed = (chance > CONVICTED) & (common or told >= OPENING)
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
                merit, reason = self._favour_company(distance * doubt * open_rows, distance), ""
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
        return Votes.count(self.pool, self._flows, answers)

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

    def _background(
        self, answers: Answers, answered: Examples, rng: np.random.Generator
    ) -> Examples:
        """Unanswered rows, presumed benign unless the answers say otherwise."""
        votes, groups = self._votes(answers), self.pool.groups[self._sample]
        classes = votes.condemned[groups].astype(np.int64)
        presumed = Examples(self._sample_X, classes, np.full(SAMPLE, BACKGROUND_WEIGHT))
        mixed = (votes.suspect[groups] | self.pool.suspected[self._sample]) & (classes == 0)
        presumed = presumed[~np.isin(self._sample, answers.rows) & ~mixed]
        # Where attacks are common they must leave, or they would teach the trees to ignore them.
        stand_ins = int(np.clip(FEWEST_BENIGN - (~answers.attacks).sum(), 0, len(presumed)))
        jury = attack_forest(answered, presumed, stand_ins, rng, trees=32, tries=8, halves=True)
        convicted = jury.predict(presumed.X)[0] > self.conviction
        return presumed[~convicted | (presumed.classes > 0)]

    def _favour_company(self, merit: Floats, distance: Floats) -> Floats:
        """The merit of the best few candidates, less for loners; zero for the rest.

        Odd benign rows tend to stand alone, where an attack leaves several like traces.
        """
        best = np.argpartition(-merit, min(SHORTLIST, len(merit) - 1))[:SHORTLIST]
        gaps = np.array([self._gap(candidate) for candidate in best.tolist()])
        alone = np.minimum(1, gaps / (distance[best] + 1e-6))
        favoured = np.zeros_like(merit)
        favoured[best] = merit[best] * (1 - self.loner_discount * alone)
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
    def _envelope(self) -> Envelope:
        return Envelope.around(take_rows(self.pool.X, np.flatnonzero(~self.pool.suspected)))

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
