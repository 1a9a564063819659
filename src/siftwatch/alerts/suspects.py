"""One batch of flows, judged: all that grouping needs, small enough to send between machines."""

import zlib
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from siftwatch.features.addresses import Addresses
from siftwatch.features.context import FAILED
from siftwatch.flows import FLOW_SCHEMA
from siftwatch.labels import UNFAMILIAR
from siftwatch.learner.detector import Detector


class Judged(NamedTuple):
    starts: NDArray[np.int64]  # of every flow, in microseconds; zeros for a table
    scores: NDArray[np.float32]  # of every flow
    suspects: pl.DataFrame  # attacks and unfamiliar flows; added columns start with "_"


def judge(detector: Detector, flows: pl.DataFrame) -> Judged:
    """Score flows that carry their context."""
    scores, rows, families, _ = detector.judge(flows)
    network = detector.encoder.network
    kept = dict.fromkeys([*(FLOW_SCHEMA if network else ["uid"]), *detector.baseline.ranges])
    suspects = flows[rows]
    hashes = {name: zlib.crc32(name.encode()) << 32 for name in families.unique()}
    family_keys = families.replace_strict(hashes, default=0, return_dtype=pl.UInt64).to_numpy()
    if network:
        starts = flows["ts"].dt.epoch("us").to_numpy()
        src, dst = Addresses.of(suspects, "src"), Addresses.of(suspects, "dst")
        src_keys, dst_keys = src.keys(), dst.keys()
        # An outsider's attempt that nothing answered can wait until morning.
        severity = pl.when(FAILED & pl.Series(~src.within(network.home))).then(2).otherwise(1)
    else:
        starts = np.zeros(flows.height, np.int64)
        src_keys = dst_keys = np.zeros(len(rows), np.uint64)
        severity = pl.lit(2)
    odd = np.uint64(0x9E3779B97F4A7C15)
    return Judged(
        starts,
        scores,
        suspects.with_columns(
            _position=pl.Series(rows),
            _score=pl.Series(scores[rows]),
            _family=families,
            _severity=pl.when(families == UNFAMILIAR).then(3).otherwise(severity),
            _source=pl.Series(src_keys * odd + family_keys),
            _target=pl.Series(~(dst_keys * odd + family_keys)),
        ).select(*kept, "_position", "_score", "_family", "_severity", "_source", "_target"),
    )
