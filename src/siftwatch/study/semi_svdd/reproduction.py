"""Run the experiment over several seeds, and write what it found."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from siftwatch.study.jobs import run_jobs
from siftwatch.study.kdd import CORRECTED, TEN_PERCENT, read_kdd
from siftwatch.study.protocol import labelled
from siftwatch.study.report import make_folder, write_table
from siftwatch.study.semi_svdd.classes import TABLE_1, draw
from siftwatch.study.semi_svdd.experiment import measure, run_trials
from siftwatch.study.semi_svdd.findings import Findings


def reproduce(data: Path | None, out: Path, seeds: int = 5, scale: float = 1.0) -> pl.DataFrame:
    """Write results.csv, families.csv and report.html to `out`, and return the results.

    `data` is the folder of the KDD files; None downloads them. `scale` shrinks Table 1's counts.
    """
    make_folder(out)
    training, testing = (labelled(read_kdd(name, data)) for name in (TEN_PERCENT, CORRECTED))
    train_counts = [round(kind.train * scale) for kind in TABLE_1]
    test_counts = [round(kind.test * scale) for kind in TABLE_1]

    def run(seed: int) -> list[tuple[dict[str, Any], pl.DataFrame]]:
        random = np.random.default_rng(seed)
        train = draw(training, train_counts, random, TEN_PERCENT)
        test = draw(testing, test_counts, random, CORRECTED)
        return [measure(trial, test, seed) for trial in run_trials(train, test, seed)]

    runs = run_jobs("Rerunning the paper", [partial(run, seed) for seed in range(seeds)])
    measured = [trial for trials in runs for trial in trials]
    results = pl.DataFrame([result for result, _ in measured], infer_schema_length=None)
    families = pl.concat([families for _, families in measured])
    write_table(results, out / "results.csv")
    write_table(families, out / "families.csv")
    overflows = int((training.labels == "buffer_overflow").sum())
    findings = Findings(results, families, train_counts, test_counts, overflows)
    findings.report().write(out / "report.html")
    return results
