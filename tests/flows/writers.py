"""Synthetic flows, and the same flows as each sensor would write them.

A new format needs one entry in `WRITERS`; the contract tests and the benchmark then cover it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

c = pl.col
CORE = ["ts", "duration", "src_ip", "src_port", "dst_ip", "dst_port", "proto", "state"]
CORE += ["src_packets", "dst_packets", "src_bytes", "dst_bytes"]

# Protocol, state, server port, service, and each direction's TCP flags.
KINDS = pl.DataFrame(
    [
        ("tcp", "SF", 443, "ssl", 27, 27, "FSPA_FSPA", "...AP.SF", "...AP.SF"),
        ("tcp", "SF", 80, "http", 27, 27, "FSPA_FSPA", "...AP.SF", "...AP.SF"),
        ("udp", "SF", 53, "dns", 0, 0, "CON", "........", "........"),
        ("tcp", "S0", 23, None, 2, 0, "S_", "......S.", "........"),
        ("tcp", "REJ", 22, None, 2, 20, "S_RA", "......S.", "...A.R.."),
        ("udp", "S0", 123, None, 0, 0, "INT", "........", "........"),
    ],
    ["proto", "state", "dst_port", "service", "out", "back", "argus", "out_text", "back_text"],
    orient="row",
)


def traffic(count, start=0):
    """Flows number `start` and on. Times are whole seconds, which every sensor can hold."""
    rng = np.random.default_rng(start)
    row, answered = c("row"), c("state") != "S0"
    draws = {name: rng.integers(0, 1 << 30, count) for name in "abde"}
    flows = KINDS[rng.integers(0, len(KINDS), count)].with_columns(
        row=np.arange(start, start + count), **draws
    )
    packets = pl.when(c("state") == "SF").then(c("a") % 40 + 1).otherwise(1)
    six = c("b") % 20 == 0
    return flows.with_columns(
        uid=pl.format("{}", row + 1_400_000_000_000_000),
        ts=pl.from_epoch(1_700_000_000 + row // 100).dt.replace_time_zone("UTC"),
        duration=(c("d") % 9 * answered).cast(pl.Float64),
        src_ip=pl.when(six)
        .then(pl.format("fd00::{}", c("a") % 200 + 1))
        .otherwise(pl.format("10.0.{}.{}", c("a") % 4, c("b") % 250 + 1)),
        dst_ip=pl.when(six)
        .then(pl.format("2001:db8::{}", c("d") % 200 + 1))
        .otherwise(pl.format("198.18.{}.{}", c("d") % 40, c("e") % 250 + 1)),
        src_port=(row % 60_000 + 2000).cast(pl.Int32),
        dst_port=c("dst_port").cast(pl.Int32),
        src_packets=packets.cast(pl.Int64),
        dst_packets=packets * answered,
        src_bytes=packets * (c("e") % 200 + 60),
        dst_bytes=packets * answered * (c("d") % 1400 + 60),
    )


@dataclass(frozen=True)
class Writer:
    name: str  # For --input-format.
    header: str
    body: Callable[[pl.DataFrame], str]
    footer: str = ""
    one_way: bool = False

    def __call__(self, flows):
        return (self.header + self.body(flows) + self.footer).encode()


def cells(flows, *columns, separator=",", null=""):
    exprs = [c(x) if isinstance(x, str) else x for x in columns]
    return flows.select(x.alias(str(i)) for i, x in enumerate(exprs)).write_csv(
        include_header=False, separator=separator, null_value=null, float_precision=6
    )


def one_way(flows):
    """Each flow's record, and its reply's right after it."""
    turned = {f"{a}_{x}": c(f"{b}_{x}") for a, b in (("src", "dst"), ("dst", "src")) for x in ENDS}
    back = flows.filter(c("dst_packets") > 0).with_columns(
        **turned, out="back", out_text="back_text"
    )
    return pl.concat([flows, back]).sort("row", maintain_order=True)


ENDS = ("ip", "port", "packets", "bytes")
START, END = c("ts"), c("ts") + pl.duration(seconds=c("duration").cast(pl.Int64))
NUMBER = c("proto").replace_strict({"tcp": 6, "udp": 17})
ZEEK = {
    "ts": START.dt.epoch("s").cast(pl.Float64),
    "uid": c("uid"),
    "id.orig_h": c("src_ip"),
    "id.orig_p": c("src_port"),
    "id.resp_h": c("dst_ip"),
    "id.resp_p": c("dst_port"),
    "proto": c("proto"),
    "service": c("service"),
    "duration": pl.when(c("duration") > 0).then("duration"),
    "orig_bytes": c("src_bytes") - 40 * c("src_packets"),
    "resp_bytes": c("dst_bytes") - 40 * c("dst_packets"),
    "conn_state": c("state"),
    "local_orig": pl.lit("T"),
    "local_resp": pl.lit("F"),
    "missed_bytes": pl.lit(0),
    "history": pl.when(c("proto") == "tcp").then(pl.lit("ShADadFf")).otherwise(pl.lit("Dd")),
    "orig_pkts": c("src_packets"),
    "orig_ip_bytes": c("src_bytes"),
    "resp_pkts": c("dst_packets"),
    "resp_ip_bytes": c("dst_bytes"),
    "tunnel_parents": pl.lit(None, pl.String),
}


def zeek_header(names=ZEEK, separator="\t", unset="-", path="conn"):
    lines = [("#empty_field", "(empty)"), ("#unset_field", unset), ("#path", path)]
    lines += [("#fields", *names), ("#types", *["string"] * len(names))]
    return f"#separator \\x{ord(separator):02x}\n" + "".join(
        separator.join(x) + "\n" for x in lines
    )


def side_logs(flows, as_json=False):
    """Zeek's dns, ssl, http and dhcp logs for these flows, each as its header and its rows."""
    ends = {name: ZEEK[name] for name in list(ZEEK)[:6]}
    site, text = pl.format("www.site{}.example", c("e") % 5000), pl.lit
    asked = pl.format("198.18.{}.{}", c("a") % 40, c("e") % 250 + 1)
    answers = pl.concat_list(pl.format("edge{}.cdn.example", c("e") % 5000), asked)
    dns = {"proto": c("proto"), "trans_id": c("a") % 65536, "rtt": text(0.0012), "query": site}
    dns |= {"qclass": text(1), "qclass_name": text("C_INTERNET"), "qtype": text(1)}
    dns |= {"qtype_name": text("A"), "rcode": text(0), "rcode_name": text("NOERROR")}
    dns |= dict.fromkeys(("AA", "TC", "RD", "RA"), text("F")) | {"Z": text(0)}
    dns |= {"answers": answers if as_json else answers.list.join(",")}
    dns |= {"TTLs": text("300.000000,20.000000"), "rejected": text("F")}
    ssl = {"version": text("TLSv13"), "cipher": text("TLS_AES_256_GCM_SHA384")}
    ssl |= {"curve": text("x25519"), "server_name": site, "resumed": text("F")}
    ssl |= dict.fromkeys(("last_alert", "next_protocol"), text(None, pl.String))
    ssl |= {"established": text("T"), "ssl_history": text("CsiI"), "validation_status": text("ok")}
    uri = pl.format(
        "/assets/{}/main.js{}",
        c("a") % 999,
        pl.when(c("b") % 4 == 0).then(text("?v=3")).otherwise(text("")),
    )
    http = {"trans_depth": text(1), "method": text("GET"), "host": site, "uri": uri}
    http |= {"referrer": pl.format("http://{}/", site), "version": text("1.1")}
    http |= {"user_agent": text("Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101")}
    http |= {"request_body_len": text(0), "response_body_len": c("dst_bytes")}
    http |= {"status_code": text(200), "status_msg": text("OK")}
    http |= dict.fromkeys(("info_code", "tags", "username", "proxied"), text(None, pl.String))
    http |= {"resp_fuids": pl.format("F{}", "uid"), "resp_mime_types": text("text/plain")}
    dhcp = {"ts": ZEEK["ts"], "uids": c("uid"), "mac": pl.format("02:00:00:00:{}", c("a") % 999)}
    dhcp |= {"host_name": pl.format("PC-{}", c("a") % 999), "assigned_addr": c("src_ip")}
    logs = {
        "dns": (flows.filter(service="dns"), ends | dns),
        "ssl": (flows.filter(service="ssl"), ends | ssl),
        "http": (flows.filter(service="http"), ends | http),
        "dhcp": (flows.filter(c("row") % 100 == 0), dhcp),
    }
    return {
        name: ("", rows.select(**columns).write_ndjson())
        if as_json
        else (
            zeek_header(columns, path=name),
            cells(rows, *columns.values(), separator="\t", null="-"),
        )
        for name, (rows, columns) in logs.items()
    }


