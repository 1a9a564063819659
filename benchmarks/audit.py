"""How often the audit's 95% intervals hold the truth, and how the day after teaching goes.

python benchmarks/audit.py
"""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from logs import taught_workspace
from timing import data_folder, print_table

from siftwatch import Learner, read_flows
from siftwatch.flows import Reader, read_labels
from siftwatch.monitor.batch import detect
from siftwatch.workspace.audit import FLAGGED, draw, stratify
from siftwatch.workspace.estimates import Stratum, figures

AUDITS, ANSWERS = 500, 100
DATASETS = ("nsl-kdd", "unsw-nb15", "cicids2017-improved")
FIGURES = ("precision", "false_alarms", "missed")


def judged(name, rare):
    """Scores and truth of the flows that did not teach. `rare` thins attacks to 2%."""
    flows = read_flows(data_folder() / name)
    flows = flows.with_columns(label=read_labels(flows)[0]).drop_nulls("label")
    if rare:
        benign, attacks = (flows.filter((pl.col("label") == "benign") == b) for b in (True, False))
        flows = pl.concat([benign, attacks.sample(benign.height // 49, seed=0)])
    learner = Learner(flows.drop("label"))
    for _ in range(ANSWERS // 10):
        rows = learner.ask(10)
        learner.tell(rows, flows["label"].gather(rows))
    untaught = np.setdiff1d(np.arange(flows.height), learner.answers.rows)
    detector, flows = learner.detector, flows[untaught]
    return detector.score(flows), detector.model.threshold, (flows["label"] != "benign").to_numpy()


def coverage(scores, threshold, attack, n):
    """For each figure: the truth, the share of intervals that hold it, and their median ends."""
    flagged, strata = scores > threshold, stratify(scores, threshold)
    truths = attack[flagged].mean(), flagged[~attack].mean(), attack[~flagged].sum()
    random, results = np.random.default_rng(0), []
    for _ in range(AUDITS):
        numbers, places = np.array(draw(strata, n, random)).T
        answers = [attack[places[numbers == number]] for number in range(len(strata))]
        results.append(
            figures(
                [
                    Stratum(number == FLAGGED, len(stratum), int(seen.sum()), int((~seen).sum()))
                    for number, (stratum, seen) in enumerate(zip(strata, answers, strict=True))
                ]
            )
        )
    for name, truth in zip(FIGURES, truths, strict=True):
        low, high = np.array([(result[name].low, result[name].high) for result in results]).T
        held = np.mean((low - 1e-9 <= truth) & (truth <= high + 1e-9))
        form = ",.0f" if name == "missed" else ".2%"
        yield f"{held:.1%} ({truth:{form}}; {np.median(low):{form}} to {np.median(high):{form}})"


def next_day():
    """Taught with 200 answers on one capture; `detect` on another, and on a day with no attack."""
    logs = {
        name: next((data_folder() / "ctu-zeek").glob(f"{name}*"))
        for name in ("008", "012", "ctu-sme-11")
    }
    flows = {name: read_flows(log) for name, log in logs.items()}
    labels = {name: read_labels(frame)[0] for name, frame in flows.items()}
    pairs = zip(flows["008"]["uid"], labels["008"], strict=True)
    truth = {uid: label for uid, label in pairs if label not in (None, "benign")}
    with tempfile.TemporaryDirectory() as folder:
        scores = Path(folder) / "scores.parquet"
        detector = taught_workspace(Path(folder) / "workspace", logs["008"], truth).detector
        for name in ("012", "ctu-sme-11"):
            alerts = []
            detect(detector, Reader(logs[name]), name, alerts.extend, scores=scores)
            flows, benign = pl.read_parquet(scores), labels[name] == "benign"
            odd = flows["flagged"] & flows["family"].eq_missing("unfamiliar")
            attack = flows["flagged"] & ~odd
            sides = flows["flagged"].filter(~benign), attack.filter(benign), odd.filter(benign)
            yield name, len(alerts), *(f"{side.sum():,} of {len(side):,}" for side in sides)


def main():
    flagged = ["Malicious flows flagged", "Benign, flagged as attacks", "Benign, unfamiliar"]
    print_table(["Log", "Alerts", *flagged], next_day())
    print("Share of intervals that hold the truth (the truth; the median interval)\n")
    print_table(
        ["Dataset", "Attacks", "Audit answers", "Precision", "False alarms", "Missed"],
        (
            (name, "2%" if rare else "all", n, *coverage(*population, n))
            for name in DATASETS
            for rare in (False, True)
            for population in [judged(name, rare)]
            for n in (100, 400)
        ),
    )


if __name__ == "__main__":
    main()
