"""Packet captures, as the lines that `syntax.meter` prints for them."""

import polars as pl

from siftwatch.flows.formats.declaration import Sensor
from siftwatch.flows.protocols import service_name, with_icmp_ports
from siftwatch.flows.syntax.meter import FIELDS
from siftwatch.flows.values import recode


def _derive(rows: pl.DataFrame) -> pl.DataFrame:
    return with_icmp_ports(rows, pl.col("icmp_type"), pl.col("icmp_code")).with_columns(
        pl.col("src_flags", "dst_flags").cast(pl.Int64),
        service=recode(rows["service"], service_name),
    )


CAPTURE = Sensor(
    name="pcap",
    title="packet capture",
    columns={name: name for name in FIELDS},
    signs=(" ".join(FIELDS),),
    numbers=("icmp_type", "icmp_code"),
    derive=_derive,
)
