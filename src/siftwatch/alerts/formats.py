"""Alerts as other tools read them: Suricata EVE, Elastic Common Schema, and CSV."""

import json
import re
import zlib
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl

from siftwatch.alerts.alert import SEVERITIES, Alert, Flow, now
from siftwatch.alerts.flow_hash import community_id, ports, protocol_number
from siftwatch.features.reasons import Technique
from siftwatch.files import appending
from siftwatch.flows import spreadsheet_safe
from siftwatch.flows.schema import VALUE_SEPARATOR
from siftwatch.labels import UNFAMILIAR

ECS_VERSION = "8.17.0"
_SHOWN = 20  # addresses or ports written out in full; counts cover the rest


class AlertWriter:
    """Writes alerts to a stream as they come, in `eve`, `ecs` or `csv`."""

    def __init__(self, stream: BinaryIO, form: str, header: bool = True) -> None:
        self._stream, self._form = stream, form
        self._header_due = header and form == "csv"

    def write(self, alerts: Sequence[Alert]) -> None:
        if self._header_due:  # not sooner, so that input which cannot be read prints nothing
            self._stream.write(",".join(to_row(Alert("", ""))).encode() + b"\n")
            self._header_due = False
        if not alerts:
            return
        records = list(map(_FORMS[self._form], alerts))
        if self._form == "csv":
            rows = spreadsheet_safe(pl.DataFrame(records, infer_schema_length=None))
            text = rows.write_csv(include_header=False)
        else:
            text = "".join(json.dumps(_pruned(record)) + "\n" for record in records)
        self._stream.write(text.encode())
        self._stream.flush()


def append_alerts(path: Path, form: str, alerts: Sequence[Alert]) -> None:
    """Add alerts to a file, on disk. It is opened each time, so it can be rotated at will."""
    with appending(path) as file:
        AlertWriter(file, form, header=not file.tell()).write(alerts)


def to_eve(alert: Alert) -> dict[str, Any]:
    """The top level describes the lead flow; `flow` spans the incident."""
    lead, technique = alert.lead, alert.technique
    # Suricata's schema admits our own keys only here, as lists of text.
    metadata = {
        "id": [alert.id],
        "family": [alert.family],
        "status": [_status(alert)],
        "score": [f"{alert.score:.4f}"],
        "detected": list(filter(None, [alert.detected])),
        "reasons": alert.explanation,
        "names": alert.names,
        "mitre_technique_id": [technique.id] if technique else [],
        "mitre_technique_name": [technique.name] if technique else [],
        **{key: [str(value)] for key, value in _background(alert).items()},
        "sample_uids": [flow["uid"] for flow in alert.samples],
        **{name: [str(count)] for name, count in _counts(alert).items()},
        "sources": alert.sources[:_SHOWN],
        "targets": alert.targets[:_SHOWN],
        "ports": [str(port) for port in alert.ports[:_SHOWN]],
    }
    port_names = ("icmp_type", "icmp_code") if _is_icmp(lead) else ("src_port", "dest_port")
    ends = (
        {
            "src_ip": lead.get("src_ip"),
            "dest_ip": lead.get("dst_ip"),
            **dict(zip(port_names, ports(lead), strict=True)),
            "proto": _transport(lead).upper().replace("IPV6", "IPv6"),
            "app_proto": _application(lead),
            "flow_id": _suricata_id(lead),
            "community_id": community_id(lead),
            "flow": {"start": _eve_time(alert.start), "end": _eve_time(alert.end)},
            **_eve_protocols(lead),
        }
        if alert.sources
        else {}
    )
    return {
        "timestamp": _eve_time(alert.start),
        "event_type": "alert",
        "host": alert.sensor,
        **ends,
        "alert": {
            "action": "allowed",
            "gid": 1,
            "signature_id": _rule_id(alert),
            "rev": 1,
            "signature": f"siftwatch: {alert.family}",
            "category": "Unknown Traffic" if alert.family == UNFAMILIAR else "Misc Attack",
            "severity": alert.severity,
            "metadata": metadata,
        },
    }


