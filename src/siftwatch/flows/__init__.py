"""Files and streams to batches of flows."""

from typing import TYPE_CHECKING

from siftwatch.lazy import exports

if TYPE_CHECKING:
    from siftwatch.flows.columns import feature_columns, feature_values
    from siftwatch.flows.feed import Feed
    from siftwatch.flows.labelling import read_label_file, read_labels, require_benign
    from siftwatch.flows.options import ReadOptions
    from siftwatch.flows.parts import Part, partitions
    from siftwatch.flows.reader import Reader, read_flows
    from siftwatch.flows.schema import FLOW_SCHEMA, is_flow, is_flows
    from siftwatch.flows.spreadsheet import spreadsheet_safe
    from siftwatch.flows.summary import ReadSummary
    from siftwatch.flows.writing import write_flows

__all__ = [
    "FLOW_SCHEMA",
    "Feed",
    "Part",
    "ReadOptions",
    "ReadSummary",
    "Reader",
    "feature_columns",
    "feature_values",
    "is_flow",
    "is_flows",
    "partitions",
    "read_flows",
    "read_label_file",
    "read_labels",
    "require_benign",
    "spreadsheet_safe",
    "write_flows",
]
__getattr__ = exports(
    __name__,
    columns=["feature_columns", "feature_values"],
    feed=["Feed"],
    labelling=["read_label_file", "read_labels", "require_benign"],
    options=["ReadOptions"],
    parts=["Part", "partitions"],
    reader=["Reader", "read_flows"],
    schema=["FLOW_SCHEMA", "is_flow", "is_flows"],
    spreadsheet=["spreadsheet_safe"],
    summary=["ReadSummary"],
    writing=["write_flows"],
)
