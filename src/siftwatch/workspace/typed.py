"""Networks and times as people type them into settings, rules and searches. No heavy imports."""

import ipaddress
from datetime import UTC, datetime

from siftwatch.errors import SiftwatchError

LONGEST_RETENTION = 36_500  # days


def read_network(text: str) -> ipaddress.IPv4Network | ipaddress.IPv6Network:
    try:
        return ipaddress.ip_network(text.strip(), strict=False)
    except ValueError:
        raise SiftwatchError(f"{text!r} is not an address or a network like 10.0.0.0/8.") from None


def read_time(given: str | datetime) -> datetime:
    """In UTC, which is also the zone of a time that names none."""
    try:
        moment = datetime.fromisoformat(given.strip()) if isinstance(given, str) else given
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise SiftwatchError(f"{given!r} is not a time like 2026-03-02 14:30.") from None
