import json
import subprocess
import sys
import time

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from traffic import siftwatch, undated

from siftwatch import SiftwatchError
from siftwatch.flows import Reader, ReadOptions
from siftwatch.monitor import cluster as clusters
from siftwatch.monitor.batch import detect

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A real scheduler and two worker processes, on loopback."""
    folder = tmp_path_factory.mktemp("dask")
    where = ["--scheduler-file", folder / "scheduler.json", "--host", "127.0.0.1"]
    quiet = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    processes = []

    def start(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, *where, *quiet]
        processes.append(subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL))

    try:
        start("scheduler", "--port", "0")
        for _ in range(2):
            start("worker", "--nthreads", "1", "--no-nanny")
        deadline = time.monotonic() + 120
        while not (folder / "scheduler.json").exists() and time.monotonic() < deadline:
            time.sleep(0.1)
        with distributed.Client(scheduler_file=folder / "scheduler.json", timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
        yield json.loads((folder / "scheduler.json").read_text())["address"], processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_the_command_gives_the_same_alerts(cluster, taught, office):
    command = ["detect", office.monday, office.tuesday, "-w", taught.path]
    local, shared_out = siftwatch(*command), siftwatch(*command, "--scheduler", cluster[0])
    assert undated(shared_out.stdout) == undated(local.stdout) != ""
    assert shared_out.stderr.splitlines()[-1] == local.stderr.splitlines()[-1]


def test_simulate_gives_the_same_results(cluster, tmp_path):
    rows = "".join(f"{i},{i % 7},{'dos' if i > 180 else 'benign'}\n" for i in range(200))
    (tmp_path / "table.csv").write_text("size,rate,label\n" + rows)
    command = ["simulate", "table.csv", "--methods", "default", "--budgets", 20, "--seeds", 2]
    siftwatch(*command, "--out", "here", cwd=tmp_path)
    siftwatch(*command, "--out", "there", "--scheduler", cluster[0], cwd=tmp_path)
    assert (tmp_path / "there/results.csv").read_text() == (
        tmp_path / "here/results.csv"
    ).read_text()


def test_small_parts_and_a_killed_worker_change_nothing(cluster, taught, office, tmp_path):
    address, workers = cluster
    detector, here, there = taught.detector, [], []

    def with_a_kill(batches):
        for number, batch in enumerate(batches):
            if number == 5:
                workers[0].kill()
            yield batch

    log = office.tuesday
    detect(detector, Reader(log), log, here.extend, scores=tmp_path / "here")
    with clusters.connect(address) as pool:
        parts = with_a_kill(clusters.ClusterReader(log, ReadOptions(), pool, 250_000))
        detect(detector, parts, log, there.extend, scores=tmp_path / "there")
    assert workers[0].wait(10) != 0
    assert there == here != []
    scores = (pl.read_parquet(tmp_path / name) for name in ("here", "there"))
    assert_frame_equal(*scores, check_exact=True)


def test_a_bad_address_is_named():
    with pytest.raises(SiftwatchError, match="nonsense://x"), clusters.connect("nonsense://x"):
        pass
