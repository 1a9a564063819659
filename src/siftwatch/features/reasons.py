"""How people are told of each behaviour, and its MITRE ATT&CK technique. No heavy imports."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from siftwatch.features import registry
from siftwatch.wording import counted, spell

MOST_USERS = 5  # of a destination, that the memory counts


class Technique(NamedTuple):
    id: str
    name: str
    reason: str  # the fields are a flow's columns, and `destination`


TECHNIQUES = {
    "beacon": Technique(
        "T1071",
        "Application Layer Protocol",
        "{run_calls} calls, one every {run_period} for {run_length}, to {destination}",
    ),
    "host scan": Technique(
        "T1018",
        "Remote System Discovery",
        "{day_hosts_probed} hosts tried in vain on port {dst_port} within a day",
    ),
    "port scan": Technique(
        "T1046",
        "Network Service Discovery",
        "{day_ports_probed} ports tried in vain on one host within a day",
    ),
    "password guessing": Technique(
        "T1110",
        "Brute Force",
        "{day_flows} connections to the login on port {dst_port} within a day, "
        "{repeats_1h} of them in the last hour",
    ),
    "web scan": Technique(
        "T1595.003",
        "Wordlist Scanning",
        "{day_names} different paths answered with a 4xx within a day, in {day_flows} connections",
    ),
    "generated domains": Technique(
        "T1568.002",
        "Domain Generation Algorithms",
        "{day_domains_missing} domains that do not exist looked up within a day",
    ),
    "DNS tunnel": Technique(
        "T1071.004",
        "DNS",
        "{day_names} different long names looked up within a day, under {destination}",
    ),
    "exfiltration": Technique(
        "T1048",
        "Exfiltration Over Alternative Protocol",
        "{day_sent} sent and {day_received} received within a day, to {destination}",
    ),
    "long connection": Technique(
        "T1572", "Protocol Tunneling", "open for {duration}, to {destination}"
    ),
    "lateral movement": Technique(
        "T1021",
        "Remote Services",
        "{day_hosts_new} hosts that it had never contacted on port {dst_port}, within a day",
    ),
    "flood": Technique(
        "T1498",
        "Network Denial of Service",
        "{dst_flows_1m} flows to one host in a minute, of which {dst_failed_1m} failed",
    ),
}
_IN_VAIN = (
    "{day_refused} attempts in vain within a day, to {destination}"  # a beacon with no rhythm
)


def reason(behaviour: str, flow: Mapping[str, Any]) -> str:
    """Why a flow, with its context and memory, shows this behaviour."""
    features, technique = registry.cached() | registry.VOLUMES, TECHNIQUES[behaviour]
    words = {name: spell(flow.get(name) or 0, feature.unit) for name, feature in features.items()}
    age, others = flow["destination_age"], int(flow["destination_hosts"]) - 1
    seen = f"first seen {spell(age, 'seconds')} before" if age >= 1 else "never seen before"
    users = counted(others, "other host") if others else "no other host"
    destination = f"a destination {seen} and used by {users}"
    destination += " or more" * (others == MOST_USERS - 1)
    unsteady = flow["run_jitter"] > 0.6 or flow["run_calls"] < 10
    in_vain = behaviour == "beacon" and unsteady and flow["day_refused"] > 20
    form = _IN_VAIN if in_vain else technique.reason
    said = form.format(**words, dst_port=flow["dst_port"], destination=destination)
    return f"{behaviour[0].upper()}{behaviour[1:]} (ATT&CK {technique.id}): {said}"
