"""The default method on real Zeek logs, through a workspace and `detect`'s alerts.

The captures and their labels are Stratosphere Laboratory's (IoT-23, CTU).
"""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from timing import data_folder, print_table

from siftwatch import Learner, Workspace, read_flows
from siftwatch.flows import Reader, read_labels
from siftwatch.monitor.batch import detect
from siftwatch.study.protocol import labelled, review

SEEDS = range(5)
IOT = "iot23/CTU-IoT-Malware-Capture-34-1.conn.log.labeled.gz"


def taught(folder, log, truth, budgets, seed):
    """The workspace after each budget of answers. Flows with no label are skipped, and count."""
    workspace, asked = Workspace.create(folder / f"{log.name} {seed}", seed=seed), 0
    workspace.add(log)
    for budget in budgets:
        while asked < budget:
            for question in workspace.ask(10):
                label = truth[question.flow["uid"]]
                verdict = {None: "skip", "benign": "benign"}.get(label, "attack")
                workspace.answer(question.id, verdict, label if verdict == "attack" else None)
            asked += 10
        yield workspace


def in_alerts(folder, workspace, log):
    """Whether each flow of the log is in an alert, unfamiliar ones included."""
    scores, detector = folder / "scores.parquet", workspace.detector
    detect(detector, Reader(log), log, lambda alerts: None, scores=scores)
    return pl.read_parquet(scores)["flagged"]


def office_day(folder):
    day = data_folder() / "office-day"
    first, second = day / "first.conn.log.gz", day / "second.conn.log.gz"
    truth = dict(pl.read_csv(day / "truth.csv.gz").rows())
    malicious = read_flows(first)["uid"].replace_strict(truth) != "benign"
    budgets = (50, 100, 200)
    results = [
        [
            (
                len(workspace.status().families),
                in_alerts(folder, workspace, first).filter(malicious).mean(),
                in_alerts(folder, workspace, second).mean(),
            )
            for workspace in taught(folder, first, truth, budgets, seed)
        ]
        for seed in SEEDS
    ]
    for budget, (families, caught, false) in zip(budgets, np.mean(results, 0), strict=True):
        yield budget, f"{families:.1f}", f"{caught:.1%}", f"{false:.2%}"


def unseen_flood(folder):
    log, early_log = data_folder() / IOT, folder / "early.parquet"
    flows = read_flows(log)
    labels, start = read_labels(flows)[0], flows["ts"].min()
    late = flows["ts"] > start + (flows["ts"].max() - start) / 2
    flows.filter(~late).write_parquet(early_log)
    truth, budgets = dict(zip(flows["uid"], labels, strict=True)), (0, 100, 200)
    results = [
        [
            [flagged.filter(late & (labels == kind)).mean() for kind in ("DDoS", "C&C", "benign")]
            for workspace in taught(folder, early_log, truth, budgets, seed)
            for flagged in [in_alerts(folder, workspace, log)]
        ]
        for seed in SEEDS
    ]
    for budget, shares in zip(budgets, np.mean(results, 0), strict=True):
        yield budget, *(f"{share:.1%}" for share in shares)


def one_slip(method):
    """The most that one wrong answer, after 100 right ones, turns of a huge group's verdicts."""
    data, worst = labelled(read_flows(data_folder() / IOT)), {"benign": 0, "attack": 0}
    for seed in SEEDS:
        learner = Learner(data.flows, method, seed)
        list(review(learner, data.labels, [100], batch=10))
        groups, before = learner.pool.groups, learner.detector.predict(data.flows)
        for group in np.flatnonzero(np.bincount(groups) >= 0.02 * len(groups)):
            members = np.flatnonzero(groups == group)
            row = np.random.default_rng(seed).choice(np.setdiff1d(members, learner.answers.rows))
            slip = "benign" if data.attacks[row] else "attack"
            learner.tell([row], [slip])
            turned = learner.detector.predict(data.flows[members]) != before[members]
            worst[slip] = max(worst[slip], turned.mean())
            learner.retract([row])
    return f"{worst['attack']:.1%}", f"{worst['benign']:.1%}"


def main():
    from answers_ablations import ABLATIONS

    with tempfile.TemporaryDirectory() as folder:
        print("office-day\n")
        print_table(
            ["Answers", "Families shown, of 5", "Malicious flows flagged", "Second half flagged"],
            office_day(Path(folder)),
        )
        print("IoT-23 34-1, taught on the first half of its time span: later flows in alerts\n")
        print_table(["Answers", "DDoS (never seen)", "C&C", "Benign"], unseen_flood(Path(folder)))
    print("IoT-23 34-1: the largest share of a huge group that one wrong answer turned\n")
    print_table(
        ["Method", "Condemned", "Cleared"],
        ((name, *one_slip(ABLATIONS[name])) for name in ("Default", "No group votes")),
    )


if __name__ == "__main__":
    main()
