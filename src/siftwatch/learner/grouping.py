"""Near-identical flows, such as the probes of one scan, make one question and share its answer."""

from typing import NamedTuple

import numpy as np
import polars as pl

from siftwatch.features.addresses import Addresses
from siftwatch.features.context import FAILED
from siftwatch.features.encoder import Encoder
from siftwatch.learner.method import Answers, Mask, Matrix, Rows
from siftwatch.models.envelope import Envelope

_SCANNED_PORTS = 15  # failures on this many ports in an hour are one scan, whatever the port
_LEVELS = 16  # a table's rows are alike if every feature falls in the same sixteenth


def group_rows(frame: pl.DataFrame, encoder: Encoder, X: Matrix | None = None) -> Rows:
    """A group number for each row, from 0 in order of first appearance. X is the encoded frame."""
    if encoder.network:
        keys = _flow_keys(frame, encoder.network.home)
    else:
        keys = _table_keys(encoder.transform(frame) if X is None else X)
    first = keys.with_row_index().select(pl.first("index").over(keys.columns)).to_series()
    return first.rank("dense").cast(pl.Int64).to_numpy() - 1


class Marks(NamedTuple):
    """The rows that an earlier detector suspected. No group mixes them with other rows."""

    marked: Mask
    groups: Rows
    X: Matrix

    def uncleared(self, answers: Answers) -> Mask:
        """The marked rows that no benign answer covers.

        An answer covers its group, unless another calls that group an attack. It does not cover
        flows that are more extreme than any the analyst has seen: one benign DNS query does not
        clear a flood of them.
        """
        if not self.marked.any():
            return self.marked
        seen = ~self.marked
        seen[answers.rows[~answers.attacks]] = True
        answered = self.groups[answers.rows]
        cleared = np.isin(self.groups, np.setdiff1d(answered, answered[answers.attacks]))
        return ~seen & ~(cleared & (Envelope.around(self.X, seen).distance(self.X) == 0))


def _flow_keys(flows: pl.DataFrame, home: tuple[str, ...]) -> pl.DataFrame:
    """One home host doing one thing, or having one thing done to it from outside."""
    src, dst = Addresses.of(flows, "src"), Addresses.of(flows, "dst")
    inbound = pl.Series(dst.within(home) & ~src.within(home))
    # A scan's first probes look innocent, so the most ports that its hosts ever reach decides.
    ports = (
        pl.when(inbound)
        .then(pl.max("dst_ports_1h").over("dst_ip"))
        .otherwise(pl.max("pair_ports_1h").over("src_ip", "dst_ip"))
    )
    scan = FAILED & (ports.fill_null(0) >= _SCANNED_PORTS)
    return flows.select(
        "proto",
        "service",
        inbound=inbound,
        host=pl.Series(np.where(inbound, dst.keys(), src.keys())),
        state=pl.when(~scan).then("state"),
        port=pl.when(~scan).then("dst_port"),
        sent=pl.when(~scan).then(_magnitude("src_bytes")),
        received=_magnitude("dst_bytes"),
    )


def _magnitude(name: str) -> pl.Expr:
    return pl.col(name).clip(100).log10().floor()


def _table_keys(X: Matrix) -> pl.DataFrame:
    keys = np.zeros(len(X), np.uint64)
    for column in X.T:
        keys *= np.uint64(0x9E3779B97F4A7C15)
        keys += (column * _LEVELS).clip(-128, 127).astype(np.int8).view(np.uint8)
    return pl.DataFrame({"key": keys})
