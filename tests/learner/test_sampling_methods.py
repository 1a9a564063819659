import subprocess
import sys

import numpy as np
import pytest

from siftwatch import Learner
from siftwatch.learner.methods import METHODS, sampling
from siftwatch.learner.packing import pack, unpack
from siftwatch.models import SigmoidNetwork

NAMES = [name for name, home in METHODS.items() if home.startswith("sampling.")]
LABELS = np.array(["benign"] * 240 + ["scan"] * 30 + ["flood"] * 30)
X = np.random.default_rng(0).uniform(10, 20, (300, 4))
X[LABELS == "scan", 0] *= 5
X[LABELS == "flood", 1] *= 5


def taught(method, rows=range(0, 300, 5), **options):
    learner = Learner(X, method, **{"epochs": 2000, **options})
    learner.tell(list(rows), LABELS[rows])
    return learner


@pytest.mark.parametrize("method", NAMES)
def test_each_method_learns_from_its_own_questions(method):
    learner = taught(method)
    for _ in range(2):
        rows = learner.ask(5)
        assert len(set(rows) - set(learner.answers.rows)) == 5
        learner.tell(rows, LABELS[rows])
    assert np.mean(learner.detector.predict(X) == (LABELS != "benign")) > 0.97
    # A workspace rebuilds the learner in each process, and must get the same questions.
    assert taught(method, learner.answers.rows).ask(5).tolist() == learner.ask(5).tolist()


@pytest.mark.parametrize("method", ["uncertainty", "margin", "gradient-length"])
@pytest.mark.parametrize("rows", [[], [0, 1], [299], [250, 299]])
def test_nothing_is_flagged_until_both_kinds_are_answered(method, rows):
    learner = taught(method, rows)
    assert not learner.detector.predict(X).any()
    assert [pick.reason for pick in learner.questions(3)] == ["Drawn at random."] * 3


def test_uncertainty_asks_about_the_scores_nearest_one_half():
    learner = taught("uncertainty")
    distance = np.abs(learner.detector.score(X) - 0.5)
    distance[learner.answers.rows] = 1
    assert learner.ask(5).tolist() == np.argsort(distance)[:5].tolist()


def test_methods_for_several_classes_name_the_family():
    families = taught("margin", range(0, 300, 3), epochs=10_000).detector.families(X[240:])
    assert families.to_list() == LABELS[240:].tolist()


def test_many_answers_are_summarised_with_their_weight_and_rare_families(monkeypatch):
    lessons, fit = [], SigmoidNetwork.fit
    monkeypatch.setattr(sampling, "MOST_TAUGHT", 40)
    monkeypatch.setattr(SigmoidNetwork, "fit", lambda *call: lessons.append(call) or fit(*call))
    learner = taught("entropy", range(272))
    assert learner.detector.predict(X[:270]).tolist() == (LABELS[:270] != "benign").tolist()
    _, _, classes, weights = lessons[0]
    assert np.bincount(classes).tolist() == [28, 10, 2]  # by the square roots of 240, 30 and 2
    assert np.bincount(classes, weights) == pytest.approx([240, 30, 2])
    assert min(learner.ask(10)) >= 272


def test_a_stored_detector_scores_alike_without_scikit_learn(tmp_path):
    detector = taught("margin", hidden=(20, 10), epochs=10_000).detector
    assert np.array_equal(unpack(pack(detector), "model").score(X), detector.score(X))
    (tmp_path / "model").write_bytes(pack(detector))
    script = (
        "import sys; from siftwatch.learner.packing import unpack\n"
        "print(unpack(open('model', 'rb').read(), '').predict([[75, 15, 15, 15]])[0])\n"
        "print('sklearn' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).split() == [
        b"True",
        b"False",
    ]
