"""Flows that are in the common schema already, as `convert` writes them."""

from siftwatch.flows.formats.declaration import Sensor
from siftwatch.flows.schema import FLOW_SCHEMA, VOLUMES

_EXTRAS = ("history", "signatures", "action")

CONVERTED = Sensor(
    name="flows",
    title="siftwatch flows",
    columns={name: name for name in (*FLOW_SCHEMA, *_EXTRAS)},
    signs=(" ".join(("ts", "src_ip", "dst_ip", "proto", *VOLUMES)),),
    extras=_EXTRAS,
)
