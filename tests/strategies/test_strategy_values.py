"""Each strategy against a case worked by hand, and against scikit-activeml."""

from math import log

import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.datasets import make_blobs
from sklearn.linear_model import LogisticRegression

from siftwatch import strategies
from siftwatch.models import SigmoidNetwork


class Scripted(ClassifierMixin, BaseEstimator):
    """Each fit takes the next table of probabilities, and records what it was taught."""

    def __init__(self, script=None):
        self.script = script

    def fit(self, X, y):
        self.table_, self.classes_ = self.script(X[:, 0].tolist(), y.tolist()), np.unique(y)
        return self

    def predict_proba(self, X):
        return self.table_[X[:, 0]]


def play(strategy, labels, *tables, n=1):
    """Rows are their own numbers. A table is (rows, classes), or each row's chance of class 1."""
    tables, lessons = [np.array(table, float) for table in tables], []

    def script(rows, targets):
        table = tables[len(lessons)]
        lessons.append((rows, targets))
        return table if table.ndim == 2 else np.column_stack([1 - table, table])

    X = np.arange(len(tables[0]))[:, None]
    picks, utilities = strategy.rank(Scripted(script), X, range(len(labels)), labels, n)
    return picks.tolist(), utilities[len(labels) :], lessons


def entropy_of(*shares):
    return -sum(share * log(share) for share in shares)


def test_uncertainty_takes_the_outputs_nearest_one_half():
    picks, utilities, _ = play(strategies.uncertainty, [0, 1], [0.5, 0.5, 0.9, 0.4, 0.55], n=2)
    assert picks == [4, 3]
    assert utilities == pytest.approx([-0.4, -0.1, -0.05])


@pytest.mark.parametrize(
    ("strategy", "pick", "utility"),
    [
        (strategies.least_confidence, 3, 0.55),
        (strategies.margin, 4, 1.0),
        (strategies.entropy, 5, entropy_of(0.5, 0.25, 0.25)),
    ],
)
def test_with_three_classes_the_measures_part_ways(strategy, pick, utility):
    table = [*np.eye(3), [0.45, 0.44, 0.11], [0.5, 0.5, 0], [0.5, 0.25, 0.25]]
    picks, utilities, _ = play(strategy, [0, 1, 2], table)
    assert picks == [pick]
    assert utilities.max() == pytest.approx(utility)


TOLD = [0, 1, 0, 1]
FIRST, SECOND = [*TOLD, 0.9, 0.1, 0.2, 0.6], [*TOLD, 0.3, 0.6, 0.2, 0.7]
BASE = [*TOLD, 0.6, 0.3, 0.9, 0.5]


def test_committee_splits_the_labels_in_order_and_takes_the_widest_difference():
    picks, utilities, lessons = play(strategies.committee, TOLD, FIRST, SECOND, n=2)
    assert [rows for rows, _ in lessons] == [[0, 1], [2, 3]]
    assert utilities == pytest.approx([0.6, 0.5, 0, 0.1])
    assert picks == [4, 5]


def test_labels_after_the_initial_hundred_go_to_each_member_in_turn():
    *_, lessons = play(strategies.committee, [0, 1] * 52, [0.5] * 105, [0.5] * 105)
    assert [rows for rows, _ in lessons] == [[*range(50), 100, 102], [*range(50, 100), 101, 103]]


def test_model_change_compares_the_committees_mean_with_the_base():
    picks, utilities, lessons = play(strategies.model_change, TOLD, FIRST, SECOND, BASE, n=2)
    assert lessons[2] == ([0, 1, 2, 3], TOLD)
    assert utilities == pytest.approx([0, 0.05, 0.7, 0.15])
    assert picks == [6, 7]


def test_model_change_steps_teaches_the_disputed_rows_by_the_committees_vote():
    new = [*TOLD, 1, 0, 0.8, 0]
    tables = BASE, FIRST, SECOND, new
    picks, utilities, lessons = play(strategies.model_change_steps, TOLD, *tables, n=2)
    assert lessons[3] == ([4, 5], [1, 0])  # their mean outputs are 0.6 and 0.35
    assert utilities == pytest.approx([0.4, 0.3, 0.1, 0.5])
    assert picks == [7, 4]


MANY = [0, 1] * 10
# On the first open row the five members vote 3 to 2, on the second 4 to 1: the paper's example.
VOTES = [[0.9, 0.9], [0.9, 0.9], [0.9, 0.9], [0.1, 0.9], [0.1, 0.1]]


