"""Does a taught detector keep its families while a month of logs, attacks and all, is added?

The traffic is synthetic. Each day is marked by the detector in use and merged into a coreset.
"""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from answers_trials import SEEDS
from timing import print_table

from siftwatch import Learner, read_flows
from siftwatch.features.context import with_context
from siftwatch.features.encoder import Encoder
from siftwatch.strategies.coreset import coreset
from siftwatch.study.protocol import review
from siftwatch.study.synthetic import write_office_log

POOL = 50_000
DAYS = 30
UNSEEN_DAYS = (100, 101, 102)


def office_day(seed, day):
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "conn.log")
        truth = dict(write_office_log(log, seed=seed, day=day).rows())
        flows = with_context(read_flows(log))
    family = pl.col("uid").replace_strict(truth, default="benign")
    return flows.with_columns(family=family, weight=1.0, suspected=False)


def merged(pool, flows, seed):
    pool = pl.concat([pool, flows])
    rows, weights = coreset(Encoder.fit(pool).transform(pool), pool["weight"], POOL, seed)
    return pool[rows].with_columns(weight=weights)


def taught(pool, answered, more, seed):
    """The detector and the answered flows, after `more` answers beyond the earlier ones."""
    carried = answered["uid"].replace_strict(pool["uid"], pool["weight"], default=1.0)
    pool = pl.concat(
        [
            answered.with_columns(weight=carried),
            pool.join(answered, "uid", "anti", maintain_order="left"),
        ]
    )
    learner = Learner(pool, seed=seed, weights=pool["weight"], suspected=pool["suspected"])
    learner.tell(np.arange(len(answered)), answered["family"])
    list(review(learner, pool["family"], [len(answered) + more], batch=10))
    return learner.detector, pool[learner.answers.rows]


def flagged(detector, flows):
    """The share of each family that is flagged as an attack; for `benign`, the false alarms."""
    shares = flows.select("family", flagged=detector.predict(flows)).group_by("family").mean()
    return dict(shares.rows())


def month(seed, days, unseen, daily_answers):
    pool = days[0]
    detector, answered = taught(pool, pool.clear(), 140, seed)
    before = flagged(detector, unseen)
    for day, flows in enumerate(days[1:]):
        pool = merged(pool, flows.with_columns(suspected=detector.suspects(flows)), day)
        if daily_answers:
            detector, answered = taught(pool, answered, daily_answers, seed)
    after = flagged(taught(pool, answered, 0, seed)[0], unseen)
    alarms = before.pop("benign"), after.pop("benign")
    fall = max(0, *(before[family] - after[family] for family in before))
    return fall, np.mean([*before.values()]), np.mean([*after.values()]), *alarms


def main():
    results = {0: [], 3: []}
    for seed in SEEDS:
        days = [office_day(seed, day) for day in range(DAYS + 1)]
        unseen = pl.concat(office_day(seed, day) for day in UNSEEN_DAYS)
        for daily_answers, runs in results.items():
            runs.append(month(seed, days, unseen, daily_answers))
    print_table(
        ["Answers a day", "Largest fall", "Recall before", "After", "False alarms before", "After"],
        (
            [daily, f"{np.max(runs, 0)[0]:.3f}", f"{a:.3f}", f"{b:.3f}", f"{c:.3%}", f"{d:.3%}"]
            for daily, runs in results.items()
            for _, a, b, c, d in [np.mean(runs, 0)]
        ),
    )


if __name__ == "__main__":
    main()
