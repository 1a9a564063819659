"""Does the advice stop too early, and are the doubted answers the wrong ones?"""

import numpy as np
import polars as pl
from answers_trials import DATASETS, SEEDS, rare_split
from timing import data_folder, print_table

from siftwatch import Learner, read_flows
from siftwatch.study.protocol import Split, analyst, labelled, measure, review

MOST = 400  # answers
LOSS = 0.05  # of family recall, between the stop and `MOST` answers, that makes a stop too early


def office_day():
    """It has too few attacks to hold any back, so it is measured on the flows that it teaches."""
    folder = data_folder() / "office-day"
    flows = read_flows(folder / "first.conn.log.gz")
    truth = dict(pl.read_csv(folder / "truth.csv.gz").rows())
    data = labelled(flows, flows["uid"].replace_strict(truth))
    return Split(data, data)


def stopping(sides, seed):
    learner, stop = Learner(sides.pool.flows, seed=seed), None
    for _ in review(learner, sides.pool.labels, range(10, MOST + 1, 10), batch=10):
        if stop is None and not learner.advice().go_on:
            stop = measure(learner, sides)
    end = measure(learner, sides)
    return stop and (
        stop.answers,
        end.family_recall - stop.family_recall > LOSS,
        end.families_found > stop.families_found,
    )


def doubting(sides, seed):
    learner, answers = Learner(sides.pool.flows, seed=seed), analyst(sides.pool, 0.05, seed)
    list(review(learner, answers, [200], batch=10))
    wrong, doubted = (answers != sides.pool.labels).to_numpy(), learner.doubts()
    return wrong[learner.answers.rows].sum(), len(doubted), wrong[doubted].sum()


def main():
    stops, doubts = [], []
    for name in (*DATASETS, "office-day"):
        sides = [rare_split(name, s) if name in DATASETS else office_day() for s in SEEDS]
        stopped = np.array(list(filter(None, map(stopping, sides, SEEDS)))).reshape(-1, 3)
        when = f"{np.median(stopped[:, 0]):.0f}" if len(stopped) else "-"
        stops.append(
            [name, f"{len(stopped)} of {len(SEEDS)}", when, *stopped[:, 1:].sum(0).astype(int)]
        )
        doubts.append([name, *np.sum(list(map(doubting, sides, SEEDS)), axis=0)])
    print_table(
        ["Data", f"Stopped by {MOST}", "Median stop", "Too early", "A family came later"], stops
    )
    print_table(["Data", "Wrong answers", "Doubted", "Doubted and wrong"], doubts)


if __name__ == "__main__":
    main()