def kl_by_hand(outputs, say):
    mean = np.dot(say, outputs)
    return np.dot(say, [p * log(p / mean) + (1 - p) * log((1 - p) / (1 - mean)) for p in outputs])


def test_bagging_draws_bootstrap_samples_and_counts_votes():
    tables = [MANY + votes for votes in VOTES]
    picks, utilities, lessons = play(strategies.bagging_vote_entropy, MANY, *tables)
    assert all(len(set(rows)) < len(rows) == 20 for rows, _ in lessons)
    assert utilities == pytest.approx([entropy_of(0.6, 0.4), entropy_of(0.8, 0.2)])
    assert picks == [20]
    _, utilities, _ = play(strategies.bagging_kl, MANY, *tables)
    assert utilities == pytest.approx([kl_by_hand(row, [0.2] * 5) for row in np.transpose(VOTES)])


def test_boosting_dwells_on_mistakes_and_weighs_its_members():
    tables = [MANY + votes for votes in VOTES]
    tables[0][0] = 1  # the first member gets one row wrong, the rest none
    odds = [19.5 / 1.5] + [20.5 / 0.5] * 4
    say = np.log(odds) / np.log(odds).sum()
    _, utilities, lessons = play(strategies.boosting_vote_entropy, MANY, *tables)
    later = [row for rows, _ in lessons[1:] for row in rows]
    assert later.count(0) / len(later) == pytest.approx(13 / (13 + 19), abs=0.12)
    ayes = say[:3].sum(), say[:4].sum()
    assert utilities == pytest.approx([entropy_of(aye, 1 - aye) for aye in ayes])
    _, utilities, _ = play(strategies.boosting_kl, MANY, *tables)
    assert utilities == pytest.approx([kl_by_hand(row, say) for row in np.transpose(VOTES)])


def test_gradient_length_of_a_single_unit():
    # With weights of zero o = 1/2, and either label gives 2 · |o - y| · o(1 - o) · |(x, 1)|.
    X = np.array([[1.0, 0], [0, 1], [2, 2], [4, 8]])
    unit = SigmoidNetwork((), epochs=0, standardize=False).fit(X[:2], [0, 1])
    unit.layers_.weights[:] = 0
    picks, utilities = strategies.gradient_length.rank(unit, X, [0, 1], [0, 1], 1)
    assert utilities[2:] == pytest.approx([3 / 4, 9 / 4])
    assert picks.tolist() == [3]


@pytest.fixture(scope="module")
def peer():
    pytest.importorskip("skactiveml.classifier")
    pytest.importorskip("skactiveml.pool")
    return pytest.importorskip("skactiveml")


def blobs(classes):
    X, y = make_blobs(150, centers=classes, cluster_std=4, random_state=1)
    return X, y, np.where(np.arange(150) < 45, y, np.nan)


@pytest.mark.parametrize(
    ("ours", "theirs", "classes"),
    [
        (strategies.uncertainty, "least_confident", 2),
        (strategies.least_confidence, "least_confident", 3),
        (strategies.margin, "margin_sampling", 3),
        (strategies.entropy, "entropy", 3),
    ],
)
def test_confidence_picks_what_scikit_activeml_picks(peer, ours, theirs, classes):
    X, y, known = blobs(classes)
    wrapped = peer.classifier.SklearnClassifier(LogisticRegression(), classes=range(classes))
    expected = peer.pool.UncertaintySampling(theirs).query(X, known, wrapped, batch_size=10)
    assert ours(LogisticRegression(), X, range(45), y[:45], 10).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(strategies.bagging_kl, "KL_divergence"), (strategies.bagging_vote_entropy, "vote_entropy")],
)
def test_the_same_members_disagree_as_in_scikit_activeml(peer, ours, theirs):
    X, y, known = blobs(3)
    lessons = []

    class Recorded(LogisticRegression):
        def fit(self, X, y):
            lessons.append((X, y))
            return super().fit(X, y)

    _, utilities = ours.rank(Recorded(), X, range(45), y[:45], 1)
    members = [
        peer.classifier.SklearnClassifier(LogisticRegression(), classes=range(3)).fit(*lesson)
        for lesson in lessons
    ]
    _, expected = peer.pool.QueryByCommittee(theirs).query(
        X, known, members, fit_ensemble=False, return_utilities=True
    )
    assert utilities[45:].max() > 0.01
    assert utilities[45:] == pytest.approx(expected[0, 45:], abs=1e-5)