def eve(flows):
    stamp = "%Y-%m-%dT%H:%M:%S%.6f%z"
    hexes = {n: f"{n:02x}" for n in range(32)}
    return flows.select(
        timestamp=END.dt.strftime(stamp),
        flow_id=c("uid").cast(pl.Int64),
        event_type=pl.lit("flow"),
        src_ip="src_ip",
        src_port="src_port",
        dest_ip="dst_ip",
        dest_port="dst_port",
        proto=c("proto").str.to_uppercase(),
        app_proto=c("service").replace("ssl", "tls").fill_null("failed"),
        flow=pl.struct(
            pkts_toserver="src_packets",
            pkts_toclient="dst_packets",
            bytes_toserver=c("src_bytes") + 14 * c("src_packets"),
            bytes_toclient=c("dst_bytes") + 14 * c("dst_packets"),
            start=START.dt.strftime(stamp),
            end=END.dt.strftime(stamp),
            age=c("duration").cast(pl.Int64),
            state=pl.lit("closed"),
            reason=pl.lit("timeout"),
            alerted=pl.lit(False),
        ),
        tcp=pl.struct(
            tcp_flags=(c("out") | c("back")).replace_strict(hexes),
            tcp_flags_ts=c("out").replace_strict(hexes),
            tcp_flags_tc=c("back").replace_strict(hexes),
        ),
    ).write_ndjson()