def to_ecs(alert: Alert) -> dict[str, Any]:
    """`source`, `destination` and `network` describe the lead flow; `siftwatch` the incident."""
    lead = alert.lead if alert.sources else {}
    number = protocol_number(lead)
    keys = ("ip", "bytes", "packets") if _is_icmp(lead) else ("ip", "port", "bytes", "packets")
    ends = {
        name: {key: lead.get(f"{end}_{key}") for key in keys}
        | {"domain": host.name, "as": {"number": host.asn, "organization": {"name": host.owner}}}
        for name, end, host in zip(
            ("source", "destination"), ("src", "dst"), alert.hosts, strict=True
        )
    }
    return {
        "@timestamp": alert.start or now(),
        "ecs": {"version": ECS_VERSION},
        "message": alert.title,
        "event": {
            "id": alert.id,
            "kind": "alert",
            "category": ["intrusion_detection", "network"],
            "type": ["info"],
            "module": "siftwatch",
            "dataset": "siftwatch.alerts",
            "created": alert.detected,
            "start": alert.start,
            "end": alert.end,
            "duration": _nanoseconds(alert),
            "severity": alert.severity,
            "risk_score": alert.score,
            "risk_score_norm": {1: 90, 2: 60, 3: 25}[alert.severity],
            "reason": ". ".join(alert.explanation),
        },
        "rule": {"id": str(_rule_id(alert)), "name": alert.family},
        "threat": alert.technique and _ecs_threat(alert.technique),
        **ends,
        "network": {
            "transport": _transport(lead),
            "iana_number": None if number is None else str(number),
            "protocol": _application(lead),
            "community_id": community_id(lead),
        },
        **_ecs_protocols(lead),
        "observer": {"name": alert.sensor},
        "related": {
            "ip": list(dict.fromkeys(alert.sources[:_SHOWN] + alert.targets[:_SHOWN])),
            "hosts": alert.names,
        },
        "siftwatch": {"status": _status(alert), **_counts(alert), **_background(alert)}
        | {"samples": alert.samples},
    }


def to_row(alert: Alert) -> dict[str, Any]:
    lead = alert.lead if alert.sources else {}
    return {
        "id": alert.id,
        "start": alert.start,
        "end": alert.end,
        "status": _status(alert),
        "severity": SEVERITIES[alert.severity],
        "family": alert.family,
        "score": round(alert.score, 4),
        **{name: lead.get(name) for name in ("src_ip", "src_port", "dst_ip", "dst_port", "proto")},
        **_counts(alert),
        "community_id": community_id(lead),
        "summary": alert.route,
        "reasons": "; ".join(alert.explanation),
        "sample_uids": " ".join(flow["uid"] for flow in alert.samples),
        "src_name": alert.hosts[0].name,
        "dst_name": alert.hosts[1].name,
        "sensor": alert.sensor,
        "detected": alert.detected,
    }


_FORMS: dict[str, Callable[[Alert], dict[str, Any]]] = {"eve": to_eve, "ecs": to_ecs, "csv": to_row}


def _eve_protocols(flow: Flow) -> dict[str, Any]:
    queries, origin = _listed(flow, "dns_queries"), flow.get("dst_name_from")
    name = {origin: flow.get("dst_name")}.get
    version = re.sub(r"^TLSv1(\d)$", r"TLS 1.\1", flow.get("tls_version") or "")
    return {
        "tls": {"sni": name("tls"), "version": version, "issuerdn": flow.get("tls_issuer")},
        "quic": {"sni": name("quic")},
        "http": {
            "hostname": name("http") or name("proxy"),
            "url": flow.get("http_path"),
            "http_method": flow.get("http_method"),
            "http_user_agent": flow.get("http_user_agent"),
            "status": _status_code(flow),
        },
        "dns": queries and {"version": 3, "queries": [{"rrname": query} for query in queries]},
    }


