"""A suppression rule: which traffic is known, and why it needs no alert. No heavy imports."""

import ipaddress
from dataclasses import dataclass, fields
from typing import cast


@dataclass(frozen=True)
class Rule:
    """A flow is hidden if it meets every condition that is set."""

    id: int
    reason: str
    address: str | None = None  # a network that holds either end
    source: str | None = None
    target: str | None = None
    port: int | None = None  # the target's
    family: str | None = None
    expires: str | None = None
    name: str | None = None  # a domain that holds the destination's name, or all that DNS asks

    def __post_init__(self) -> None:
        # Rules also arrive in model files.
        if not all(isinstance(getattr(self, f.name), cast(type, f.type)) for f in fields(self)):
            raise TypeError("a rule's field has the wrong type")
        if not (0 < self.id < 2**32 and 0 <= (self.port or 0) <= 65535):
            raise ValueError("a rule's id or port is out of range")
        for network in filter(None, (self.address, self.source, self.target)):
            ipaddress.ip_network(network)

    @property
    def scope(self) -> str:
        """Its conditions in words, such as `port scan from 10.0.0.5`."""
        networks = {"from or to": self.address, "from": self.source, "to": self.target}
        words = [f"{word} {_short(network)}" for word, network in networks.items() if network]
        words += [f"for {self.name}"] if self.name else []
        port = [] if self.port is None else [f"on port {self.port}"]
        return " ".join([self.family or "anything", *words, *port])


def _short(network: str) -> str:
    return network.removesuffix("/128" if ":" in network else "/32")
