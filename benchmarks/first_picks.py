"""How the sampling study's first picks depend on which 5,000 distinct KDD rows are drawn."""

import numpy as np
from timing import data_folder, print_table

from siftwatch.study.kdd import TEN_PERCENT, read_kdd
from siftwatch.study.protocol import distinct, labelled
from siftwatch.study.sampling.experiment import Design, draw, first_picks

DRAWS = 10


def shares(data, strategy, design):
    """Of misclassified rows in the picks and in the pool, as means over the initial samples."""
    sides = draw(data, design)
    runs = [first_picks(sides, design, strategy, n + 1)[0] for n in range(design.samples)]
    return np.mean([(run["in_picks"], run["in_pool"]) for run in runs], axis=0)


def main():
    data = distinct(labelled(read_kdd(TEN_PERCENT, data_folder())))
    rows = []
    for strategy in ("uncertainty", "committee", "model-change"):
        picks, pool = np.transpose([shares(data, strategy, Design(seed=s)) for s in range(DRAWS)])
        spread = f"{(picks / pool).min():.1f}× to {(picks / pool).max():.1f}×"
        rows.append([strategy, f"{picks.mean():.0%}", f"{picks.mean() / pool.mean():.1f}×", spread])
    print_table(["Strategy", "Misclassified picks", "Against the pool", "By draw"], rows)


if __name__ == "__main__":
    main()
