"""Questions, alerts and estimates as a terminal shows them."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from siftwatch.alerts.alert import SEVERITIES, Alert, counted
from siftwatch.alerts.rules import Rule
from siftwatch.cli.common import show, show_table
from siftwatch.workspace import Question
from siftwatch.workspace.estimates import Estimates

if TYPE_CHECKING:
    from siftwatch.monitor.batch import Tally

_TABLE_VALUES = 10


def question_lines(question: Question) -> list[str]:
    first, *rest = _flow_lines(question.flow)
    alike = f" It is one of {question.size:,} like it." if question.size > 1 else ""
    details = [*rest, f"Why: {question.reason}{alike}", *(f"- {s}" for s in question.standouts)]
    return [f"{question.id:<6}{first}", *(f"      {line}" for line in details)]


def show_alerts(alerts: Sequence[Alert]) -> None:
    show_table(
        ["Start (UTC)", "Severity", "Family", "Flows", "What, and what stands out"],
        (
            (
                minute(alert.start),
                SEVERITIES[alert.severity],
                alert.family,
                f"{alert.flows:,}",
                [alert.route, *(f"  {reason}" for reason in alert.reasons[1:3])],
            )
            for alert in sorted(alerts, key=lambda alert: (alert.severity, alert.start or ""))
        ),
    )


def show_notices(alerts: Sequence[Alert]) -> None:
    for alert in alerts:
        state = "new" if alert.ongoing else "ended"
        show(
            f"{minute(alert.start)}  {state:<5}  {SEVERITIES[alert.severity]:<6}  {alert.title}, "
            f"{counted(alert.flows, 'flow')}  [{alert.id}]",
            *(f"    {reason}" for reason in alert.reasons[1:3]),
        )


def tally_line(tally: "Tally") -> str:
    return (
        f"Flagged {tally.flagged:,} of {tally.flows:,} flows, in {counted(tally.alerts, 'alert')}."
    )


def hidden_lines(hidden: Mapping[Rule, int]) -> list[str]:
    return [
        f"Rule {rule.id} ({rule.scope}) hid {counted(flows, 'flow')}: {rule.reason}"
        for rule, flows in sorted(hidden.items(), key=lambda pair: pair[0].id)
    ]


def estimate_lines(estimates: Estimates) -> list[str]:
    if estimates.model is None:
        return [f"{estimates.thin} `siftwatch audit` measures the detector."]
    pending = f", {estimates.pending:,} to go" if estimates.pending else ""
    opening = (
        f"Of model {estimates.model}{'' if estimates.current else ' (no longer in use)'}, "
        f"on {estimates.flows:,} flows, from {counted(estimates.answered, 'answer')}{pending}."
    )
    figures = (
        ("Precision", estimates.precision, ".1%", "of flagged flows are attacks"),
        ("False alarms", estimates.false_alarms, ".3%", "of benign flows are flagged"),
        ("Missed", estimates.missed, ",.0f", "attack flows are not flagged"),
    )
    return [
        opening,
        *filter(None, [estimates.thin]),
        *(
            f"{name}: {at.value:{form}} {meaning} "
            f"(95% interval {at.low:{form}} to {at.high:{form}})"
            for name, at, form, meaning in figures
            if at
        ),
    ]


def minute(time: str | None) -> str:
    return (time or "")[:16].replace("T", " ")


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
