"""scikit-activeml's strategies around scikit-learn's extra trees, as siftwatch methods.

They go through the same `Learner` and the same features as siftwatch, and see only whether an
answer is an attack.
"""

import warnings
from dataclasses import dataclass
from functools import partial

import numpy as np
from skactiveml.classifier import SklearnClassifier
from skactiveml.pool import Badge, CoreSet, Falcun, RandomSampling, UncertaintySampling
from sklearn.ensemble import ExtraTreesClassifier

from siftwatch.learner.method import Method, Model, Picks

STRATEGIES = {
    "Random": RandomSampling,
    "Margin": partial(UncertaintySampling, method="margin_sampling"),
    "Falcun": Falcun,
    "BADGE": Badge,
    "CoreSet": CoreSet,
}


@dataclass(frozen=True)
class Trees(Model):
    classifier: SklearnClassifier

    def score(self, X):
        with warnings.catch_warnings(action="ignore"):  # It warns while it has no labels.
            return self.classifier.predict_proba(X)[:, 1]


class Peer(Method):
    model_type = Trees

    def __init__(self, pool, seed, strategy):
        super().__init__(pool, seed)
        self.strategy = STRATEGIES[strategy](random_state=seed)
        self.X = np.ascontiguousarray(pool.X)

    def fit(self, answers):
        trees = ExtraTreesClassifier(100, random_state=self.seed)
        classifier = SklearnClassifier(trees, classes=[0, 1], random_state=self.seed)
        with warnings.catch_warnings(action="ignore"):
            return Trees(0.5, classifier.fit(self.X, self._labels(answers)))

    def choose(self, answers, model, open_rows, n):
        blind = isinstance(self.strategy, RandomSampling | CoreSet)
        given = {} if blind else {"clf": model.classifier, "fit_clf": False}
        with warnings.catch_warnings(action="ignore"):
            rows = self.strategy.query(self.X, self._labels(answers), batch_size=n, **given)
        return Picks(np.asarray(rows, np.int64), [""] * n)

    def _labels(self, answers):
        labels = np.full(len(self.X), np.nan)
        labels[answers.rows] = answers.attacks
        return labels
