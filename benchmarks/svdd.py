"""SVDD beside scikit-learn's OneClassSVM (libsvm), and the semi-svdd method on large pools.

    python benchmarks/svdd.py [small] [large] [others] [memory] [pools]

With no argument it runs all five parts, in about eight minutes, nearly all of them libsvm's.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np
from sklearn.svm import OneClassSVM
from timing import data_folder, print_table, race

from siftwatch import Learner, read_flows
from siftwatch.features.encoder import Encoder
from siftwatch.flows import read_labels
from siftwatch.models import SVDD, SemiSupervisedSVDD

KDD, GAMMA = "kdd99/kddcup.data_10_percent.gz", 1 / 1.25
HEADER = [
    "Work",
    "OneClassSVM",
    "siftwatch",
    "Ratio",
    "Dual objective, less libsvm's",
    "Same verdict",
    "Furthest decision value where not",
]


@cache
def distinct(name):
    """A data set's distinct rows, min-max scaled, one-hot and shuffled; and which are attacks."""
    flows = read_flows(data_folder() / name)
    X = Encoder.fit(flows, log_scale=False).transform(flows)
    rows = np.unique(np.ascontiguousarray(X).view(f"V{4 * X.shape[1]}"), return_index=True)[1]
    rows = np.random.default_rng(0).permutation(rows)
    attacks = (read_labels(flows)[0] != "benign").to_numpy()
    return np.ascontiguousarray(X[rows], np.float64), attacks[rows]


def dual_objective(model):
    """βᵀKβ with Σβ = 1, which both solvers minimise."""
    coefficients = model.dual_coef_[0]
    return coefficients @ model.score_samples(model.support_vectors_) / coefficients.sum() ** 2


def line(work, peer, own, *more):
    return [work, f"{peer:.3g} s", f"{own:.3g} s", f"{peer / own:.1f}×", *(more or ("", "", ""))]


def compare(name, X, nu, gamma=GAMMA):
    """Table lines for fitting and for scoring, and the seconds of the peer's fit."""
    models = {"peer": OneClassSVM(nu=nu, gamma=gamma), "own": SVDD(nu=nu, gamma=gamma)}
    fit = race({key: lambda model=model: model.fit(X) for key, model in models.items()})
    rows, verdicts = X[:20_000], {}
    score = race(
        {k: lambda k=k, m=m: verdicts.update({k: m.predict(rows)}) for k, m in models.items()}
    )
    excess = dual_objective(models["own"]) / dual_objective(models["peer"]) - 1
    same = verdicts["own"] == verdicts["peer"]
    furthest = np.abs(models["peer"].decision_function(rows)[~same]).max(initial=0)
    work = f"Fit {name}, {len(X):,} × {X.shape[1]}, ν = {nu}"
    return [
        line(work, *fit.values(), f"{excess:+.0e} of it", f"{same.mean():.2%}", f"{furthest:.4f}"),
        line(f"… score {len(rows):,} rows", *score.values()),
    ], fit["peer"]


def refits(X, attacks, nu, peer):
    """Ten rounds of Algorithm 1's own questions, each a warm refit through `fit`."""
    learner, y = Learner(X, "semi-svdd", nu=nu), np.zeros(len(X))
    labels = []
    for _ in range(10):
        rows = learner.ask(50)
        learner.tell(rows, attacks[rows].astype(int))
        y[rows] = np.where(attacks[rows], -1, 1)
        labels.append(y.copy())
    passes = []
    for _ in range(3):
        model = SemiSupervisedSVDD(nu, GAMMA, warm_start=True).fit(X)
        passes.append([timed(model.fit, X, y) for y in labels])
    seconds = np.median(passes, axis=0)
    return [
        line("… refit after 50 answers, median of 10 rounds", peer, np.median(seconds)),
        line(f"… the slowest of them, round {seconds.argmax() + 1}", peer, seconds.max()),
    ]


def timed(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def kdd(rows, nu):
    X, attacks = (part[:rows] for part in distinct(KDD))
    lines, peer = compare("KDD", X, nu)
    print_table(HEADER, lines + refits(X, attacks, nu, peer))


def others():
    """Shapes that the solver was not tuned on."""
    random = np.random.default_rng(1)
    cases = [
        ("KDD", distinct(KDD)[0][:300], 0.1),
        ("UNSW-NB15", distinct("unsw-nb15")[0][:10_000], 0.1),
        ("CIC-IDS2017", distinct("cicids2017-improved")[0][:10_000], 0.3),
        ("synthetic, dense", random.normal(size=(10_000, 100)), 0.1, "scale"),
        ("synthetic, dense", random.normal(size=(10_000, 3)), 0.05, "scale"),
    ]
    print_table(HEADER, [row for case in cases for row in compare(*case)[0]])


def memory():
    """The peak of a whole process that loads 100,000 rows, fits, refits and scores. Linux only."""
    script = f"""
import sys, numpy as np
from siftwatch.models import SVDD, SemiSupervisedSVDD
X, y = np.load(sys.argv[1]).values()
SVDD(0.02, {GAMMA}).fit(X).predict(X)
SemiSupervisedSVDD(0.02, {GAMMA}, warm_start=True).fit(X).fit(X, y).predict(X)
print(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1])
"""
    X, attacks = (part[:100_000] for part in distinct(KDD))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows.npz"
        np.savez(path, X, np.where(attacks, -1, 1) * (np.arange(len(X)) < 50))
        peak = int(subprocess.check_output([sys.executable, "-c", script, path]))
    print_table(["Rows", "Peak memory"], [[f"{len(X):,}", f"{peak / 1024:.0f} MB"]])


def pools():
    """KDD rows, drawn with replacement and made distinct by synthetic jitter of up to 1%."""
    lines = []
    for size in (20_000, 50_000, 1_000_000):
        X, attacks = distinct(KDD)
        random = np.random.default_rng(0)
        rows = random.integers(len(X), size=size)
        X, attacks = X.astype(np.float32)[rows], attacks[rows]
        X[:, :38] *= random.uniform(0.99, 1, (size, 38))
        start = time.perf_counter()
        learner = Learner(X, "semi-svdd")
        asked, first = learner.ask(50), time.perf_counter() - start
        rounds = []
        for _ in range(6):
            start = time.perf_counter()
            learner.tell(asked, attacks[asked].astype(int))
            asked = learner.ask(50)
            rounds.append(time.perf_counter() - start)
        # The hardest case: the rows that look most normal turn out to be attacks.
        learner.tell(np.argsort(learner.detector.score(X))[:5], ["attack"] * 5)
        told, model = learner.answers.rows[learner.answers.attacks], learner.model
        alone = model.sphere.score(learner.pool.X[told]) > model.threshold
        flagged = f"{learner.detector.predict(X[told]).sum()} of {len(told)}"
        lines.append(
            [
                f"{size:,}",
                f"{first:.2f} s",
                f"{statistics.median(rounds):.2f} s",
                flagged,
                alone.sum(),
            ]
        )
    header = ["Pool", "To the first questions", "A round of 50", "Answered attacks flagged"]
    print_table([*header, "By the sphere alone"], lines)


PARTS = {
    "small": lambda: kdd(22_874, 0.1),
    "large": lambda: kdd(100_000, 0.02),
    "others": others,
    "memory": memory,
    "pools": pools,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
