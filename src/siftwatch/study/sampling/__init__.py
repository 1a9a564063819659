"""The sampling study of Alqaralleh, Alshraideh and Alrodan (2018), run again."""

from concurrent.futures import Executor
from pathlib import Path

from siftwatch.study.kdd import TEN_PERCENT, read_kdd
from siftwatch.study.protocol import labelled
from siftwatch.study.report import make_folder, write_table
from siftwatch.study.sampling.experiment import Design, Findings, experiment
from siftwatch.study.sampling.page import conclusions, describe

__all__ = ["Design", "Findings", "conclusions", "reproduce"]


def reproduce(
    data: Path | None, out: Path, design: Design | None = None, executor: Executor | None = None
) -> Findings:
    """Run the grid on the KDD file in `data`, or a download, and write its results to `out`."""
    rows = labelled(read_kdd(TEN_PERCENT, data))
    make_folder(out)
    findings = experiment(rows, design or Design(), executor)
    write_table(findings.results, out / "results.csv")
    write_table(findings.first_picks, out / "first-picks.csv")
    write_table(findings.cold_start, out / "cold-start.csv")
    describe(findings).write(out / "report.html")
    return findings