def _ecs_threat(technique: Technique) -> dict[str, Any]:
    parent, _, part = technique.id.partition(".")
    named = {"id": [technique.id], "name": [technique.name]}
    return {
        "framework": "MITRE ATT&CK",
        "technique": {"id": [parent], "subtechnique": named} if part else named,
    }


def _ecs_protocols(flow: Flow) -> dict[str, Any]:
    name = {flow.get("dst_name_from"): flow.get("dst_name")}.get
    question, kind, code = (
        next(iter(_listed(flow, f"dns_{column}")), None)
        for column in ("queries", "types", "rcodes")
    )
    version = re.fullmatch(r"TLSv1(\d)", flow.get("tls_version") or "")
    return {
        "tls": {
            "version": version and f"1.{version[1]}",
            "version_protocol": version and "tls",
            "client": {"server_name": name("tls") or name("quic")},
            "server": {"issuer": flow.get("tls_issuer")},
        },
        "http": {
            "request": {"method": flow.get("http_method")},
            "response": {"status_code": _status_code(flow)},
        },
        "url": {"domain": name("http") or name("proxy"), "path": flow.get("http_path")},
        "user_agent": {"original": flow.get("http_user_agent")},
        "dns": {"question": {"name": question, "type": kind}, "response_code": code},
    }


def _background(alert: Alert) -> dict[str, Any]:
    """What neither schema has a field for."""
    (src, dst), known = alert.hosts, alert.background or {}
    facts = {
        **{"src_name": src.name, "src_role": src.role, "dst_name": dst.name, "dst_role": dst.role},
        **{"dst_name_from": alert.lead.get("dst_name_from"), "dst_owner": dst.owner},
        "destination_first_seen": known.get("first_seen"),
        "destination_hosts": known.get("hosts") if known.get("since") else None,
    }
    return {key: value for key, value in facts.items() if value is not None}


def _listed(flow: Flow, column: str) -> list[str]:
    return flow[column].split(VALUE_SEPARATOR) if flow.get(column) else []


def _status_code(flow: Flow) -> int | None:
    status = flow.get("http_status") or ""
    return int(status) if re.fullmatch("[0-9]{1,3}", status) else None


def _is_icmp(flow: Flow) -> bool:
    return flow.get("proto") == "icmp"


def _transport(flow: Flow) -> str:
    return "ipv6-icmp" if _is_icmp(flow) and ":" in flow["src_ip"] else flow.get("proto") or ""


def _application(flow: Flow) -> str:
    """Both schemas take one name, and say tls. Zeek may list several, and says ssl."""
    name = (flow.get("service") or "").partition(",")[0]
    return "tls" if name == "ssl" else name


def _suricata_id(flow: Flow) -> int | None:
    """A flow that came from Suricata keeps its id, by which viewers find its other events."""
    return int(flow["uid"]) if re.fullmatch("[0-9]{1,18}", flow["uid"]) else None


def _counts(alert: Alert) -> dict[str, int]:
    return {
        "flows": alert.flows,
        "packets": alert.packets,
        "bytes": alert.bytes,
        "source_count": len(alert.sources),
        "target_count": len(alert.targets),
        "port_count": len(alert.ports),
    }


def _status(alert: Alert) -> str:
    return "ongoing" if alert.ongoing else "ended"


def _rule_id(alert: Alert) -> int:
    """One number for each family, in the range that Suricata leaves to local rules."""
    return 1_000_000 + zlib.crc32(alert.family.encode()) % 1_000_000


def _nanoseconds(alert: Alert) -> int | None:
    if not (alert.start and alert.end):
        return None
    lasted = datetime.fromisoformat(alert.end) - datetime.fromisoformat(alert.start)
    return lasted // timedelta(microseconds=1) * 1000


def _eve_time(time: str | None) -> str:
    return (time or now()).replace("Z", "+0000")


def _pruned(record: dict[str, Any]) -> dict[str, Any]:
    """Both schemas leave out what is unknown, rather than writing null."""
    inner = {k: _pruned(v) if isinstance(v, dict) else v for k, v in record.items()}
    return {key: value for key, value in inner.items() if value not in (None, "", [], {})}
