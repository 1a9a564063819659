"""Which networks are the sensor's own."""

import ipaddress

import polars as pl

from siftwatch.features.addresses import Addresses

PRIVATE = (
    "10.0.0.0/8",
    "172.16.0.0/12",
    "192.168.0.0/16",
    "169.254.0.0/16",
    "fc00::/7",
    "fe80::/10",
)
MULTICAST = ("224.0.0.0/4", "255.255.255.255/32", "ff00::/8")
_MOST_PUBLIC = 8
_LEAST_SHARE = 0.05


def infer_home(flows: pl.DataFrame) -> tuple[str, ...]:
    """The private ranges, and the public networks needed to give most flows a home end.

    A sensor sees traffic because one end is its own. So among flows with no private end,
    the network that talks to the most others is home, and so on while many flows remain.
    """
    flows = flows.select("src_ip", "dst_ip").drop_nulls().gather_every(flows.height // 20_000 + 1)
    enough = _LEAST_SHARE * flows.height
    home = list(PRIVATE)
    for _ in range(_MOST_PUBLIC):
        known = Addresses.of(flows, "src").within(home)
        flows = flows.filter(~known & ~Addresses.of(flows, "dst").within([*home, *MULTICAST]))
        if flows.height <= enough:
            break
        sites = {address: _site(address) for address in {*flows["src_ip"], *flows["dst_ip"]}}
        ends = flows.select(pl.all().replace_strict(sites))
        links = pl.concat(
            ends.select(site=a, peer=b) for a, b in (("src_ip", "dst_ip"), ("dst_ip", "src_ip"))
        )
        busiest = (
            links.group_by("site")
            .agg(peers=pl.col("peer").n_unique(), flows=pl.len())
            .sort("peers", "flows", "site")
            .row(-1, named=True)
        )
        if busiest["flows"] <= enough:
            break
        home.append(busiest["site"])
    return tuple(home)


def _site(address: str) -> str:
    prefix = 48 if ":" in address else 16
    return str(ipaddress.ip_network((address, prefix), strict=False))
