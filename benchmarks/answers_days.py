"""Does a taught detector keep its families while a month of logs, attacks and all, is added?

The traffic is synthetic.
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from answers_trials import SEEDS
from timing import print_table

from siftwatch import Workspace, read_flows
from siftwatch.study.synthetic import write_office_log

DAYS = 30
UNSEEN_DAYS = (100, 101, 102)


def teach(workspace, truth, answers):
    while answers:
        for question in workspace.ask(min(answers, 10)):
            family = truth.get(question.flow["uid"])
            workspace.answer(question.id, "attack" if family else "benign", family)
            answers -= 1


def flagged(workspace, unseen):
    """The share of each family that is flagged as an attack; for `benign`, the false alarms."""
    flows = unseen.select("family", flagged=workspace.detector.predict(unseen))
    return dict(flows.group_by("family").mean().rows())


def change(before, after):
    families = [family for family in before if family != "benign"]
    fall = max(0, *(before[family] - after[family] for family in families))
    recalls = (np.mean([shares[family] for family in families]) for shares in (before, after))
    return fall, *recalls, before["benign"], after["benign"]


def month(seed, folder):
    logs = {day: folder / f"{day}.log" for day in (*range(DAYS + 1), *UNSEEN_DAYS)}
    truth = {
        uid: family
        for day, log in logs.items()
        for uid, family in write_office_log(log, seed=seed, day=day).rows()
    }
    unseen = read_flows([logs[day] for day in UNSEEN_DAYS])
    unseen = unseen.with_columns(family=pl.col("uid").replace_strict(truth, default="benign"))
    idle = Workspace.create(folder / "idle", seed=seed)
    idle.add(logs[0])
    teach(idle, truth, 140)
    before = flagged(idle, unseen)
    busy = Workspace.open(shutil.copytree(idle.path, folder / "busy"))
    for day in range(1, DAYS + 1):
        idle.add(logs[day])
        busy.add(logs[day])
        teach(busy, truth, 3)
    yield "None", change(before, flagged(idle, unseen))
    teach(idle, truth, 1)  # the detector takes in the added days at the next answer
    yield "One, on the last day", change(before, flagged(idle, unseen))
    yield "Three a day", change(before, flagged(busy, unseen))


def main():
    results = {}
    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as folder:
            for answers, figures in month(seed, Path(folder)):
                results.setdefault(answers, []).append(figures)
    print_table(
        ["New answers", "Largest fall", "Recall before", "After", "False alarms before", "After"],
        (
            [name, f"{np.max(runs, 0)[0]:.3f}", f"{a:.3f}", f"{b:.3f}", f"{c:.3%}", f"{d:.3%}"]
            for name, runs in results.items()
            for _, a, b, c, d in [np.mean(runs, 0)]
        ),
    )


if __name__ == "__main__":
    main()
