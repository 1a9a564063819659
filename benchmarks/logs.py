"""Synthetic logs for timing, and a workspace taught on one."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl

from siftwatch import Workspace
from siftwatch.study.synthetic import write_office_log

SCRATCH = Path(os.environ.get("SIFTWATCH_BENCH_DIR", tempfile.gettempdir())) / "siftwatch-bench"
SIFTWATCH = [sys.executable, "-m", "siftwatch"]
PLANTED = 50


def synthetic_log(flows, kind="office", day=1):
    """A log and its attacks' families by uid. It is made once and kept in the scratch folder.

    In `scans` half the flows are probes from twenty scanners; in `hosts` half come from a million
    different addresses; `planted` keeps only one attack of each family, of 50 flows at most.
    """
    log = SCRATCH / f"{kind}-{flows}-{day}.log"
    truth = log.with_suffix(".parquet")
    if not truth.exists():
        SCRATCH.mkdir(parents=True, exist_ok=True)
        if kind == "office":
            attacks = write_office_log(log, flows, seed=7, day=day)
        else:
            office, _ = synthetic_log(flows, day=day)
            attacks = _rewrite(office, log, kind)
        attacks.write_parquet(truth)
    return log, dict(pl.read_parquet(truth).iter_rows())


def _rewrite(office, log, kind):
    with office.open() as file:
        header = [next(file) for _ in range(7)]
    names, attacks = header[5].split()[1:], pl.read_parquet(office.with_suffix(".parquet"))
    rows = pl.scan_csv(
        office, separator="\t", skip_rows=7, has_header=False, new_columns=names, infer_schema=False
    )
    if kind == "planted":
        rows, attacks = _plant(rows, attacks)
    else:
        rows = _scatter(rows, scanning=kind == "scans")
    with log.open("wb") as file:
        file.write("".join(header).encode())
        file.flush()
        rows.sink_csv(file, separator="\t", include_header=False)
    return attacks


def _plant(rows, attacks):
    found = rows.join(attacks.lazy(), on="uid", maintain_order="left").collect()
    source, target = (pl.col(end) == pl.first(end) for end in ("id.orig_h", "id.resp_h"))
    first = pl.when(pl.col("family") == "flood").then(target).otherwise(source)
    kept = found.filter((first & (first.cum_sum() <= PLANTED)).over("family"))
    dropped = attacks.join(kept, on="uid", how="anti")["uid"]
    return rows.filter(~pl.col("uid").is_in(dropped.implode())), kept.select("uid", "family")


def _scatter(rows, scanning):
    draw = pl.col("uid").hash(1)
    address = pl.format("100.{}.{}.{}", draw // 2**17 % 16, draw // 2**9 % 256, draw // 2 % 256)
    changes = {"id.orig_h": address}
    if scanning:
        silent = {"proto": "tcp", "service": "-", "duration": "-", "conn_state": "S0"}
        silent |= {"orig_pkts": "1", "orig_ip_bytes": "52", "resp_pkts": "0", "resp_ip_bytes": "0"}
        changes = {name: pl.lit(value) for name, value in silent.items()} | {
            "id.orig_h": pl.format("10.0.1.{}", 100 + draw // 2**21 % 20),
            "id.resp_h": address,
            "id.resp_p": (1 + draw // 2**30 % 9999).cast(pl.String),
        }
    return rows.with_columns(
        pl.when(draw % 2 == 0).then(new).otherwise(name).alias(name)
        for name, new in changes.items()
    )


def answer_round(workspace, questions, truth):
    """Answer these questions truthfully, and ask for the next ten."""
    for question in questions:
        family = truth.get(question.flow["uid"])
        workspace.answer(question.id, "attack" if family else "benign", family)
    return workspace.ask(10)


def taught_workspace(folder, log, truth, answers=200):
    workspace = Workspace.create(folder)
    workspace.add(log)
    questions = workspace.ask(10)
    for _ in range(answers // 10):
        questions = answer_round(workspace, questions, truth)
    return workspace


def run_process(*command):
    """Run a command to its end. Returns its seconds and its peak memory in MB."""
    # A child's peak starts from its parent's size, so a small process does the starting.
    launcher = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-S", "-c", launcher, *map(str, command)], capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - start, int(done.stdout) / 1024
