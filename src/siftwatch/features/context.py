"""Host context: what each end of a flow has been doing in the last minute and the last hour."""

import numpy as np
import polars as pl

from siftwatch.features.addresses import Addresses, with_address_numbers
from siftwatch.features.clock import LOOKBACK, Clock
from siftwatch.features.windows import COLUMNS, LONG, MOST_FLOWS, SPANS, Windows, slide
from siftwatch.flows import is_flows

HORIZON = MOST_FLOWS + LOOKBACK  # replaying this many rows always rebuilds the state
MARK_SOURCES = ["ts", "src_ip", "dst_ip", "dst_port", "proto", "state", "dst_packets"]
FAILED = ((pl.col("dst_packets") == 0) | (pl.col("state") == "REJ")).fill_null(False)


class Context:
    """Adds context to batches of one log, given in file order. The cuts make no difference.

    Its whole state is its `trail`, a frame of the flows that still count. `Context(trail)`
    carries on from a saved one.
    """

    def __init__(self, trail: pl.DataFrame | None = None) -> None:
        self._windows = Windows.empty()
        self._clock = Clock()
        self._marks = pl.DataFrame()
        if trail is not None and trail.height:
            self._take(trail)

    @property
    def trail(self) -> pl.DataFrame:
        return extend_trail(self._marks)

    def annotate(self, flows: pl.DataFrame) -> pl.DataFrame:
        """The flows with their context columns. A feature table comes back as it is."""
        if not is_flows(flows):
            return flows
        flows = with_address_numbers(flows)
        return flows.with_columns(map(pl.Series, COLUMNS, self._take(marks_of(flows))))

    def _take(self, marks: pl.DataFrame) -> np.ndarray:
        start, *rest = (column.to_numpy(writable=True) for column in marks)
        # The padding keeps rows of a power-of-two batch off one another's cache lines.
        out = np.empty((len(COLUMNS), marks.height + 80), np.float32)
        slide(*self._windows, self._clock.advance(start), start, *rest, out)
        self._marks = pl.concat([self._marks, marks] if self._marks.width else [marks])
        self._marks = self._marks.tail(HORIZON)
        if self._marks.n_chunks() > 256:
            self._marks = self._marks.rechunk()
        return out[:, : marks.height]


def with_context(flows: pl.DataFrame) -> pl.DataFrame:
    """The flows with context, taken as one whole log unless they carry it already."""
    if set(COLUMNS) <= set(flows.columns) or not is_flows(flows):
        return flows
    return Context().annotate(flows)


def marks_of(flows: pl.DataFrame) -> pl.DataFrame:
    """All that context needs to know of each flow."""
    proto = pl.col("proto")
    transport = (proto == "tcp").cast(pl.UInt64) + 2 * (proto == "udp").cast(pl.UInt64)
    return flows.select(
        start=pl.col("ts").dt.epoch("us"),
        src=pl.Series(Addresses.of(flows, "src").keys()),
        dst=pl.Series(Addresses.of(flows, "dst").keys()),
        port=pl.col("dst_port").fill_null(0).cast(pl.UInt64) * 4 + transport.fill_null(0),
        failed=FAILED,
    )


def extend_trail(*runs: pl.DataFrame) -> pl.DataFrame:
    """Of consecutive runs of marks, the end that can still affect the flows after them."""
    if not any(run.height for run in runs):
        return pl.DataFrame()
    marks = pl.concat(run for run in runs if run.height).tail(HORIZON)
    clock = Clock().advance(marks["start"].to_numpy())
    oldest = int(np.searchsorted(clock, clock[-1] - SPANS[LONG], side="right"))
    return marks.slice(max(oldest - LOOKBACK, 0))
