"""Run the experiment over several seeds, and write what it found."""

from pathlib import Path

import numpy as np
import polars as pl

from siftwatch.files import replacing
from siftwatch.progress import task
from siftwatch.study.kdd import CORRECTED, TEN_PERCENT, read_kdd
from siftwatch.study.semi_svdd.classes import TABLE_1, Labelled
from siftwatch.study.semi_svdd.experiment import checkpoints, measure, run_trials
from siftwatch.study.semi_svdd.findings import Findings


def reproduce(data: Path | None, out: Path, seeds: int = 5, scale: float = 1.0) -> pl.DataFrame:
    """Write results.csv, families.csv and report.html to `out`, and return the results.

    `data` is the folder of the KDD files; None downloads them. `scale` shrinks Table 1's counts.
    """
    out.mkdir(parents=True, exist_ok=True)
    training, testing = (Labelled.of(read_kdd(name, data)) for name in (TEN_PERCENT, CORRECTED))
    train_counts = [round(kind.train * scale) for kind in TABLE_1]
    test_counts = [round(kind.test * scale) for kind in TABLE_1]

    measured = []
    with task(
        "Rerunning the paper", seeds * (2 * len(checkpoints(sum(train_counts))) + 4)
    ) as advance:
        for seed in range(seeds):
            random = np.random.default_rng(seed)
            train = training.draw(train_counts, random, TEN_PERCENT)
            test = testing.draw(test_counts, random, CORRECTED)
            for trial in run_trials(train, test, seed):
                measured.append(measure(trial, test, seed))
                advance(1)

    results = pl.DataFrame([result for result, _ in measured], infer_schema_length=None)
    families = pl.concat([families for _, families in measured])
    for name, table in ("results.csv", results), ("families.csv", families):
        with replacing(out / name) as file:
            table.write_csv(file, float_precision=6)
    overflows = int((training.families == "buffer_overflow").sum())
    Findings(results, families, train_counts, test_counts, overflows).report().write(
        out / "report.html"
    )
    return results