def eve_with_events(flows):
    """Each flow's event, after those of its DNS query and answer, TLS handshake or HTTP request."""
    site, text = pl.format("www.site{}.example", c("e") % 5000), pl.lit
    address = pl.format("198.18.{}.{}", c("a") % 40, c("e") % 250 + 1)
    query = {"version": text(2), "id": c("a") % 65536, "rrname": site, "rrtype": text("A")}
    answer = pl.struct(rrname=site, rrtype=text("A"), ttl=text(300), rdata=address)
    answer = {"rcode": text("NOERROR"), "answers": pl.concat_list(answer)}
    answer |= {"grouped": pl.struct(A=pl.concat_list(address))}
    http = {"hostname": site, "url": pl.format("/assets/{}/main.js", c("a") % 999)}
    http |= {"http_user_agent": text("Mozilla/5.0 (X11; Linux x86_64)"), "status": text(200)}
    http |= {"http_method": text("GET"), "protocol": text("HTTP/1.1"), "length": c("dst_bytes")}
    events = [
        ("dns", "dns", query | {"type": text("query")}),
        ("dns", "dns", query | {"type": text("answer")} | answer),
        ("ssl", "tls", {"sni": site, "version": text("TLS 1.3")}),
        ("http", "http", http),
    ]
    lines = []
    for service, kind, fields in events:
        rows = flows.filter(service=service)
        body = rows.select(
            *("src_ip", "src_port", c("proto").str.to_uppercase(), pl.struct(**fields).alias(kind)),
            timestamp=START.dt.strftime("%Y-%m-%dT%H:%M:%S%.6f%z"),
            flow_id=c("uid").cast(pl.Int64),
            event_type=text(kind),
            dest_ip="dst_ip",
            dest_port="dst_port",
        )
        lines.append(rows.select("row", pl.read_lines(body.write_ndjson().encode()).to_series()))
    lines.append(flows.select("row", pl.read_lines(eve(flows).encode()).to_series()))
    return "\n".join(pl.concat(lines).sort("row", maintain_order=True).to_series(1)) + "\n"


NFDUMP_REST = "in,out,sas,das,smk,dmk,dtos,dir,nh,nhb,svln,dvln,ismc,odmc,idmc,osmc,"
NFDUMP_REST += "".join(f"mpls{n}," for n in range(1, 11)) + "cl,sl,al,ra,eng,exid,tr"


def nfdump_csv(flows):
    start, end = (time.dt.strftime("%Y-%m-%d %H:%M:%S") for time in (START, END))
    rest = ["0"] * 8 + ["0.0.0.0"] * 2 + ["0"] * 2 + ["00:00:00:00:00:00"] * 4 + ["0-0-0"] * 10
    rest += ["    0.000"] * 3 + ["0.0.0.0", "17/1", "0"]
    zero = pl.lit(0)
    return cells(
        one_way(flows),
        *(start, end, "duration", "src_ip", "dst_ip", "src_port", "dst_port"),
        *(c("proto").str.to_uppercase(), "out_text", zero, zero, "src_packets", "src_bytes"),
        *(zero, zero, *map(pl.lit, rest), end),
    )


