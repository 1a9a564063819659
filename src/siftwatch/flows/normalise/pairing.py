"""One-way records to two-way flows."""

import numpy as np
import polars as pl

from siftwatch.flows.normalise.identity import previous_alike
from siftwatch.flows.schema import TIME
from siftwatch.flows.summary import ReadSummary
from siftwatch.jit import kernel

WINDOW = 50_000  # A reply is sought among this many of the records that follow...
GAP_SECONDS = 60  # ...and may start this long after the other direction ends.
_CANDIDATES = 8  # Records of the same conversation to look at, so that a flood costs linear time.


class Pairer:
    """Joins each record with its reply. The result does not depend on where batches are cut."""

    def __init__(self, summary: ReadSummary) -> None:
        self._summary = summary
        self._waiting: pl.DataFrame | None = None
        self._records = 0

    def push(self, records: pl.DataFrame) -> pl.DataFrame:
        """The flows whose first record has had its whole window."""
        # These hashes are only compared with each other, so polars' own will do.
        src, dst = (_hash(records, f"{end}_ip", f"{end}_port") for end in ("src", "dst"))
        records = records.with_columns(
            _key=src + dst + _hash(records, "proto"),
            _side=(src > dst).view(np.uint8),
            _place=np.arange(self._records, self._records + len(records)),
        )
        self._records += len(records)
        waiting = records if self._waiting is None else pl.concat([self._waiting, records])
        return self._release(waiting.rechunk(), self._records - WINDOW)

    def finish(self) -> pl.DataFrame | None:
        return None if self._waiting is None else self._release(self._waiting, self._records)

    def _release(self, records: pl.DataFrame, before: int) -> pl.DataFrame:
        start = records["ts"].to_physical().to_numpy() / 1e6
        one_way = (records["dst_packets"] == 0).to_numpy()
        key, side, place = (records[n].to_numpy(writable=True) for n in ("_key", "_side", "_place"))
        end = start + records["duration"].to_numpy()
        first, reply, taken = _match(key, side, place, one_way, start, end, before, WINDOW)
        self._waiting = records.filter(~taken)
        self._summary.paired += int(np.count_nonzero(first != reply))
        swap = _reply_is_client(records, start, first, reply) & (first != reply)
        client, server = np.where(swap, reply, first), np.where(swap, first, reply)
        return _joined(records.drop("_key", "_side", "_place"), client, server)


def _hash(records: pl.DataFrame, *columns: str) -> np.ndarray:
    hashes = np.ones(len(records), np.uint64)
    for seed, name in enumerate(columns):
        hashes *= records[name].hash(seed).to_numpy() | np.uint64(1)
    return hashes


def _reply_is_client(
    records: pl.DataFrame, start: np.ndarray, first: np.ndarray, reply: np.ndarray
) -> np.ndarray:
    """A well-known port serves. Failing that, the earlier record asks, or the higher port."""
    own, other = records["src_port"].to_numpy()[first], records["dst_port"].to_numpy()[first]
    by_port = ((own < 1024) != (other < 1024)) | (start[first] == start[reply])
    swap = np.where(by_port, own < other, start[reply] < start[first])
    # ICMP's ports are types. A request is one below its reply, except for echo, 8 and 0.
    icmp = (records["proto"] == "icmp").to_numpy()[first] & (own != other)
    return np.where(icmp, (own == 0) | (own == other + 1), swap)


def _joined(records: pl.DataFrame, client: np.ndarray, server: np.ndarray) -> pl.DataFrame:
    flows, paired = records[client], pl.Series(client != server)
    start = records["ts"].to_physical().to_numpy()
    end = start + (records["duration"].to_numpy() * 1e6).round().astype(np.int64)
    start, end = np.minimum(start[client], start[server]), np.maximum(end[client], end[server])
    replies = {
        f"dst_{name}": records[f"src_{name}"].gather(server).zip_with(paired, flows[f"dst_{name}"])
        for name in ("packets", "bytes", "flags")
    }
    return flows.with_columns(
        ts=pl.Series(start).cast(TIME), duration=(end - start) / 1e6, **replies
    )


@kernel
def _match(
    key: np.ndarray,
    side: np.ndarray,
    place: np.ndarray,
    one_way: np.ndarray,
    start: np.ndarray,
    end: np.ndarray,
    before: int,
    window: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each flow's first record and its reply (itself, if none), and the records now used up."""
    previous = previous_alike(key)
    following = np.full(len(key), -1, np.int32)
    for i in range(len(key)):
        if previous[i] >= 0:
            following[previous[i]] = i
    first, reply = np.empty(len(key), np.uint32), np.empty(len(key), np.uint32)
    taken = np.zeros(len(key), np.bool_)
    flows = 0
    for i in range(len(key)):
        if taken[i] or place[i] >= before:
            continue
        best, nearest, looked, j = i, np.inf, 0, following[i]
        while one_way[i] and j >= 0 and looked < _CANDIDATES and place[j] - place[i] <= window:
            if not taken[j]:
                looked += 1
                gap = max(start[i], start[j]) - min(end[i], end[j])
                apart = abs(start[i] - start[j])
                if one_way[j] and side[j] != side[i] and gap <= GAP_SECONDS and apart < nearest:
                    best, nearest = j, apart
            j = following[j]
        taken[i] = taken[best] = True
        first[flows], reply[flows] = i, best
        flows += 1
    return first[:flows], reply[:flows], taken
