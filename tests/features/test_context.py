import io
import ipaddress
import itertools

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from traffic import make_flows, probes

from siftwatch.features.addresses import Addresses
from siftwatch.features.context import HORIZON, Context
from siftwatch.features.home import PRIVATE, infer_home
from siftwatch.features.windows import COLUMNS, MOST_FLOWS


def context_of(flows, trail=None):
    return Context(trail).annotate(flows).select(COLUMNS)


def unruly_log(count, seed, pace=4.0):
    """Few hosts, a fifth of the rows late, one wild timestamp and a step back of a day."""
    rng = np.random.default_rng(seed)
    seconds = rng.exponential(pace, count).cumsum()
    seconds -= (rng.random(count) < 0.2) * rng.exponential(600, count)
    seconds[count // 3] += 1e7
    seconds[2 * count // 3 :] -= 86_400
    hosts = pl.Series([f"10.0.0.{i}" for i in range(6)] + ["2001:db8::1"])
    return make_flows(
        seconds,
        src_ip=hosts[rng.integers(7, size=count)],
        dst_ip=hosts[rng.integers(7, size=count)],
        dst_port=rng.zipf(1.5, count) % 65_536,
        dst_packets=rng.integers(3, size=count),
    )


def test_counts_match_a_direct_count():
    flows = unruly_log(3000, seed=0)
    context = context_of(flows)
    start = flows["ts"].dt.epoch("us").to_numpy()
    latest = np.array([start[max(i - 255, 0) : i + 1].max() for i in range(len(start))])
    clock = np.diff(latest, prepend=latest[0]).clip(min=0).cumsum()
    for i in range(0, len(start), 53):
        flow, got = flows.row(i, named=True), context.row(i, named=True)
        for span, seconds in (("1m", 60), ("1h", 3600)):
            window = flows[: i + 1].filter(clock[i] - clock[: i + 1] < seconds * 10**6)
            for end, other in (("src", "dst"), ("dst", "src")):
                own = window.filter(pl.col(f"{end}_ip") == flow[f"{end}_ip"])
                assert got[f"{end}_flows_{span}"] == own.height
                assert got[f"{end}_peers_{span}"] == own[f"{other}_ip"].n_unique()
                assert got[f"{end}_ports_{span}"] == own["dst_port"].n_unique()
                assert got[f"{end}_failed_{span}"] == pytest.approx(
                    (own["dst_packets"] == 0).mean()
                )
            pair = window.filter(src_ip=flow["src_ip"], dst_ip=flow["dst_ip"])
            assert got[f"repeats_{span}"] == pair.filter(dst_port=flow["dst_port"]).height
        sweep = window.filter(src_ip=flow["src_ip"], dst_port=flow["dst_port"])
        assert got["pair_ports_1h"] == pair["dst_port"].n_unique()
        assert got["port_peers_1h"] == sweep["dst_ip"].n_unique()


@given(st.integers(0, 100), st.lists(st.integers(0, 4000), max_size=8), st.booleans())
def test_cuts_and_restarts_change_nothing(seed, cuts, restart):
    flows = unruly_log(4000, seed)
    edges, context, pieces = [0, *sorted(cuts), 4000], Context(), []
    for start, stop in itertools.pairwise(edges):
        pieces.append(context.annotate(flows[start:stop]).select(COLUMNS))
        if restart:
            saved = io.BytesIO()
            context.trail.write_parquet(saved)
            context = Context(pl.read_parquet(saved.getvalue()))
    assert_frame_equal(pl.concat(pieces), context_of(flows), check_exact=True)


@pytest.mark.parametrize("pace", [0.001, 0.5])
def test_replaying_one_horizon_rebuilds_the_state(pace):
    flows = unruly_log(HORIZON + 60_000, seed=1, pace=pace)
    replayed = context_of(flows.tail(HORIZON + 5000))
    assert_frame_equal(replayed.tail(5000), context_of(flows).tail(5000), check_exact=True)


def test_an_endless_scan_fills_only_the_window():
    count = MOST_FLOWS + 100_000
    number = pl.int_range(count, eager=True)
    targets = "10." + (number // 65_536).cast(str) + "." + (number // 256 % 256).cast(str)
    scan = probes(np.zeros(count), dst_ip=targets + "." + (number % 256).cast(str))
    context = Context()
    assert context.annotate(scan)["src_peers_1h"][-1] == MOST_FLOWS
    assert context.trail.height <= HORIZON


def test_a_beacon_is_regular_and_browsing_is_not():
    rng = np.random.default_rng(0)
    beacon = context_of(make_flows(np.arange(200) * 60 + rng.normal(0, 1, 200)))
    browsing = context_of(make_flows(rng.exponential(60, 200).cumsum()))
    assert beacon["interval"][-1] == pytest.approx(60, rel=0.02)
    assert beacon["regularity"][-1] > 0.85 > 0.3 > browsing["regularity"][-1]
    assert beacon["regularity"][1] == 0


@given(st.lists(st.ip_addresses(), min_size=1), st.booleans())
def test_addresses_parse_as_the_standard_library_does(addresses, exploded):
    text = [address.exploded if exploded else str(address) for address in addresses]
    high, low = Addresses.of(pl.DataFrame({"src_ip": text}), "src")
    expected = [
        int(ipaddress.IPv6Address(f"::ffff:{a}") if a.version == 4 else a) for a in addresses
    ]
    assert [int(a) << 64 | int(b) for a, b in zip(high, low, strict=True)] == expected


def test_a_public_server_is_inferred_to_be_home():
    visitors = [f"{20 + i}.1.2.3" for i in range(60)]
    assert infer_home(make_flows(range(60), src_ip=visitors, dst_ip="198.51.100.7")) == (
        *PRIVATE,
        "198.51.0.0/16",
    )
    assert infer_home(make_flows(range(60), dst_ip="198.51.100.7")) == PRIVATE
