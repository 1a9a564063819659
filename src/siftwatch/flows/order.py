"""Logs that are not oldest first. Host context follows the order of rows, so it matters."""

import tempfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Literal

import polars as pl

from siftwatch.flows.schema import is_flows
from siftwatch.flows.summary import ReadSummary

# A sensor writes flows as they end, so a few rows, or a few minutes of them, can be in any order.
_FEWEST_REVERSED, _FEWEST_SHUFFLED = 100, 1000
_HOUR = 3600 * 10**6


def disorder(flows: pl.DataFrame) -> Literal["reversed", "shuffled"] | None:
    """What the first flows of a file say of its order."""
    if not is_flows(flows) or len(flows) < _FEWEST_REVERSED:
        return None
    starts = flows["ts"].to_physical()
    steps = starts.diff()
    if (steps < 0).sum() > (steps > 0).sum():
        trend = pl.select(pl.corr(pl.lit(starts.rank()), pl.int_range(len(flows)))).item()
        if trend < -0.5:
            return "reversed"
    shuffled = len(flows) >= _FEWEST_SHUFFLED and (steps < -_HOUR).sum() > len(flows) / 4
    return "shuffled" if shuffled else None


def oldest_first(
    frames: Iterator[pl.DataFrame], name: str, summary: ReadSummary
) -> Iterator[pl.DataFrame]:
    """One file's flows, turned round if it lists the newest first, as search tools export them."""
    frames = filter(len, frames)
    if (first := next(frames, None)) is None:
        return
    found, frames = disorder(first), chain([first], frames)
    if found == "shuffled":
        summary.warn(f"{name} is in no order of time, so scans and rates will not show. Sort it.")
    if found != "reversed":
        yield from frames
        return
    summary.backwards += 1
    with tempfile.TemporaryDirectory() as folder:
        pieces = []
        for number, frame in enumerate(frames):
            pieces.append(Path(folder) / f"{number}.arrow")
            frame.reverse().write_ipc(pieces[-1], compression="lz4")
        yield from map(pl.read_ipc, reversed(pieces))
