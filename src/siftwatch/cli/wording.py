"""Questions and alerts as a terminal shows them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from siftwatch.cli.common import show_table
from siftwatch.workspace import Question

if TYPE_CHECKING:
    from siftwatch.alerts.alert import Alert

_TABLE_VALUES = 10


def question_lines(question: Question) -> list[str]:
    first, *rest = _flow_lines(question.flow)
    alike = f" It is one of {question.size:,} like it." if question.size > 1 else ""
    details = [*rest, f"Why: {question.reason}{alike}", *(f"- {s}" for s in question.standouts)]
    return [f"{question.id:<6}{first}", *(f"      {line}" for line in details)]


def show_alerts(alerts: "Sequence[Alert]") -> None:
    from siftwatch.alerts.alert import SEVERITIES

    show_table(
        ["Start (UTC)", "Severity", "Family", "Flows", "What, and what stands out"],
        (
            (
                (alert.start or "")[:16].replace("T", " "),
                SEVERITIES[alert.severity],
                alert.family,
                f"{alert.flows:,}",
                [alert.route, *(f"  {reason}" for reason in alert.reasons[1:3])],
            )
            for alert in sorted(alerts, key=lambda alert: (alert.severity, alert.start or ""))
        ),
    )


def _flow_lines(flow: dict[str, Any]) -> list[str]:
    from siftwatch.features.norms import spell
    from siftwatch.flows import FLOW_SCHEMA

    if not set(FLOW_SCHEMA) <= set(flow):
        values = [
            f"{name}={spell(value) if isinstance(value, float) else value}"
            for name, value in flow.items()
            if value and name != "uid"
        ]
        return [f"Row {flow['uid']}", "  ".join(values[:_TABLE_VALUES])]
    ends = (
        (f"[{ip}]" if ":" in ip else ip) + ("" if port is None else f":{port}")
        for ip, port in ((flow["src_ip"], flow["src_port"]), (flow["dst_ip"], flow["dst_port"]))
    )
    kind = " ".join(flow[name] for name in ("proto", "service", "state") if flow[name])
    sent, received = (
        f"{spell(flow[f'{end}_bytes'] or 0, 'bytes')} in {flow[f'{end}_packets'] or 0:,} packets"
        for end in ("src", "dst")
    )
    lasted = spell(flow["duration"], "seconds")
    return [
        f"{' → '.join(ends)}  {kind}",
        f"{flow['ts']:%Y-%m-%d %H:%M:%S} UTC, {lasted}; sent {sent}, received {received}",
        *([f"Signatures: {flow['signatures']}"] if flow.get("signatures") else []),
    ]
