"""How the page, the terminal and alerts spell the same things. No heavy imports."""

from collections.abc import Mapping
from typing import Any

_STATES = {
    "S0": "no reply",
    "S1": "never closed",
    "SF": "completed",
    "REJ": "rejected",
    "S2": "closed by the source only",
    "S3": "closed by the destination only",
    "RSTO": "reset by the source",
    "RSTR": "reset by the destination",
    "RSTOS0": "no reply, then reset",
    "RSTRH": "reset, opening not seen",
    "SH": "no reply, then closed",
    "SHR": "closed, opening not seen",
    "OTH": "opening not seen",
}


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def bracketed(address: str) -> str:
    """An address as it is written before a port."""
    return f"[{address}]" if ":" in address else address


def outcome(flow: Mapping[str, Any]) -> str:
    """A flow's `state` in plain words; empty where there is nothing to say."""
    if flow["proto"] != "tcp":  # only TCP opens and closes
        return "no reply" if flow["dst_packets"] == 0 else ""
    return _STATES.get(flow["state"], flow["state"] or "")
