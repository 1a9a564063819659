"""Zeek's words for protocols and connection states, from what other sensors record."""

from functools import cache

import polars as pl

FIN, SYN, RST, PSH, ACK = 1, 2, 4, 8, 16
_FLAG_LETTERS = {"F": FIN, "S": SYN, "R": RST, "P": PSH, "A": ACK}

_NUMBERS = {1: "icmp", 2: "igmp", 4: "ipip", 6: "tcp", 17: "udp", 33: "dccp", 41: "ipv6"}
_NUMBERS |= {46: "rsvp", 47: "gre", 50: "esp", 51: "ah", 58: "icmp", 88: "eigrp", 89: "ospf"}
_NUMBERS |= {103: "pim", 112: "vrrp", 115: "l2tp", 132: "sctp", 136: "udplite"}
_PROTOCOLS = {str(number): name for number, name in _NUMBERS.items()}
_PROTOCOLS |= dict.fromkeys(("ipv6-icmp", "icmp6", "icmpv6", "ipv6-i"), "icmp")
_PROTOCOLS |= dict.fromkeys(("rtp", "rtcp", "udt"), "udp")  # Argus names what it finds inside UDP.
_PROTOCOLS |= {"ospfigp": "ospf"}

_SERVICES = {"tls": "ssl", "krb5": "krb", "kerberos": "krb", "dcerpc": "dce_rpc", "http2": "http"}
_SERVICES |= {"ftp_control": "ftp", "ftp_data": "ftp-data", "dhcpv6": "dhcp", "smbv23": "smb"}
_SERVICES |= dict.fromkeys(("mdns", "llmnr", "netbios"), "dns")

_ICMP_REPLIES = {8: 0, 13: 14, 15: 16, 10: 9, 17: 18, 128: 129, 130: 131, 133: 134, 135: 136}
_ICMP_REPLIES |= {139: 140, 144: 145}
_ICMP_COUNTERPARTS = _ICMP_REPLIES | {reply: asked for asked, reply in _ICMP_REPLIES.items()}


def protocol_name(written: str) -> str:
    name = written.strip().lower().removesuffix(".0")
    return _PROTOCOLS.get(name.lstrip("0"), name)


def service_name(written: str) -> str | None:
    name = written.lower()
    return None if name in ("failed", "unknown", "icmp", "icmpv6") else _SERVICES.get(name, name)


def flag_bits(letters: str) -> int:
    """TCP flags from their initials, as in `...AP.S.` or `FSPA`."""
    return sum(bit for letter, bit in _FLAG_LETTERS.items() if letter in letters)


def with_icmp_ports(rows: pl.DataFrame, kind: pl.Expr, code: pl.Expr) -> pl.DataFrame:
    """As Zeek does, put ICMP's type in the source port and its counterpart or code in the other."""
    if not (rows["proto"] == "icmp").any():
        return rows
    icmp = (pl.col("proto") == "icmp") & kind.is_not_null()
    other = kind.replace_strict(_ICMP_COUNTERPARTS, default=code)
    return rows.with_columns(
        src_port=pl.when(icmp).then(kind).otherwise("src_port"),
        dst_port=pl.when(icmp).then(other).otherwise("dst_port"),
    )


def connection_state() -> pl.Expr:
    """Zeek's `conn_state`, from `proto`, the packet counts, `src_flags` and `dst_flags`."""
    answered = (pl.col("dst_packets") > 0).cast(pl.Int64)
    flags = (pl.col("src_flags") & 7) * 16 + (pl.col("dst_flags").fill_null(0) & 7) * 2
    case = (
        pl.when(pl.col("proto") == "tcp")
        .then(flags + answered)
        .when(pl.col("proto") == "udp")
        .then(128 + answered)
        .otherwise(130)
    )
    return pl.lit(_states()).gather(case)


@cache
def _states() -> pl.Series:
    tcp = [_tcp_state(s, d, answered) for s in range(8) for d in range(8) for answered in (0, 1)]
    return pl.Series([*tcp, "S0", "SF", "OTH"])


def _tcp_state(src: int, dst: int, answered: int) -> str:
    if not src & SYN:
        return "OTH" if not dst & SYN else "RSTRH" if dst & RST else "SHR" if dst & FIN else "OTH"
    if not answered:
        return "RSTOS0" if src & RST else "SH" if src & FIN else "S0"
    if not dst & SYN:
        return "REJ" if dst & RST else "OTH"
    if src & dst & FIN:
        return "SF"
    if (src | dst) & RST:
        return "RSTO" if src & RST else "RSTR"
    return "S2" if src & FIN else "S3" if dst & FIN else "S1"