def nfdump_json(flows):
    start, end = (time.dt.strftime("%Y-%m-%dT%H:%M:%S%.3f") for time in (START, END))
    version = pl.when(c("src_ip").str.contains(":")).then(6).otherwise(4)
    pairs = '"type" : "FLOW"|"sampled" : 0|"first" : "{}"|"last" : "{}"|"in_packets" : {}|'
    pairs += '"in_bytes" : {}|"proto" : {}|"tcp_flags" : "{}"|"src_port" : {}|"dst_port" : {}|'
    pairs += '"src_tos" : 0|"src{}_addr" : "{}"|"dst{}_addr" : "{}"|"label" : "<none>"'
    values = (start, end, "src_packets", "src_bytes", NUMBER, "out_text", "src_port", "dst_port")
    record = pl.format(pairs.replace("|", ",\n\t"), *values, version, "src_ip", version, "dst_ip")
    text = one_way(flows).select((pl.lit(",\n{\n\t") + record + "\n}").str.join("")).item()
    return text.removeprefix(",\n") if flows["row"][0] == 0 else text


def argus(flows):
    packets = c("src_packets") + c("dst_packets")
    direction = pl.when(c("argus") == "CON").then(pl.lit("  <->")).otherwise(pl.lit("   ->"))
    return cells(
        flows,
        *(START.dt.strftime("%Y/%m/%d %H:%M:%S%.6f"), "duration", "proto", "src_ip", "src_port"),
        *(direction, "dst_ip", "dst_port", "argus", pl.lit(0), pl.lit(0), packets),
        c("src_bytes") + c("dst_bytes") + 14 * packets,
        *(c("src_bytes") + 14 * c("src_packets"), "src_packets"),
    )


def vpc(flows):
    return cells(
        one_way(flows),
        *(pl.lit(3), pl.lit("111122223333"), pl.lit("eni-0a1b2c3d4e5f60718"), "src_ip", "dst_ip"),
        *("src_port", "dst_port", NUMBER, "src_packets", "src_bytes"),
        *(START.dt.epoch("s"), END.dt.epoch("s"), pl.lit("ACCEPT"), "out", pl.lit("OK")),
        separator=" ",
    )


WRITERS = {
    "zeek": Writer(
        "zeek",
        zeek_header(),
        lambda flows: cells(flows, *ZEEK.values(), separator="\t", null="-"),
        "#close\t2023-11-15-00-00-00\n",
    ),
    "zeek-csv": Writer("zeek", ",".join(ZEEK) + "\n", lambda flows: cells(flows, *ZEEK.values())),
    "zeek-json": Writer("zeek", "", lambda flows: flows.select(**ZEEK).write_ndjson()),
    "suricata": Writer("suricata", "", eve),
    "nfdump": Writer(
        "nfdump",
        f"ts,te,td,sa,da,sp,dp,pr,flg,fwd,stos,ipkt,ibyt,opkt,obyt,{NFDUMP_REST}\n",
        nfdump_csv,
        one_way=True,
    ),
    "nfdump-json": Writer("nfdump", "[\n", nfdump_json, "\n]\n", one_way=True),
    "argus": Writer(
        "argus",
        "StartTime,Dur,Proto,SrcAddr,Sport,Dir,DstAddr,Dport,State,sTos,dTos,TotPkts,TotBytes,"
        "SrcBytes,SrcPkts\n",
        argus,
    ),
    "vpc": Writer(
        "vpc",
        "version account-id interface-id srcaddr dstaddr srcport dstport protocol packets bytes "
        "start end action tcp-flags log-status\n",
        vpc,
        one_way=True,
    ),
}

LABEL = pl.when(c("state") == "S0").then(pl.lit("scan")).otherwise(pl.lit("normal"))


def kdd(flows):
    counts = [c("a") % (n + 1) // n for n in range(1, 17)] + [c("b") % 511, c("d") % 511]
    rates = [(c("e") % (100 + n) / 200).cast(pl.String) for n in range(17)]
    start = (c("duration").cast(pl.Int64), "proto", c("service").fill_null("private"), "state")
    return cells(flows, *start, "src_bytes", "dst_bytes", *counts, *rates, LABEL + ".")


def cicflowmeter(flows):
    ends = ("src_ip", "src_port", "dst_ip", "dst_port")
    measures = [c("a") % (n * 997) / 7 if n % 3 == 0 else c("b") % (n * n) for n in range(1, 74)]
    return cells(
        flows,
        *(pl.concat_str(ends, separator="-"), *ends, NUMBER),
        *(START.dt.strftime("%Y-%m-%d %H:%M:%S"), "d", "src_packets", "duration", *measures, LABEL),
    )


TABLES = {
    "kdd": Writer("kdd", "", kdd),
    "cicflowmeter": Writer(
        "cicflowmeter",
        "Flow ID,Src IP,Src Port,Dst IP,Dst Port,Protocol,Timestamp,Flow Duration,Tot Fwd Pkts,"
        f"Flow IAT Mean,{''.join(f'Measure {n},' for n in range(73))}Label\n",
        cicflowmeter,
    ),
}
