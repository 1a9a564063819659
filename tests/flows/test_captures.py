"""Captures built here byte by byte."""

import gzip
import struct
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from siftwatch import SiftwatchError

pytest.importorskip("nfstream")

ETHERNET, COOKED_2 = bytes(12) + b"\x08\x00", b"\x08\x00" + bytes(18)


def udp(port, size=40):
    ends = bytes([10, 0, 0, 1, 10, 0, 0, 2])
    header = struct.pack("!BBHIBBH8s4H", 0x45, 0, size, 0, 64, 17, 0, ends, port, 9, size - 20, 0)
    return header.ljust(size, b"\0")


def pcap(link, frames, snap=65535):
    header = struct.pack(">IHHQII", 0xA1B23C4D, 2, 4, 0, snap, link)
    records = (
        struct.pack(">4I", 1700000000, 5 * 10**8, len(f[:snap]), len(f)) + f[:snap] for f in frames
    )
    return header + b"".join(records)


def block(kind, body):
    body += bytes(-len(body) % 4)
    return struct.pack("<II", kind, len(body) + 12) + body + struct.pack("<I", len(body) + 12)


def pcapng():
    """Two interfaces that differ in link type and in time resolution."""
    data = block(0x0A0D0D0A, struct.pack("<IHHq", 0x1A2B3C4D, 1, 0, -1))
    data += block(1, struct.pack("<HHI", 1, 0, 0))
    data += block(1, struct.pack("<HHIHHB", 276, 0, 0, 9, 1, 3))
    for interface, (header, ticks) in enumerate([(ETHERNET, 10**6), (COOKED_2, 10**3)]):
        frame, time = header + udp(4000 + interface), divmod(1700000000 * ticks, 1 << 32)
        data += block(6, struct.pack("<5I", interface, *time, len(frame), len(frame)) + frame)
    return data


def test_each_interface_has_its_link_type_and_clock(read):
    flows, _ = read(gzip.compress(pcapng()))
    assert flows.select("src_port", "src_bytes").rows() == [(4000, 40), (4001, 40)]
    assert flows["ts"].dt.epoch("s").to_list() == [1700000000] * 2


def test_sizes_come_from_ip_headers_and_a_cut_is_counted(read):
    flows, summary = read(pcap(276, [COOKED_2 + udp(4000, 1000)] * 3, snap=64)[:-5])
    assert flows.select("src_packets", "src_bytes").rows() == [(2, 2000)]
    assert "ends inside a packet (first at" in summary.lines()[1]


def test_ipv6_packets_that_were_captured_in_part_count_whole(read):
    ends = bytes.fromhex(f"20010db8{1:024}20010db8{2:024}")
    packet = struct.pack("!IHBB32s4H", 6 << 28, 960, 17, 64, ends, 4000, 9, 960, 0)
    flows, summary = read(pcap(101, [packet.ljust(1000, b"\0")] * 2, snap=96))
    assert flows.select("src_ip", "src_packets", "src_bytes").rows() == [("2001:db8::1", 2, 2000)]
    assert not summary.skipped


def test_packets_far_out_of_order_are_refused(read):
    capture = pcap(101, [udp(4000), udp(4001)])

    def first_one_later(seconds):
        return capture[:24] + struct.pack(">I", 1700000000 + seconds) + capture[28:]

    assert len(read(first_one_later(2))[0]) == 2
    with pytest.raises(SiftwatchError, match=r"packet 2 is 3,600 seconds older.*reordercap"):
        read(first_one_later(3600))


def test_an_undecodable_link_type_is_named(read):
    with pytest.raises(SiftwatchError, match=r"link type 227 \(CAN\)"):
        read(pcap(227, [bytes(16)]))


@pytest.mark.parametrize(
    "capture", [pcapng(), pcap(1, [ETHERNET + udp(1), ETHERNET + udp(2)])], ids=["pcapng", "pcap"]
)
@settings(max_examples=4)
@given(at=st.integers(4, 160), junk=st.binary(min_size=1, max_size=4))
def test_damage_gives_an_error_or_a_count(capture, at, junk, read):
    try:
        flows, summary = read(capture[:at] + junk + capture[at + len(junk) :])
    except SiftwatchError as error:
        assert "input" in str(error)
    else:
        assert flows["src_packets"].sum() + summary.rows_skipped == 2


def test_without_nfstream_the_message_says_what_to_install(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "nfstream", None)
    with pytest.raises(SiftwatchError, match=r'pip install "\.\[pcap\]"'):
        read(pcapng())
