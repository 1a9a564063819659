"""Packet captures, as the lines that `parse.meter` prints for them."""

from siftwatch.flows.formats.declaration import Sensor
from siftwatch.flows.formats.protocols import service_name
from siftwatch.flows.parse.meter import FIELDS
from siftwatch.flows.parse.values import recode

CAPTURE = Sensor(
    name="pcap",
    title="packet capture",
    columns={"ts": FIELDS[0]} | {name: name for name in FIELDS[1:]},
    signs=("ts src_flags dst_flags",),
    derive=lambda rows: rows.with_columns(recode(rows["service"], service_name)),
)
