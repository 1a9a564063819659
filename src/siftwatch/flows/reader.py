"""Files and folders to batches of flows."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import Any

import polars as pl

from siftwatch.flows.formats import FORMATS, Table, candidates
from siftwatch.flows.formats.zeek import UNFINISHED_LOGS
from siftwatch.flows.io.files import InputFile, Paths, WrongKind, find_files
from siftwatch.flows.io.streams import open_stream
from siftwatch.flows.opening import CaptureFile, open_file
from siftwatch.flows.options import ReadOptions
from siftwatch.flows.parse.columns import LABEL, role
from siftwatch.flows.parse.kinds import kind_of
from siftwatch.flows.parse.layout import Layout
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
        self._files = find_files(paths)

    def __iter__(self) -> Iterator[pl.DataFrame]:
        return in_batches(flows for _, flows in self.by_file())

    def by_file(self) -> Iterator[tuple[InputFile, pl.DataFrame]]:
        """The flows in frames of any size, as they are decoded, each with the file it came from."""
        self.summary = ReadSummary()
        files, pattern = choose(self._files, self.options, self.summary)
        sizes = [file.size for file in files]
        with task("Reading", None if None in sizes else sum(filter(None, sizes))) as advance:
            for file in files:
                for flows in read_file(file, self.options, self.summary, pattern, advance):
                    yield file, flows
        self.summary.require_flows(str(self._files[0].group))

    def takes_flows_from(self, path: Path) -> bool:
        """Whether this file is among the input, as one in a folder can be without being named."""
        own = [s for s in self._files if s.path and s.path.samefile(path)]
        chosen, pattern = choose(self._files if own else [], self.options, ReadSummary())
        reads = (read_file(s, self.options, ReadSummary(), pattern) for s in own if s in chosen)
        return any(next(frames, None) is not None for frames in reads)


def read_file(
    file: InputFile,
    options: ReadOptions,
    summary: ReadSummary,
    pattern: "Pattern",
    advance: Callable[[float], None] = lambda amount: None,
) -> Iterator[pl.DataFrame]:
    """One file's flows. A file that was asked for by name must have some."""
    own = ReadSummary(files=1)
    with open_stream(file) as stream:
        content = open_file(stream, options)
        content.layout = pattern.fit(content.layout, file.name, options)
        done = 0.0
        for flows in content.flows(own):
            own.count(flows)
            advance(content.progress - done)
            done = content.progress
            yield flows
    if not own.flows:
        if not file.group:
            own.require_flows(file.name)
        own.files, own.skipped_files[file.name] = 0, "it holds no flows."
    summary.merge(own)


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


_PROSE = (".md", ".rst", ".html", ".htm", ".xml", ".pdf", ".py", ".sh", ".yaml", ".yml", ".toml")


@dataclass
class Pattern:
    """The first file seen, which the others must resemble: all sensor logs, or all one table."""

    name: str = ""
    kinds: dict[str, str] = field(default_factory=dict)
    ahead: list[InputFile] = field(default_factory=list)  # Files that may fill an empty column.
    decimal_comma: bool = False  # Whether such a column turned out to have them.

    def check(self, layout: Layout, name: str) -> None:
        kinds = {_known_as(layout, column): kind for column, kind in layout.kinds.items()}
        if not self.name:
            self.name, self.kinds = name, kinds
        if bool(kinds) != bool(self.kinds):
            what = ("a sensor's log", "a table")[:: 1 if self.kinds else -1]
            raise WrongKind(name, f"it is {what[0]}, but {self.name} is {what[1]}.")
        if odd := sorted(n for n in kinds.keys() ^ self.kinds.keys() if role(n) != LABEL):
            shown = ", ".join(odd[:8])
            raise WrongKind(name, f"its columns differ from those of {self.name} ({shown}).")

    def fit(self, layout: Layout, name: str, options: ReadOptions) -> Layout:
        """The layout, with a table's column types as they are for all the files."""
        self.check(layout, name)
        while self.ahead and self._empty(layout):
            self._look_into(self.ahead.pop(0), options)
        self.ahead = []
        agreed = {n: self.kinds.get(_known_as(layout, n), kind) for n, kind in layout.kinds.items()}
        return replace(
            layout, kinds=agreed, decimal_comma=layout.decimal_comma or self.decimal_comma
        )

    def _look_into(self, file: InputFile, options: ReadOptions) -> None:
        """A column that starts empty takes its kind from its first values, however late."""
        with open_stream(file) as stream:
            content = open_file(stream, options)
            self.check(layout := content.layout, file.name)
            assert not isinstance(content, CaptureFile)
            for cells in content.cells(self._empty(layout)):
                for name in self._empty(layout):
                    plain, comma = (kind_of(cells[name], comma) for comma in (False, True))
                    self.decimal_comma |= plain != comma == "number"
                    self.kinds[_known_as(layout, name)] = comma if comma == "number" else plain
                if not self._empty(layout):
                    break

    def _empty(self, layout: Layout) -> list[str]:
        features = (name for name in layout.kinds if not role(name))
        return [name for name in features if self.kinds.get(_known_as(layout, name)) == "empty"]


def _known_as(layout: Layout, column: str) -> str:
    format = FORMATS[layout.format]
    return format.rename(column) if isinstance(format, Table) else column


def choose(
    files: list[InputFile], options: ReadOptions, summary: ReadSummary
) -> tuple[list[InputFile], Pattern]:
    """The files worth reading. Of a folder, these are its logs, or else its main table."""
    layouts: dict[InputFile, Layout] = {}
    skipped: dict[InputFile, str] = {}
    for file in (file for file in files if file.group):
        path = PurePath(file.name)
        try:
            if path.name.startswith(UNFINISHED_LOGS):  # As JSON, only the name gives them away.
                raise WrongKind(file.name, "it lists flows that have not ended.")
            if path.suffix.lower() in _PROSE:
                raise WrongKind(file.name, "it is not a data file.")
            with open_stream(file) as stream:
                layouts[file] = open_file(stream, options).layout
        except WrongKind as error:
            skipped[file] = error.reason
    pattern = Pattern()
    for file in sorted(layouts, key=lambda s: (bool(layouts[s].kinds), -(s.size or 0))):
        try:
            pattern.check(layouts[file], file.name)
        except WrongKind as error:
            skipped[file] = error.reason
    summary.skipped_files |= {file.name: reason for file, reason in skipped.items()}
    chosen = [file for file in files if file not in skipped]
    pattern.ahead = [file for file in chosen if file.size]  # A pipe can be read only once.
    return chosen, pattern
