"""Files and folders to batches of flows."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import polars as pl

from siftwatch.flows.files import OpenFile, open_file
from siftwatch.flows.formats import candidates
from siftwatch.flows.options import ReadOptions
from siftwatch.flows.order import oldest_first
from siftwatch.flows.selection import Pattern, choose
from siftwatch.flows.sources import Paths, Source, find_sources
from siftwatch.flows.streams import open_stream
from siftwatch.flows.summary import ReadSummary
from siftwatch.progress import task

BATCH_ROWS = 100_000


def read_flows(paths: Paths, **options: Any) -> pl.DataFrame:
    """All the flows in the given files and folders; `-` is standard input.

    The options are the fields of `ReadOptions`. Rows that cannot be read raise a warning;
    use `Reader` for the whole summary, or for input larger than memory.
    """
    reader = Reader(paths, ReadOptions(**options))
    flows = pl.concat(reader, how="diagonal")
    for line in reader.summary.skipped_lines():
        warnings.warn(line, stacklevel=2)
    return flows


class Reader:
    """Iterates over batches of flows in file order, with bounded memory.

    Sensors differ in their extra columns, so batches from different files may too.
    """

    def __init__(self, paths: Paths, options: ReadOptions = ReadOptions()) -> None:  # noqa: B008
        candidates(options.input_format)
        self.options = options
        self.summary = ReadSummary()
        self._sources = find_sources(paths)

    def __iter__(self) -> Iterator[pl.DataFrame]:
        self.summary = ReadSummary()
        return in_batches(self._flows())

    def takes_flows_from(self, path: Path) -> bool:
        """Whether this file is among the input, as one in a folder can be without being named."""
        own = [s for s in self._sources if s.path and s.path.samefile(path)]
        chosen, pattern = choose(self._sources if own else [], self.options, ReadSummary())
        reads = (read_source(s, self.options, ReadSummary(), pattern) for s in own if s in chosen)
        return any(next(frames, None) is not None for frames in reads)

    def _flows(self) -> Iterator[pl.DataFrame]:
        sources, pattern = choose(self._sources, self.options, self.summary)
        sizes = [source.size for source in sources]
        with task("Reading", None if None in sizes else sum(filter(None, sizes))) as advance:
            for source in sources:
                yield from read_source(source, self.options, self.summary, pattern, advance)
        self.summary.require_flows(str(self._sources[0].group))


def read_source(
    source: Source,
    options: ReadOptions,
    summary: ReadSummary,
    pattern: Pattern,
    advance: Callable[[float], None] = lambda amount: None,
) -> Iterator[pl.DataFrame]:
    """One file's flows. A file that was asked for by name must have some."""
    own = ReadSummary(files=1)
    with open_stream(source) as stream:
        file = open_file(stream, options)
        file.layout = pattern.fit(file.layout, source.name, options)
        yield from oldest_first(_counted(file, own, advance), source.name, own)
    if not own.flows:
        if not source.group:
            own.require_flows(source.name)
        own.files, own.skipped_files[source.name] = 0, "it holds no flows."
    summary.merge(own)


def _counted(
    file: OpenFile, summary: ReadSummary, advance: Callable[[float], None]
) -> Iterator[pl.DataFrame]:
    done = 0.0
    for flows in file.flows(summary):
        summary.count(flows)
        advance(file.progress - done)
        done = file.progress
        yield flows


def in_batches(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Small frames gathered and large ones cut, to between one and two times `BATCH_ROWS`."""
    held: list[pl.DataFrame] = []
    for frame in filter(len, frames):
        held.append(frame)
        if (rows := sum(map(len, held))) >= BATCH_ROWS:
            size = -(-rows // (rows // BATCH_ROWS))
            yield from pl.concat(held, how="diagonal").iter_slices(size)
            held = []
    if held:
        yield pl.concat(held, how="diagonal")
