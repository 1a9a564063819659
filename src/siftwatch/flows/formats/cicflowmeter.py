"""CICFlowMeter, whose releases spell the same columns in three ways."""

from siftwatch.flows.formats.declaration import Table

_WORDS = {"tot": "total", "totlen": "total_length", "len": "length", "cnt": "count"}
_WORDS |= dict.fromkeys(("pkt", "pkts", "packets"), "packet")
_WORDS |= {"byts": "bytes", "var": "variance", "seg": "segment", "average": "avg", "cwe": "cwr"}
_WORDS |= {"b": "bulk", "blk": "bulk", "backward": "bwd", "forward": "fwd"}
_WORDS |= {"source": "src", "destination": "dst", "of": ""}

# Releases also order the words differently, so a column is known by the set of its words.
_NAMES = """
    total_{0}_packets total_length_of_{0}_packets {0}_packet_length_{1}
    packet_length_{1} packet_length_variance flow_bytes_s flow_packets_s {0}_packets_s {0}_iat_total
    {0}_header_length {2}_flag_count average_packet_size {0}_segment_size_avg {0}_bytes_bulk_avg
    {0}_packets_bulk_avg {0}_bulk_rate_avg subflow_{0}_packets subflow_{0}_bytes {0}_init_win_bytes
    fwd_act_data_packets fwd_segment_size_min src_ip src_port dst_ip dst_port
"""


def _words(name: str) -> frozenset[str]:
    return frozenset("_".join(_WORDS.get(word, word) for word in name.split("_")).split("_")) - {""}


_BY_WORDS = {
    _words(name): name
    for side in ("fwd", "bwd")
    for statistic in ("min", "max", "mean", "std")
    for flag in ("fin", "syn", "rst", "psh", "ack", "urg", "cwr", "ece")
    for name in _NAMES.format(side, statistic, flag).split()
}

CICFLOWMETER = Table(
    name="cicflowmeter",
    title="CICFlowMeter",
    signs=("flow_duration", "total_fwd_packets", "flow_iat_mean"),
    rename=lambda name: _BY_WORDS.get(_words(name), name),
)
