"""SigmoidNetwork against MLPClassifier on the same work: 41-30-1, full batch, every epoch."""

import warnings

import numpy as np
import polars as pl
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits
from timing import data_folder, print_table, race

from siftwatch.models import SigmoidNetwork
from siftwatch.study.kdd import TEN_PERCENT, read_kdd
from siftwatch.study.protocol import labelled

CASES = [  # rows, hidden layers, epochs
    (450, (30,), 10_000),
    (100, (30,), 10_000),
    (20_000, (30,), 100),
    (450, (40, 40, 40), 1_000),
]


def compare(X, y, hidden, epochs):
    ours = SigmoidNetwork(hidden, epochs, random_state=0)
    peer = MLPClassifier(
        hidden,
        activation="logistic",
        solver="sgd",
        alpha=0,
        batch_size=len(X),
        learning_rate_init=0.06,
        momentum=0,
        max_iter=epochs,
        n_iter_no_change=epochs,
        shuffle=False,
        random_state=0,
    )
    seconds = race({"ours": lambda: ours.fit(X, y), "peer": lambda: peer.fit(X, y)})
    assert peer.n_iter_ == epochs
    ratio = seconds["peer"] / seconds["ours"]
    return f"{seconds['ours']:.2f} s", f"{seconds['peer']:.2f} s", f"{ratio:.1f}×"


def main():
    warnings.simplefilter("ignore", ConvergenceWarning)
    data = labelled(read_kdd(TEN_PERCENT, data_folder()))
    data = data.take(np.random.default_rng(0).permutation(len(data))[:20_000])
    X = scale(data.flows.with_columns(pl.col(pl.String).rank("dense")).to_numpy(order="c"))
    rows = []
    with threadpool_limits(1):
        for size, hidden, epochs in CASES:
            shape = "-".join(map(str, [X.shape[1], *hidden, 1]))
            for precision in ("float32", "float64"):
                times = compare(X[:size].astype(precision), data.attacks[:size], hidden, epochs)
                rows.append([shape, f"{size:,}", f"{epochs:,}", precision, *times])
    header = ["Shape", "Rows", "Epochs", "Precision", "SigmoidNetwork", "MLPClassifier", "Ratio"]
    print_table(header, rows)


if __name__ == "__main__":
    main()
