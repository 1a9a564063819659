"""The default method: find the rare families first, then sharpen the boundary."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from siftwatch.learner.method import Answers, Matrix, Method, Model, Picks, Rows
from siftwatch.models.forest import Floats, Forest
from siftwatch.models.forest_growth import grow
from siftwatch.models.nearest import nearest


@dataclass(frozen=True)
class ForestModel(Model):
    forest: Forest
    shares: Floats  # (classes, trees, leaves) each class's share of each leaf
    centre: Floats

    def score(self, X: Matrix) -> Floats:
        if len(self.shares) == 1:
            distance = nearest(X, self.centre)
            return 0.5 * distance / (1 + distance)
        return 1 - self.forest.average(X, self.shares[:1])[0]

    def classify(self, X: Matrix) -> Rows:
        if len(self.shares) == 1:
            return super().classify(X)
        return self.forest.average(X, self.shares[1:]).argmax(axis=0) + 1


class Default(Method):
    model_type = ForestModel
    grouped = True

    def fit(self, answers: Answers) -> Model:
        X = self.pool.X
        forest, mass = grow(X[answers.rows], answers.classes, answers.weights, self.seed)
        shares = mass / np.maximum(mass.sum(axis=0), 1e-30)
        return ForestModel(0.5, forest, shares, X.mean(axis=0, keepdims=True))

    def choose(self, answers: Answers, model: Model, open_rows: NDArray[np.bool_], n: int) -> Picks:
        X, groups = self.pool.X, self.pool.groups
        p = model.score(X)
        doubt = 4 * p * (1 - p)
        distance = np.minimum(nearest(X, X[answers.rows[-500:]]), 1e3)
        open_rows = open_rows.copy()
        rows, reasons = [], []
        while len(rows) < n and open_rows.any():
            row = np.where(open_rows, (doubt + 0.02) * distance, -1).argmax()
            rows.append(row)
            torn = answers.attacks.any() and doubt[row] > 0.6
            reasons.append(
                "The detector cannot tell." if torn else "Unlike anything answered so far."
            )
            open_rows &= groups != groups[row]
            distance = np.minimum(distance, nearest(X, X[[row]]))
        return Picks(np.array(rows, np.int64), reasons)


class Random(Default):
    """The baseline: the same model, taught on flows drawn at random."""

    grouped = False

    def choose(self, answers: Answers, model: Model, open_rows: NDArray[np.bool_], n: int) -> Picks:
        # Each row waits an exponential time, shorter the more flows it stands for.
        waits = np.random.default_rng(self.seed).exponential(size=len(open_rows))
        rows = np.flatnonzero(open_rows)
        rows = rows[np.argsort(waits[rows] / self.pool.weights[rows])[:n]]
        return Picks(rows, ["Drawn at random."] * len(rows))
