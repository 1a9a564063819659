from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from scipy import stats

from siftwatch import Learner, SiftwatchError
from siftwatch.features.context import with_context
from siftwatch.flows import FLOW_SCHEMA
from siftwatch.learner.method import Method, Model, Picks
from siftwatch.study.intervals import estimate
from siftwatch.study.protocol import (
    Labelled,
    Split,
    analyst,
    distinct,
    in_time_order,
    labelled,
    review,
    run,
    split,
    thin,
)


def numbered(**sizes):
    labels = pl.Series([name for name, size in sizes.items() for _ in range(size)])
    return Labelled(pl.DataFrame({"x": np.arange(len(labels), dtype=float)}), labels)


@dataclass(frozen=True)
class FirstColumn(Model):
    def score(self, X):
        return X[:, 0]


class InOrder(Method):
    """Asks from the top, and scores by the first column whatever it is told."""

    log_scale = False

    def fit(self, answers):
        return FirstColumn(0.5)

    def choose(self, answers, model, open_rows, n):
        return Picks(np.flatnonzero(open_rows)[:n], [""] * n)


def test_labels_ids_and_unlabelled_rows_are_left_out():
    frame = pl.DataFrame(
        {
            "id": [1, 2, 3],
            "size": [5, 6, 7],
            "My Call": ["normal", "", "dos"],
            "label": [0, 0, 1],
            "type": ["a", "b", "c"],
        }
    )
    data = labelled(frame, "my call")
    assert data.flows.to_dict(as_series=False) == {"size": [5, 7]}
    assert data.labels.to_list() == ["benign", "dos"]


@pytest.mark.parametrize("in_order", [False, True])
def test_no_row_is_on_both_sides(in_order):
    x = np.random.default_rng(0).integers(200, size=3000)
    frame = pl.DataFrame({"id": range(3000), "x": x, "label": (x > 150).astype(int)})
    pool, test = split(labelled(frame), 0, in_order=in_order)
    assert sorted([*pool.flows["x"], *test.flows["x"]]) == list(range(200))
    assert (test.attacks == (test.flows["x"] > 150).to_numpy()).all()


def test_in_order_the_earlier_half_teaches():
    times = [f"2024-03-{day:02} 10:00:00" for day in (9, 2, 30, 11)]
    frame = pl.DataFrame({"timestamp": times, "day": [9, 2, 30, 11], "label": [0, 1, 0, 1]})
    pool, test = split(labelled(in_time_order(frame)), 0, in_order=True)
    assert (set(pool.flows["day"]), set(test.flows["day"])) == ({2, 9}, {11, 30})
    with pytest.raises(SiftwatchError, match="timestamp holds 'soon'"):
        in_time_order(frame.with_columns(timestamp=pl.lit("soon")))


def test_a_logs_context_comes_from_every_flow_before_the_split():
    start = datetime(2024, 1, 1, tzinfo=UTC)
    same = ("tcp", None, "S0", 1, 0, 60, 0)
    rows = [
        (f"C{i}", start + timedelta(seconds=i), 0.0, "10.0.0.1", 4000 + i, "10.0.0.2", i, *same)
        for i in range(40)
    ]
    log = pl.DataFrame(rows, FLOW_SCHEMA, orient="row")
    _, test = split(labelled(log, pl.Series(["benign", "scan", None, None] * 10)), 0)
    whole = (
        with_context(log)
        .select(test.flows.columns)
        .filter(pl.col("uid").is_in([*test.flows["uid"]]))
    )
    assert test.flows.width > log.width
    assert test.flows.sort("uid").equals(whole.sort("uid"))
    # A new id, time and source port do not make a flow new.
    again = test.flows.with_columns(uid=pl.lit("other"), src_port=pl.lit(1, pl.Int32))
    twice = Labelled(pl.concat([test.flows, again]), pl.concat([test.labels] * 2))
    assert len(distinct(twice)) == len(test)


@pytest.mark.parametrize(
    ("sizes", "rate", "expected"),
    [
        ({"a": 900, "b": 100, "c": 400}, 0.06, {"a": 30, "b": 10, "c": 20}),
        ({"a": 10_000, "b": 1}, 0.06, {"a": 59, "b": 1}),
        ({"a": 5, "b": 7}, 0.5, {"a": 5, "b": 7}),
        ({"a": 50, "b": 50, "c": 50}, 0.001, {"a": 1, "b": 1, "c": 1}),
        ({}, 0.02, {}),
    ],
)
def test_thinning_follows_the_square_root_of_each_family(sizes, rate, expected):
    pool = thin(numbered(benign=2000, **sizes), rate, 940, np.random.default_rng(0))
    assert Counter(pool.labels) == {"benign": 940, **expected}


def test_measures_match_a_case_worked_by_hand():
    pool = Labelled(
        pl.DataFrame({"x": [0.0, 1, 0.9, 0.8, 0.7]}), pl.Series(["benign", "a", "a", "b", "rare"])
    )
    scores = {
        "benign": [0.1] * 197 + [0.3] * 2 + [0.6],  # their 99th percentile is 0.3
        "a": [0.9] * 4 + [0.4],
        "b": [0.3] * 3 + [0.4] * 2,  # a tie with the percentile is a miss
        "rare": [0.9] * 4,  # too few to count
        "new": [0.1] * 6,  # not in the pool
    }
    test = Labelled(
        pl.DataFrame({"x": np.concatenate([*scores.values()])}),
        pl.Series([name for name, values in scores.items() for _ in values]),
    )
    early, late = run(Split(pool, test), InOrder, 0, [3, 99], batch=2)
    assert (early.answers, early.families_found, early.families_shown) == (3, 1, 1 / 3)
    assert (late.answers, late.families_found, late.families_shown) == (5, 3, 1)
    assert late.by_family == {"a": 1, "b": 0.4, "new": 0}
    assert late.family_recall == pytest.approx(0.7)
    assert (late.recall, late.false_alarms, late.accuracy) == (8 / 20, 1 / 200, 207 / 220)


def test_a_review_stops_exactly_at_each_budget():
    pool = numbered(benign=40, a=10)
    learner = Learner(pool.flows, InOrder)
    told = [len(learner.answers.rows) for _ in review(learner, pool.labels, [25, 3, 25], 10)]
    assert told == [3, 25]


def test_wrong_answers_swap_benign_and_attack():
    pool = numbered(benign=4000, a=500, b=500)
    assert analyst(pool, 0, 0).equals(pool.labels)
    answers = analyst(pool, 0.1, 0)
    changed = (answers != pool.labels).to_numpy()
    assert changed.mean() == pytest.approx(0.1, abs=0.015)
    assert ((answers != "benign").to_numpy() != pool.attacks).tolist() == changed.tolist()


def test_intervals_are_students():
    values = [0.2, 0.5, 0.4, 0.9]
    found = estimate([*values, np.nan])
    assert (found.low, found.high) == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval()
    )
    assert [estimate(v).sign for v in ([1, 1.1], [-1, -1.1], [-1, 2], [5])] == [1, -1, 0, 0]
    assert [f"{estimate(v):.1f}" for v in ([], [2], [1, 1])] == ["–", "2.0", "1.0 ± 0.0"]


def test_labels_with_no_word_for_benign_are_refused():
    frame = pl.DataFrame({"size": [1, 2], "label": ["green", "scan"]})
    with pytest.raises(SiftwatchError, match="no label means benign"):
        labelled(frame)
    assert labelled(frame, benign="green").attacks.tolist() == [False, True]
