import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm, rankdata

from siftwatch.strategies.coreset import coreset, coreset_by_class
from siftwatch.strategies.rarity import RaritySpace


@given(st.integers(0, 300), st.integers(1, 80), st.integers(1, 70), st.integers(1, 5))
def test_a_summary_is_bounded_and_keeps_the_total_weight(rows, size, features, levels):
    random = np.random.default_rng(rows)
    X, weights = random.integers(levels, size=(rows, features)) / 4, random.random(rows) + 0.1
    kept, carried = coreset(X, weights, size, seed=0)
    assert len(kept) <= size
    assert (np.diff(kept) > 0).all()
    assert (carried >= weights[kept]).all()
    assert carried.sum() == pytest.approx(weights.sum())


def test_rare_rows_outlive_many_merges_and_clusters_keep_their_weight():
    random = np.random.default_rng(0)
    kinds = random.random((12, 20))

    def draw(kind):
        return kinds[kind] + random.normal(0, 0.01, (len(kind), 20))

    kind = np.repeat([10, 11], 10)
    X, weights, totals = draw(kind), np.ones(20), np.bincount(kind)
    for seed in range(30):
        new = random.zipf(2, 10_000).clip(1, 10) - 1
        totals += np.bincount(new, minlength=12)
        X, kind = np.vstack([X, draw(new)]), np.append(kind, new)
        rows, weights = coreset(X, np.append(weights, np.ones(len(new))), 2000, seed)
        X, kind = X[rows], kind[rows]
    assert (kind >= 10).sum() == 20
    assert np.allclose(np.bincount(kind, weights), totals, rtol=0.01)


def test_no_weight_passes_between_classes():
    classes = np.repeat([0, 1, 3], [5000, 300, 1])
    X = np.random.default_rng(0).random((len(classes), 3))
    rows, weights = coreset_by_class(X, classes, np.ones(len(X)), 100, seed=0)
    assert len(rows) <= 103
    assert np.bincount(classes[rows], weights).tolist() == [5000, 300, 0, 1]


def test_the_rarity_space_is_normal_scores_plus_size():
    X = np.random.default_rng(0).geometric(0.6, (2000, 3)).clip(0, 7).astype(np.float32) / 8
    expected = norm.ppf((rankdata(X, axis=0) - 0.5) / len(X)) + X
    assert np.allclose(RaritySpace.fit(X).place(X), expected, atol=0.05)
