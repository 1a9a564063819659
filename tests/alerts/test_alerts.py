import csv
import io
import itertools
import json
from dataclasses import dataclass, replace

import jsonschema
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from traffic import make_flows, probes

from siftwatch import Learner
from siftwatch.alerts.flow_hash import community_id
from siftwatch.alerts.formats import AlertWriter
from siftwatch.alerts.pipeline import Pipeline, scored
from siftwatch.features.context import with_context
from siftwatch.learner.method import Model


@dataclass(frozen=True)
class ByState(Model):
    """Unanswered flows are attacks and refused ones are unfamiliar, so tests can place both."""

    unanswered: int
    refused: int

    def score(self, X):
        return X[:, self.unanswered]

    def unfamiliarity(self, X):
        return 2 * X[:, self.refused]


@pytest.fixture(scope="module")
def detector():
    base = Learner(make_flows(range(99), state=["SF", "S0", "REJ"] * 33)).detector
    model = ByState(0.5, *map(base.encoder.names.index, ("state=S0", "state=REJ")))
    return replace(base, model=model, family_names=("scan",))


def alerts_of(detector, *logs, cuts=()):
    flows = with_context(pl.concat(logs).sort("ts", maintain_order=True))
    pieces = (flows[a:b] for a, b in itertools.pairwise([0, *sorted(cuts), flows.height]) if a < b)
    pipeline, alerts = Pipeline(), []
    for batch in scored(detector, pieces, "log"):
        alerts += pipeline.step(batch, []).closed
        pipeline = Pipeline(json.loads(json.dumps(pipeline.incidents.state)))
    return alerts + pipeline.finish().closed


def hosts(network, count):
    return [f"{network}.{i % 250}" for i in range(count)]


def test_one_scanner_and_one_victim_are_one_alert_each(detector):
    sweep = probes(range(200), "s", src_ip="10.0.0.66", dst_ip=hosts("10.0.1", 200), dst_port=445)
    flood = probes(range(150), "f", src_ip=hosts("203.0.113", 150), dst_ip="10.0.1.7")
    found = {a.route: a for a in alerts_of(detector, sweep, flood, make_flows(range(50)))}
    assert set(found) == {"10.0.0.66 → 200 hosts on port 445", "150 hosts → 10.0.1.7 on port 443"}
    inside, outside = (found[route] for route in sorted(found))
    assert (inside.flows, inside.bytes, inside.severity) == (200, 200 * 60, 1)
    assert (outside.flows, outside.severity) == (150, 2)
    assert (inside.start, inside.end) == (
        "2026-03-02T12:00:00.000000Z",
        "2026-03-02T12:03:19.000000Z",
    )
    assert any("Hosts this source" in reason and "200" in reason for reason in inside.reasons)


def test_an_incident_ends_when_it_goes_quiet_or_a_day_has_passed(detector):
    assert [a.flows for a in alerts_of(detector, probes([0, 7000, 15_000]))] == [2, 1]
    assert [a.flows for a in alerts_of(detector, probes(np.arange(30) * 3600))] == [25, 5]


def test_unfamiliar_alerts_keep_to_a_daily_budget_with_room_for_a_flood(detector):
    odd = probes(
        range(20), "o", state="REJ", src_ip=hosts("10.0.2", 20), dst_ip=hosts("10.0.3", 20)
    )
    flood = probes(np.arange(500) + 100, "f", state="REJ")
    alerts = alerts_of(detector, odd, flood, probes([86_400], "next day", state="REJ"))
    assert [alert.flows for alert in alerts] == [1] * 5 + [401, 1]
    assert {(alert.family, alert.severity) for alert in alerts} == {("unfamiliar", 3)}


@given(st.integers(0, 100), st.lists(st.integers(0, 600), max_size=6))
def test_cuts_and_restarts_change_no_alert(detector, seed, cuts):
    rng = np.random.default_rng(seed)
    flows = probes(
        rng.exponential(700, 600).cumsum(),
        src_ip=rng.choice(hosts("10.0.0", 12), 600).tolist(),
        dst_ip=rng.choice(hosts("10.0.0", 12), 600).tolist(),
        state=rng.choice(["S0", "REJ", "SF"], 600).tolist(),
    )
    whole = alerts_of(detector, flows)
    assert alerts_of(detector, flows, cuts=cuts) == whole
    assert sum(a.flows for a in whole if a.family == "scan") == (flows["state"] == "S0").sum()
    assert len({alert.id for alert in whole}) == len(whole)


def written(alerts, form):
    stream = io.BytesIO()
    AlertWriter(stream, form).write(alerts)
    return stream.getvalue().decode().splitlines()


def test_eve_meets_suricatas_schema(detector, shared):
    schema = json.loads((shared / "formats/suricata/eve-schema.json").read_text())
    ping = probes([1], "i", proto="icmp", src_ip="2001:db8::1", dst_ip="2001:db8::2", src_port=128)
    lines = written(alerts_of(detector, probes([0]), ping), "eve")
    assert len(lines) == 2
    for line in lines:
        jsonschema.Draft202012Validator(schema).validate(json.loads(line))


@pytest.mark.parametrize(
    ("ports", "message"), [((13, 14), [13, 0]), ((3, 1), [3, 1]), ((0, 0), [None, None])]
)
def test_icmp_has_a_type_and_a_code_and_no_ports(detector, ports, message):
    alerts = alerts_of(detector, probes([0], proto="icmp", src_port=ports[0], dst_port=ports[1]))
    eve, ecs = (json.loads(written(alerts, form)[0]) for form in ("eve", "ecs"))
    assert [eve.get("icmp_type"), eve.get("icmp_code")] == message
    assert ("community_id" in eve) == any(ports)
    assert "port" not in ecs["source"] | ecs["destination"]


def test_eve_speaks_suricatas_words_and_keeps_its_flow_id(detector):
    flow = probes([0], "58649717146273", service="ssl,http")
    eve = json.loads(written(alerts_of(detector, flow), "eve")[0])
    assert (eve["app_proto"], eve["flow_id"]) == ("tls", 586497171462730)


def test_ecs_carries_the_id_and_the_flow_hash(detector):
    (alert,) = alerts_of(detector, probes([0, 2]))
    event = json.loads(written([alert], "ecs")[0])
    assert (event["event"]["id"], event["event"]["kind"]) == (alert.id, "alert")
    assert event["event"]["duration"] == 2 * 10**9
    assert event["network"]["iana_number"] == "6"
    assert event["network"]["community_id"].startswith("1:")


def test_csv_runs_no_formula(detector):
    alerts = alerts_of(replace(detector, family_names=("=1+1",)), probes([0], "@uid"))
    (row,) = csv.DictReader(written(alerts, "csv"))
    assert "=1+1" in row["family"]
    assert not any(value.startswith(("=", "@", "+", "-")) for value in row.values())


def test_community_id_matches_the_specifications_baseline(shared):
    names = {1: "icmp", 6: "tcp", 17: "udp", 46: "rsvp", 58: "icmp", 132: "sctp"}
    for case in json.loads((shared / "formats/community_id/baseline_deflt.json").read_text()):
        flow = {"src_ip": case["saddr"], "dst_ip": case["daddr"], "proto": names[case["proto"]]}
        flow |= {"src_port": case["sport"], "dst_port": case["dport"]}
        assert community_id(flow) == case["communityid"]
