"""What every strategy promises."""

import doctest

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from siftwatch import SiftwatchError, strategies
from siftwatch.models import SigmoidNetwork
from siftwatch.strategies import Strategy

NAMES = [name for name in strategies.__all__ if isinstance(getattr(strategies, name), Strategy)]
X = np.random.default_rng(0).normal(size=(60, 3))
Y = (X[:, 0] > 0).astype(int)
TOLD = np.arange(20)


@pytest.fixture(params=NAMES)
def strategy(request):
    return getattr(strategies, request.param)


@pytest.fixture
def network():
    return SigmoidNetwork(4, epochs=30)


def assert_valid(picks, count, told):
    assert picks.dtype == np.int64
    assert len(picks) == len(set(picks) - set(told)) == count


@pytest.mark.parametrize("labels", [[], [0], [1, 1, 1]])
def test_without_two_classes_the_choice_is_random(strategy, network, labels):
    told = list(range(len(labels)))
    first, second = (strategy(network, X, told, labels, 8, seed=seed) for seed in (0, 1))
    assert_valid(first, 8, told)
    assert set(first) != set(second)


@pytest.mark.parametrize("labels", [[0, 1], [0, 0, 0, 1], ["dos", "benign", "scan", "dos"]])
def test_members_may_see_only_some_classes(strategy, network, labels):
    told = np.arange(len(labels))
    picks, utilities = strategy.rank(network, X, told, labels, 5)
    assert_valid(picks, 5, told)
    assert np.isfinite(utilities).all()


def test_the_picks_are_the_most_useful_open_rows_in_order(strategy, network):
    allowed = np.arange(60) % 2 == 0
    picks, utilities = strategy.rank(network, X, TOLD, Y[TOLD], 6, allowed=allowed)
    assert set(picks) <= set(range(20, 60, 2))
    assert utilities[picks].tolist() == sorted(utilities[20::2], reverse=True)[:6]
    assert allowed[0]  # the caller's mask is untouched


@pytest.mark.parametrize(("told", "n", "count"), [(20, 0, 0), (57, 10, 3), (60, 10, 0)])
def test_a_batch_is_cut_to_the_pool(strategy, network, told, n, count):
    assert_valid(strategy(network, X, np.arange(told), Y[:told], n), count, range(told))


def test_duplicates_tie_and_ties_fall_by_the_seed(strategy, network):
    pool = np.vstack([X[TOLD], np.ones((40, 3))])
    first, second = (strategy(network, pool, TOLD, Y[TOLD], 8, seed=seed) for seed in (0, 1))
    assert_valid(first, 8, TOLD)
    assert set(first) != set(second)


def test_a_seed_fixes_the_result_and_leaves_the_classifier_alone(strategy, network):
    first, second = (strategy(network, X, TOLD, Y[TOLD], 8, seed=3) for _ in range(2))
    assert first.tolist() == second.tolist()
    assert vars(network) == vars(SigmoidNetwork(4, epochs=30))


@pytest.mark.parametrize("name", [name for name in NAMES if name != "gradient_length"])
@pytest.mark.parametrize(
    ("classifier", "weights"),
    [
        (KNeighborsClassifier(3), None),
        (DecisionTreeClassifier(), np.linspace(1, 2, 20)),
        (make_pipeline(StandardScaler(), LogisticRegression()), np.linspace(1, 2, 20)),
    ],
)
def test_any_classifier_with_probabilities_will_do(name, classifier, weights):
    picks = getattr(strategies, name)(classifier, X, TOLD, Y[TOLD], 5, weights=weights)
    assert_valid(picks, 5, TOLD)


def test_gradient_length_says_what_it_needs():
    with pytest.raises(SiftwatchError, match="needs a SigmoidNetwork"):
        strategies.gradient_length(LogisticRegression(), X, TOLD, Y[TOLD], 5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X[:, 0], [0], [0], 1), "two dimensions"),
        ((X, [60], [0], 1), "from 0 to 59"),
        ((X, [0, 1], [0], 1), "1 labels for 2 rows"),
        ((X, [0], [0], -1), "-1 rows"),
        ((X, [0, 1], ["a", "b"], 1), "other classes"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(SiftwatchError, match=message):
        strategies.margin(LogisticRegression().fit(X, Y), *arguments)


def test_the_docstring_example_runs():
    from siftwatch.strategies import strategy

    assert doctest.testmod(strategy) == (0, 4)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_pipeline_may_pick_a_frames_columns_by_name(frame):
    by_name = make_column_transformer((StandardScaler(), ["a", "b", "c"]))
    named, plain = (
        make_pipeline(first, LogisticRegression()) for first in (by_name, StandardScaler())
    )
    picks = strategies.committee(named, frame(dict(zip("abc", X.T, strict=True))), TOLD, Y[TOLD], 5)
    assert picks.tolist() == strategies.committee(plain, X, TOLD, Y[TOLD], 5).tolist()
