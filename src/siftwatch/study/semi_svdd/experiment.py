"""One seed of the experiment: the five methods of Table 2, and two ways to choose labels."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sklearn.svm import OneClassSVM

from siftwatch.learner import Learner
from siftwatch.learner.methods.semi_svdd import ROUND
from siftwatch.models import SVDD, DensityWeightedSVDD
from siftwatch.study.protocol import Labelled

GAMMA = 1 / 1.25
NU, UNSUPERVISED_NU, RANDOM_NU = 0.1, 0.15, 0.05
ACTIVE, RANDOM = "semi-svdd", "random-svdd"
SHARES = (0.005, 0.01, 0.07)  # of the training rows; the last is the paper's
RANDOM_SHARE = 0.1065


class Trial(NamedTuple):
    """One model's verdicts on the test rows."""

    method: str
    nu: float
    flagged: NDArray[np.bool_]
    on_boundary: int  # test rows
    answers: int = 0
    attacks_answered: int = 0
    rule_says_stop: bool | None = None


def budgets(rows: int) -> list[int]:
    return [round(share * rows) for share in SHARES]


def checkpoints(rows: int) -> list[int]:
    """Whole rounds, with one cut short wherever a budget falls."""
    return sorted({*range(0, budgets(rows)[-1], ROUND), *budgets(rows)})


def run_trials(train: Labelled, test: Labelled, seed: int) -> Iterator[Trial]:
    size, truth = len(train), train.attacks.astype(int)
    learner = Learner(train.flows, ACTIVE, seed, nu=NU, gamma=GAMMA)
    X, unseen = learner.pool.X, learner.encoder.transform(test.flows)

    for name, kind in ("svdd", SVDD), ("weighted-svdd", DensityWeightedSVDD):
        model = kind(nu=UNSUPERVISED_NU, gamma=GAMMA).fit(X)
        beyond = model.squared_distance(unseen) - model.squared_radius_
        on_boundary = np.abs(beyond) <= model.boundary_tolerance_
        yield Trial(name, UNSUPERVISED_NU, model.predict(unseen) < 0, int(on_boundary.sum()))
    peer = OneClassSVM(nu=UNSUPERVISED_NU, gamma=GAMMA).fit(X)
    decisions = peer.decision_function(unseen)
    yield Trial("oc-svm", UNSUPERVISED_NU, decisions <= 0, int((abs(decisions) <= peer.tol).sum()))

    def trial(method: str, nu: float, taught: Learner) -> Trial:
        model: Any = taught.model
        scores, answers = model.score(unseen), taught.answers
        on_boundary = np.count_nonzero(np.abs(model.sphere.score(unseen)) <= model.threshold)
        counts = int(on_boundary), len(answers.rows), int(answers.attacks.sum())
        return Trial(method, nu, scores > model.threshold, *counts)

    # Algorithm 1, run to the budget. What equation 12 advises is recorded, not obeyed.
    for count in checkpoints(size):
        rows = learner.ask(count - len(learner.answers.rows))
        learner.tell(rows, truth[rows])
        stop = None if count % ROUND else not learner.advice().go_on
        yield trial(ACTIVE, NU, learner)._replace(rule_says_stop=stop)

    # An answer labels all copies of its row, so chance wastes none on a copy either.
    shuffled = np.random.default_rng(seed).permutation(size)
    shuffled = shuffled[np.sort(np.unique(X[shuffled], axis=0, return_index=True)[1])]
    for nu, counts in (NU, checkpoints(size)), (RANDOM_NU, [round(RANDOM_SHARE * size)]):
        learner = Learner(train.flows, ACTIVE, seed, nu=nu, gamma=GAMMA)
        for count in counts:
            rows = shuffled[len(learner.answers.rows) : count]
            learner.tell(rows, truth[rows])
            yield trial(RANDOM, nu, learner)


def measure(trial: Trial, test: Labelled, seed: int) -> tuple[dict[str, Any], pl.DataFrame]:
    """A row of results.csv, with attacks as the positive class, and the rows of families.csv."""
    flagged, attacks = trial.flagged, test.attacks
    key = {"method": trial.method, "seed": seed, "answers": trial.answers}
    result = key | {
        "accuracy": float((flagged == attacks).mean()),
        "recall": float(flagged[attacks].mean()),
        "precision": float(attacks[flagged].mean()) if flagged.any() else None,
        "false_alarms": float(flagged[~attacks].mean()),
        "nu": trial.nu,
        "attacks_answered": trial.attacks_answered,
        "on_boundary": trial.on_boundary,
        "rule_says_stop": trial.rule_says_stop,
    }
    families = (
        pl.DataFrame({"family": test.labels, "flagged": flagged})
        .group_by("family")
        .agg(rows=pl.len(), flagged=pl.col("flagged").sum())
        .sort("family")
    )
    named = (pl.lit(value).alias(name) for name, value in (key | {"nu": trial.nu}).items())
    return result, families.select(*named, pl.all())
