"""The one schema that every sensor's flows take."""

from collections.abc import Mapping

import polars as pl

TIME = pl.Datetime("us", "UTC")
ISO_TIME = "%Y-%m-%dT%H:%M:%S%.6fZ"  # How polars is to write one.
FLOW_SCHEMA = pl.Schema(
    {
        "uid": pl.String(),
        "ts": TIME,
        "duration": pl.Float64(),
        "src_ip": pl.String(),
        "src_port": pl.Int32(),
        "dst_ip": pl.String(),
        "dst_port": pl.Int32(),
        "proto": pl.String(),
        "service": pl.String(),
        "state": pl.String(),
        "src_packets": pl.Int64(),
        "dst_packets": pl.Int64(),
        "src_bytes": pl.Int64(),
        "dst_bytes": pl.Int64(),
    }
)
VOLUMES = ("src_packets", "dst_packets", "src_bytes", "dst_bytes")

# While a file is read, each row carries its place in the file, for messages.
LINE = "#line"


def is_flow(row: Mapping[str, object]) -> bool:
    """Whether one row, as a dict, is a sensor's flow."""
    return FLOW_SCHEMA.keys() <= row.keys()


def is_flows(data: pl.DataFrame | Mapping[str, pl.DataType]) -> bool:
    """Whether a frame or schema holds sensor flows, and not a table with columns of its own."""
    schema = data.schema if isinstance(data, pl.DataFrame) else data
    return all(name in schema for name in FLOW_SCHEMA) and schema["ts"] == pl.Datetime
