import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from siftwatch import Learner, SiftwatchError
from siftwatch.learner.packing import pack, unpack
from siftwatch.models import DensityWeightedSVDD, SemiSupervisedSVDD


def traffic(rows, seed=0):
    """Synthetic: two normal clusters, and 5% of attacks in a third."""
    rng = np.random.default_rng(seed)
    attack = rng.random(rows) < 0.05
    centres = np.eye(3, 6)[np.where(attack, 2, rng.integers(0, 2, rows))]
    return centres + rng.normal(0, 0.05, (rows, 6)), attack.astype(int)


def teach(learner, truth, rounds, batch=50):
    for _ in range(rounds):
        rows = learner.ask(batch)
        learner.tell(rows, truth[rows])
    return learner


def test_it_is_the_weighted_and_then_the_semi_supervised_estimator():
    X, truth = traffic(1500)
    learner = Learner(X, "semi-svdd")
    pool = learner.pool.X
    weighted = DensityWeightedSVDD(gamma=0.8).fit(pool)
    expected = weighted.squared_distance(pool) - weighted.squared_radius_
    assert learner.detector.score(X) == pytest.approx(expected, abs=1e-5)

    rows, y = teach(learner, truth, 2, 20).answers.rows, np.zeros(len(X))
    y[rows] = 1 - 2 * truth[rows]
    semi = SemiSupervisedSVDD(gamma=0.8).fit(pool, y)
    expected = semi.squared_distance(pool) - semi.squared_radius_
    assert learner.detector.score(X)[y == 0] == pytest.approx(expected[y == 0], abs=1e-4)


@pytest.mark.parametrize("max_rows", [30_000, 800])
def test_answers_teach_it_to_flag_new_attacks(max_rows):
    (X, truth), (new, attack) = traffic(4000), traffic(2000, seed=1)
    learner = Learner(X, "semi-svdd", max_rows=max_rows)
    before = (learner.detector.predict(new) == attack).mean()
    flagged = teach(learner, truth, 3).detector.predict(new)
    assert flagged[attack == 1].mean() > 0.95
    assert (flagged == attack).mean() > before


@pytest.mark.parametrize(("size", "max_rows"), [(20_000, 30_000), (1_000_000, 3000)])
def test_a_row_answered_as_an_attack_is_flagged_even_in_the_thick_of_normal_traffic(size, max_rows):
    X, _ = traffic(size)
    learner = Learner(X, "semi-svdd", max_rows=max_rows)
    deepest = np.argsort(learner.detector.score(X[:5000]))[:6]
    assert not learner.detector.predict(X[deepest]).any()
    learner.tell(deepest[:1], ["scan"])
    assert learner.detector.predict(X[deepest[:1]]).all()
    learner.tell(deepest, ["scan", "benign"] * 3)
    assert learner.detector.predict(X[deepest]).tolist() == [True, False] * 3


def test_an_answer_outside_the_summary_moves_the_sphere_itself():
    X, truth = traffic(20_000)
    learner = Learner(X, "semi-svdd", max_rows=300)
    attacks = np.flatnonzero(truth)
    before = learner.detector.score(X[attacks[5:]])
    learner.tell(attacks[:5], truth[attacks[:5]])
    assert (learner.detector.score(X[attacks[5:]]) > before).all()


def test_the_model_depends_on_the_answers_and_not_on_their_history():
    X, truth = traffic(2000)
    stepwise, fresh = teach(Learner(X, "semi-svdd"), truth, 4, 10), Learner(X, "semi-svdd")
    stepwise.retract(stepwise.answers.rows[:3])
    fresh.tell(stepwise.answers.rows, truth[stepwise.answers.rows])
    assert (fresh.detector.score(X) == stepwise.detector.score(X)).all()
    assert (fresh.ask(10) == stepwise.ask(10)).all()


def test_one_answer_covers_every_copy():
    X = np.tile(traffic(30)[0], (4, 1))
    learner = Learner(X, "semi-svdd")
    rows = [pick.row for pick in learner.questions(100)]
    assert sorted(row % 30 for row in rows) == list(range(30))
    learner.tell(rows, [int(row % 30 == 7) for row in rows])
    assert np.flatnonzero(learner.detector.predict(X)).tolist() == [7, 37, 67, 97]
    assert not learner.questions(1)
    assert not learner.advice().go_on


def test_a_flood_that_is_most_of_the_pool_can_be_answered():
    X, _ = traffic(400)
    X[0] = 1
    learner = Learner(X, "semi-svdd", weights=[1e6] + [1] * 399)
    assert not learner.detector.predict(X)[0]
    learner.tell([0], ["flood"])
    assert learner.detector.predict(X[:1] - 0.001).all()
    assert learner.detector.predict(X).mean() < 0.3


@pytest.mark.parametrize("size", [1, 2, 12])
@pytest.mark.parametrize("label", [0, 1])
def test_a_tiny_pool_can_be_answered_all_one_way(size, label):
    X, _ = traffic(size)
    learner = teach(Learner(X, "semi-svdd"), np.full(size, label), size, batch=1)
    assert (learner.detector.predict(X) == label).all()


def test_equation_12_stops_once_verdicts_settle_and_resumes_when_they_move():
    X, truth = traffic(6000)
    learner = teach(Learner(X, "semi-svdd"), truth, 2)
    assert learner.advice().go_on
    assert "150 answers" in learner.advice().reason
    for _ in range(30):
        if not teach(learner, truth, 1).advice().go_on:
            break
    assert "stability" in learner.advice().reason
    rows = np.setdiff1d(np.flatnonzero(X[:, 0] > 0.5), learner.answers.rows)[:50]
    learner.tell(rows, ["worm"] * 50)
    assert learner.advice().go_on


def test_a_stored_detector_scores_alike_and_without_scikit_learn(tmp_path):
    X, truth = traffic(600)
    detector = teach(Learner(X, "semi-svdd"), truth, 1).detector
    assert (unpack(pack(detector), "model").score(X) == detector.score(X)).all()
    (tmp_path / "model").write_bytes(pack(detector))
    script = (
        "import sys, numpy; from siftwatch.learner.packing import unpack;"
        "unpack(open(sys.argv[1], 'rb').read(), 'model').predict(numpy.zeros((3, 6)));"
        "sys.exit('sklearn' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "model"], check=True)


def test_a_damaged_sphere_is_refused():
    sphere = Learner(traffic(100)[0], "semi-svdd").model.sphere
    with pytest.raises(ValueError, match="one coefficient"):
        replace(sphere, coefficients=np.ones(1000))
    with pytest.raises(SiftwatchError, match="6 features"):
        sphere.score(np.zeros((2, 9)))


@pytest.mark.parametrize("option", ["nu", "gamma", "delta", "max_rows", "C3", "kappa"])
def test_bad_options_are_named(option):
    with pytest.raises(SiftwatchError, match=option):
        Learner(traffic(50)[0], "semi-svdd", **{option: -1})
