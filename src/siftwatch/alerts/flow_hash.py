"""Community ID: the hash by which other tools' logs know the same flow."""

from collections.abc import Mapping
from typing import Any

import communityid

from siftwatch.flows.protocols import protocol_name

_ICMPV6 = 58
_NUMBERS = {protocol_name(str(number)): number for number in range(256) if number != _ICMPV6}
_WITH_PORTS = {1, 6, 17, _ICMPV6, 132}


def protocol_number(flow: Mapping[str, Any]) -> int | None:
    name = flow.get("proto") or ""
    if name == "icmp" and ":" in flow["src_ip"]:  # flows call both kinds "icmp"
        return _ICMPV6
    return _NUMBERS.get(name)


def community_id(flow: Mapping[str, Any]) -> str | None:
    """With seed 0, the sensors' default. None where the flow does not say enough."""
    number = protocol_number(flow)
    ports = (flow["src_port"], flow["dst_port"]) if number in _WITH_PORTS else ()
    if number is None or None in ports:
        return None
    ends = communityid.FlowTuple(number, flow["src_ip"], flow["dst_ip"], *ports)
    return communityid.CommunityID().calc(ends)
