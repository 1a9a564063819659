"""The memory as logs are added, detected, watched and exported, day after day."""

import json
import zipfile

import numpy as np
import polars as pl
import pytest
from traffic import NOON, siftwatch, stored_flows

from siftwatch import Workspace, read_flows
from siftwatch.features import registry
from siftwatch.features.context import with_context
from siftwatch.monitor.live import Watch
from siftwatch.monitor.model_source import WorkspaceModels
from siftwatch.workspace.inbox import Inbox
from siftwatch.workspace.store import memories, timeline

HOUR, DAY = 3600, 86_400
MIDNIGHT = NOON - 12 * HOUR
C2 = "203.0.113.7"


def line(second, src, dst, port=443, sent=900):
    row = {"ts": MIDNIGHT + round(float(second), 3), "uid": f"C{second:.3f}{src}", "proto": "tcp"}
    row |= {"id.orig_h": src, "id.orig_p": 40_000, "id.resp_h": dst, "id.resp_p": port}
    row |= {"duration": 1.0, "conn_state": "SF", "orig_pkts": 9, "resp_pkts": 9}
    return json.dumps(row | {"orig_ip_bytes": sent, "resp_ip_bytes": 4000}) + "\n"


@pytest.fixture
def days(tmp_path):
    """Four days. From the third, a beacon calls every seven hours: too seldom to show in one."""
    rng = np.random.default_rng(0)
    flows = [
        (second, f"10.0.0.{rng.integers(1, 6)}", f"192.0.2.{rng.integers(20)}", 443, int(sent))
        for second, sent in zip(
            rng.uniform(0, 4 * DAY, 1600), rng.lognormal(7, 1, 1600), strict=True
        )
    ]
    flows += [(second, "10.0.0.2", C2) for second in np.arange(2 * DAY + 60, 4 * DAY, 7 * HOUR)]
    logs = [tmp_path / f"day{day}.conn.log" for day in range(4)]
    for day, log in enumerate(logs):
        log.write_text("".join(line(*flow) for flow in sorted(flows) if flow[0] // DAY == day))
    return logs


@pytest.fixture
def workspace(days, tmp_path):
    workspace = Workspace.create(tmp_path / "workspace")
    workspace.add(days[:3])
    return workspace


def beacons(*arguments):
    alerts = (
        json.loads(text)["alert"] for text in siftwatch("detect", *arguments).stdout.splitlines()
    )
    return [a["metadata"] for a in alerts if a["metadata"]["family"] == ["beacon"]]


def test_detect_an_export_a_watch_and_the_inbox_all_remember_the_earlier_days(
    workspace, days, tmp_path
):
    (found,) = beacons("-w", workspace.path, days[3])
    assert (found["targets"], found["mitre_technique_id"]) == ([C2], ["T1071"])
    assert "7 calls, one every 7 h for 42 h" in found["reasons"][0]
    assert beacons("-w", workspace.path, "--sensor", "branch", days[3]) == []

    siftwatch("model", "-w", workspace.path, "export", model := tmp_path / "office.model")
    assert [a["id"] for a in beacons("--model", model, days[3])] == [found["id"]]
    with zipfile.ZipFile(model) as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert C2.encode() not in content
    assert bytes(map(int, C2.split(".")))[::-1] not in content
    assert bytes([2, 0, 0, 10, 255, 255]) not in content  # 10.0.0.2 as a number

    seen, live = [], tmp_path / "conn.log"
    for piece in np.array_split(days[3].read_text().splitlines(keepends=True), 4):
        with live.open("a") as file:
            file.writelines(piece)
        watch = Watch(live, WorkspaceModels(workspace), seen.extend, tmp_path / "watches")
        watch.run(lambda: False, once=True)
    watched = {alert.id: alert.flows for alert in seen if alert.family == "beacon"}
    assert watched == {found["id"][0]: int(found["flows"][0])}

    workspace.add(days[3])
    (inbox := Inbox(workspace)).refresh()
    assert {alert.id for alert in inbox.alerts() if alert.family == "beacon"} == set(found["id"])
    assert "Beacon" in workspace.ask(1)[0].reason


@pytest.mark.parametrize("first", [0, 3])
def test_logs_that_were_added_give_the_same_alerts_as_before(workspace, days, first):
    before = beacons("-w", workspace.path, *days[first:])
    workspace.add(days[3])
    after = beacons("-w", workspace.path, *days[first:])
    assert [(a["id"], a["flows"]) for a in after] == [(a["id"], a["flows"]) for a in before] != []


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (3, 0, 2, 1)])
def test_the_stored_memory_is_that_of_the_whole_log(days, tmp_path, order, monkeypatch):
    monkeypatch.setattr(timeline, "_SMALL", 1)  # so that each day stays a part of its own
    workspace, columns = Workspace.create(tmp_path / "workspace"), ["uid", *registry.MEMORY]

    def check(logs):
        whole = with_context(pl.concat(map(read_flows, logs)).sort("ts", "uid"))
        assert stored_flows(workspace).select(columns).equals(whole.select(columns))

    sources = {day: workspace.add(days[day]).source for day in order}
    check(days)
    workspace.remove(sources[1])
    check([days[0], *days[2:]])


def test_a_damaged_snapshot_is_made_again(workspace):
    database = workspace.database
    state = memories.of_sensor(database, None)
    name = "latest memory of default"
    database.store_derived(name, database.derived(name)[:-100])
    assert memories.of_sensor(database, None) == state != b""


def test_a_real_beacon_among_the_internets_scans_is_an_early_question(shared, tmp_path):
    workspace = Workspace.create(tmp_path / "workspace")
    workspace.add(shared / "data/server-3-days")
    reasons = [q.reason for q in workspace.ask(25) if q.flow["src_ip"] == "73.54.23.243"]
    assert any(reason.startswith("Beacon") and "one every 4." in reason for reason in reasons)
