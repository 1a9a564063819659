"""An attack that was found stays found, and advice and figures give no false comfort."""

import gzip
import json

import numpy as np
import polars as pl
import pytest
from traffic import make_flows, siftwatch, teach

from siftwatch import Workspace, read_flows
from siftwatch.study.synthetic import write_office_log
from siftwatch.workspace.audit import Audit
from siftwatch.workspace.inbox import Inbox

DAY = 86_400


def flagged(workspace, log, folder):
    siftwatch("detect", log, "-w", workspace.path, "--scores", folder / "scores.parquet")
    return set(pl.read_parquet(folder / "scores.parquet").filter("flagged")["uid"])


def recalls(detector, flows, truth):
    found = flows.select(family=pl.col("uid").replace_strict(truth, default=None))
    found = found.with_columns(caught=detector.predict(flows)).drop_nulls()
    return dict(found.group_by("family").agg(pl.mean("caught")).rows())


def test_adding_a_real_scan_does_not_make_it_normal(shared, tmp_path):
    real, log = shared / "data/real-attacks", tmp_path / "conn.log"
    logs = (real / "afternoon/conn.log.gz", real / "attacks/nmap/conn.log.gz")
    log.write_bytes(b"".join(gzip.decompress(path.read_bytes()) for path in logs))
    workspace, scan = Workspace.create(tmp_path / "workspace"), set(read_flows(logs[1])["uid"])
    workspace.add(real / "morning")
    before = flagged(workspace, log, tmp_path)
    assert len(before & scan) > len(scan) / 2
    assert workspace.add(log).suspects >= len(before)
    assert flagged(workspace, log, tmp_path) == before
    for question in workspace.ask(30):
        workspace.answer(question.id, "skip" if question.flow["uid"] in scan else "benign")
    assert len(flagged(workspace, log, tmp_path) & scan) > len(scan) / 2


def test_new_days_change_no_verdict_and_the_next_answer_forgets_no_family(taught, tmp_path):
    truth = dict(write_office_log(tmp_path / "unseen.log", day=9).rows())
    unseen, version = read_flows(tmp_path / "unseen.log"), taught.status().model
    before, scores = recalls(taught.detector, unseen, truth), taught.detector.score(unseen)
    for day in (1, 2, 3):
        write_office_log(tmp_path / "day.log", day=day)
        assert taught.add(tmp_path / "day.log").suspects
    assert taught.status().model == version
    taught.models.path(version).unlink()
    assert np.array_equal(Workspace.open(taught.path).detector.score(unseen), scores)
    first = taught.log.in_force()[0]
    action = taught.answer(
        "q1", *(("benign",) if first["label"] == "benign" else ("attack", first["label"]))
    )
    after = recalls(taught.detector, unseen, truth)
    assert {name: min(after[name], share - 0.05) for name, share in before.items()} == {
        name: share - 0.05 for name, share in before.items()
    }
    taught.undo(action)
    assert np.array_equal(taught.detector.score(unseen), scores)


def test_the_strongest_unfamiliar_alerts_are_raised_and_the_rest_are_counted(tmp_path):
    make_flows(np.arange(2000) * 20.0).write_parquet(tmp_path / "usual.parquet")
    sizes = np.array([10**10] * 20 + [10**13])
    uploads = make_flows(
        DAY + np.arange(21) * 60,
        "upload",
        src_ip=[f"10.0.2.{i}" for i in range(21)],
        dst_ip=[f"192.0.2.{i + 9}" for i in range(21)],
        src_bytes=sizes,
        src_packets=sizes // 1400,
    )
    uploads.write_parquet(log := tmp_path / "uploads.parquet")
    workspace = Workspace.create(tmp_path / "workspace")
    workspace.add(tmp_path / "usual.parquet")
    done = siftwatch("detect", log, "-w", workspace.path, "--scores", tmp_path / "s.parquet")
    scores = pl.read_parquet(tmp_path / "s.parquet")
    assert scores["flagged"].to_list() == [True] * 5 + [False] * 15 + [True]
    assert scores["held_back"].equals(~scores["flagged"], check_names=False)
    assert "Held back 15 unfamiliar alerts" in done.stderr
    workspace.add(log)
    Inbox(workspace).refresh()
    assert Inbox(workspace).alerts()[0].lead["uid"] == "upload20"
    assert "15 unfamiliar flows" in siftwatch("status", "-w", workspace.path).stdout


def test_the_advice_to_stop_does_not_survive_a_new_log(tmp_path):
    workspace = Workspace.create(tmp_path / "workspace")
    for day in range(2):
        flows = make_flows(day * DAY + np.arange(400) * 60, f"d{day}-", dst_port=np.arange(400))
        flows.write_parquet(tmp_path / f"{day}.parquet")
    workspace.add(tmp_path / "0.parquet")
    teach(workspace, {}, 100)
    workspace.add(tmp_path / "0.parquet")
    assert not workspace.status().advice.go_on
    workspace.add(tmp_path / "1.parquet")
    advice = json.loads(siftwatch("status", "--json", "-w", workspace.path).stdout)["advice"]
    assert advice["go_on"] and "New flows" in advice["reason"]
    teach(workspace, {}, 30)
    assert not workspace.status().advice.go_on


def test_an_audit_counts_the_flows_that_taught(taught, office):
    flows = read_flows(office.monday)
    truth = pl.col("uid").replace_strict(office.monday_truth, default="benign")
    labels = flows.filter(taught.detector.predict(flows)).select("uid", label=truth)
    labels.write_csv(taught.path / "labels.csv")
    taught.import_labels(taught.path / "labels.csv", benign="benign")
    for question in Audit(taught).draw(60, seed=0):
        family = office.monday_truth.get(question.flow["uid"])
        taught.answer(question.id, "attack" if family else "benign", family)
    precision = taught.status().estimates.precision
    actual = flows.filter(taught.detector.predict(flows))["uid"].is_in(list(office.monday_truth))
    assert 0.9 < precision.low <= actual.mean() <= precision.high


@pytest.mark.parametrize(("flows", "days"), [(25, 200), (25, 29), (5000, 200)])
def test_a_stray_log_deletes_nothing(taught, tmp_path, flows, days):
    taught.configure(retention=28)
    make_flows(days * DAY + np.arange(flows), "stray").write_csv(tmp_path / "stray.csv")
    before, done = (
        taught.status().flows,
        siftwatch("add", tmp_path / "stray.csv", "-w", taught.path),
    )
    assert taught.status().flows == before + flows
    assert ("after a long pause" in done.stderr) == (flows > 25)


def test_retention_keeps_its_days_as_logs_come_in_and_catches_up_after_a_pause(tmp_path):
    workspace = Workspace.create(tmp_path / "workspace")
    workspace.configure(retention=3)
    kept = []
    for day in (0, 1, 2, 3, 4, 6, 50, 51, 52, 53):
        make_flows(day * DAY + np.arange(100), f"d{day}-").write_csv(tmp_path / "day.csv")
        workspace.add(tmp_path / "day.csv")
        kept.append(workspace.status().flows // 100)
    assert kept == [1, 2, 3, 4, 4, 3, 3, 3, 4, 4]
    assert [source.flows for source in workspace.sources()] == [100] * 4
