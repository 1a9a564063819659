import numpy as np
import pandas as pd
import polars as pl
import pytest
from traffic import make_flows, probes

from siftwatch import Learner, SiftwatchError, read_flows
from siftwatch.learner.methods import METHODS
from siftwatch.learner.packing import pack, unpack


def two_clouds(seed=0):
    rng = np.random.default_rng(seed)
    X = np.vstack([rng.normal(10, 1, (380, 4)), rng.normal(30, 1, (20, 4))])
    return X, np.arange(400) >= 380


def taught_on_clouds(flows, method="default"):
    learner, attack = Learner(flows, method), two_clouds()[1]
    learner.tell([0, 399], [0, 1])
    for _ in range(2):
        rows = learner.ask(10)
        learner.tell(rows, attack[rows].astype(int))
    return learner


@pytest.mark.parametrize("method", METHODS)
def test_every_method_learns_and_survives_packing(method):
    learner = taught_on_clouds(two_clouds()[0], method)
    new, attack = two_clouds(seed=1)
    assert len(set(learner.answers.rows)) == 22
    assert learner.detector.score(new)[attack].mean() > learner.detector.score(new)[~attack].mean()
    restored = unpack(pack(learner.detector), "model")
    assert np.array_equal(restored.score(new), learner.detector.score(new))
    assert np.array_equal(restored.judge(new).suspects, learner.detector.judge(new).suspects)


@pytest.mark.parametrize("method", ["default", "random"])
@pytest.mark.parametrize("labels", [[], ["benign"] * 3, ["scan"] * 3])
@pytest.mark.parametrize("X", [two_clouds()[0], np.ones((50, 3))], ids=["varied", "duplicates"])
def test_it_works_with_no_labels_or_one_class(method, labels, X):
    learner = Learner(X, method)
    learner.tell(range(len(labels)), labels)
    rows = learner.ask(10)
    assert len(set(rows) - set(range(len(labels)))) == 10
    assert np.isfinite(learner.detector.score(X)).all()
    assert learner.detector.predict(X).dtype == bool
    assert len(learner.ask(1000)) == len(X) - len(labels)


def test_arrays_and_both_kinds_of_frame_agree():
    X, attack = two_clouds()
    for flows in (X, X.tolist(), pl.DataFrame(X), pd.DataFrame(X, columns=list("abcd"))):
        assert np.array_equal(taught_on_clouds(flows).detector.predict(flows), attack)


def test_sensor_flows_may_come_as_pandas(office):
    flows = read_flows(office.monday).tail(3000)
    as_pandas = pd.DataFrame(flows.to_dict(as_series=False))
    assert np.array_equal(Learner(as_pandas).ask(10), Learner(flows).ask(10))


def test_one_scan_is_one_question():
    rng = np.random.default_rng(0)
    web = make_flows(range(100), src_ip=[f"10.0.0.{i % 20}" for i in range(100)])
    scan = probes(100 + rng.random(500), src_ip="10.0.0.66", dst_port=rng.permutation(500))
    questions = Learner(pl.concat([web, scan])).questions(10)
    assert [question.size for question in questions if question.row >= 100] == [500]
    assert all(question.reason for question in questions)


def test_a_later_answer_overrides_and_a_retracted_one_is_forgotten():
    X, attack = two_clouds()
    learner = Learner(X)
    learner.tell([0, 1, 399], ["Normal.", "benign", "scan"])
    before = learner.detector
    learner.tell([399], ["flood"])
    assert learner.detector.families(X[attack]).unique().to_list() == ["flood"]
    learner.retract([399])
    assert not learner.detector.predict(X).any()
    assert before.predict(X)[399]


@pytest.mark.parametrize(
    ("rows", "labels", "cause"),
    [
        ([0, 1], [0], "1 labels for 2 rows"),
        ([400], [0], "0 to 399"),
        ([0, 1], [1, ""], "neither"),
        ([0, 1], [1, -1], "0 for benign"),
    ],
)
def test_bad_answers_change_nothing(rows, labels, cause):
    learner = Learner(two_clouds()[0])
    with pytest.raises(SiftwatchError, match=cause):
        learner.tell(rows, labels)
    assert not len(learner.answers.rows)


def test_a_pandas_column_of_text_may_start_with_a_gap():
    flows = pd.DataFrame({"service": [None, "web", "dns"], "size": [1, 2, 3]})
    assert Learner(flows).pool.names == ("size", "service=dns", "service=web")
