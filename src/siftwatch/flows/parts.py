"""Input cut into parts that separate processes can read."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import polars as pl

from siftwatch.flows.decoder import Decoder
from siftwatch.flows.files import OpenFile, TextFile, open_file
from siftwatch.flows.formats import candidates, sensor_of
from siftwatch.flows.options import ReadOptions
from siftwatch.flows.order import disorder
from siftwatch.flows.reader import in_batches, read_source
from siftwatch.flows.recognition import without_mark
from siftwatch.flows.selection import Pattern, choose
from siftwatch.flows.sources import Paths, Source, find_sources
from siftwatch.flows.streams import open_stream, reporting
from siftwatch.flows.summary import Ledger, ReadSummary
from siftwatch.flows.syntax import zeek_header
from siftwatch.flows.syntax.layout import Layout, WrongKind
from siftwatch.flows.syntax.lines import BLOCK_BYTES, LONGEST_LINE, blocks, count_lines


@dataclass(frozen=True)
class Part:
    """A whole file, or a range of lines in a plain Zeek log. Small, and can be pickled."""

    source: Source
    options: ReadOptions
    pattern: Pattern
    skipped_files: dict[str, str]  # The first part reports the files that no part reads.
    start: int = 0
    end: int | None = None  # None for a whole file.
    line: int = 1
    layout: Layout | None = None  # The header in force at `start`.

    @property
    def size(self) -> int:
        """Bytes as stored."""
        return (self.source.size or 0) if self.end is None else self.end - self.start

    def read(self, summary: ReadSummary) -> Iterator[pl.DataFrame]:
        """The part's flows in batches, counted in `summary`."""
        summary.skipped_files |= self.skipped_files
        if self.layout is None:
            return in_batches(read_source(self.source, self.options, summary, self.pattern))
        return in_batches(self._range(self.layout, summary))

    def _range(self, layout: Layout, summary: ReadSummary) -> Iterator[pl.DataFrame]:
        assert self.source.path
        summary.files += self.start == 0
        decoder = Decoder(layout, self.options, Ledger(self.source.name, summary), self.line)
        with reporting(self.source.name):
            file = self.source.path.open("rb")
        with file:
            file.seek(self.start)

            def read(size: int) -> bytes:
                with reporting(self.source.name):
                    return file.read(min(size, self.start + self.size - file.tell()))

            head = b"" if self.start else without_mark(read(3))
            for flows in decoder.decode_all(blocks(head, read)):
                summary.count(flows)
                yield flows


def partitions(paths: Paths, options: ReadOptions, size_bytes: int) -> list[Part]:
    """Parts of about `size_bytes` that, in order, give exactly the flows that `Reader` gives.

    Merge their summaries in order, then call `require_flows` on the result.
    """
    candidates(options.input_format)
    found, summary = find_sources(paths), ReadSummary()
    sources, pattern = choose(found, options, summary)
    parts: list[Part] = []
    for source in sources:
        if source.path is None or source.size is None:
            raise WrongKind(source.name, "a pipe cannot be shared out. Save it to a file first.")
        source = replace(source, path=source.path.absolute())
        with open_stream(source) as stream:
            file = open_file(stream, options)
            pattern.fit(file.layout, source.name, options)
            plain = isinstance(file, TextFile) and not stream.compressed and b"\n" in stream.head
            divisible = plain and (source.size or 0) > size_bytes and _is_zeek_in_order(file)
        whole = Part(source, options, pattern, {} if parts else summary.skipped_files)
        parts += (_ranges(whole, file.layout, size_bytes) if divisible else None) or [whole]
    if not parts:
        summary.require_flows(str(found[0].group))
    return parts


def _is_zeek_in_order(file: OpenFile) -> bool:
    if file.layout.format != "zeek" or file.layout.syntax not in ("zeek", "json-lines"):
        return False
    return not any(map(disorder, islice(filter(len, file.flows(ReadSummary())), 1)))


def _ranges(whole: Part, layout: Layout, size: int) -> list[Part] | None:
    """One pass over the file, for its line numbers and any header that changes the columns."""
    assert whole.source.path
    parts, part, line = [], replace(whole, layout=layout), 1
    with reporting(whole.source.name), whole.source.path.open("rb") as file:
        while block := file.read(min(BLOCK_BYTES, max(part.start + size - file.tell(), 1))):
            block += b"" if block.endswith(b"\n") else file.readline(LONGEST_LINE + 1)
            if not block.endswith(b"\n") and file.peek(1):
                return None  # The reader will refuse this line.
            comments = _comments(without_mark(block)) if layout.syntax == "zeek" else []
            for comment in comments:
                layout = zeek_header.obey(layout, comment)
                if not _has_ids(layout):
                    return None
            line += count_lines(block)
            if file.tell() - part.start >= size or not file.peek(1):
                parts.append(replace(part, end=file.tell()))
                part = replace(part, start=file.tell(), line=line, layout=layout, skipped_files={})
    return parts if _has_ids(layout) else None


def _comments(block: bytes) -> list[bytes]:
    first, last = block.find(b"#"), block.rfind(b"#")  # Far quicker than a pattern's search.
    if first < 0:
        return []
    end = block.find(b"\n", last) + 1 or len(block)
    return re.compile(rb"^#.*", re.MULTILINE).findall(block, first, end)


def _has_ids(layout: Layout) -> bool:
    """A derived id depends on the rows before it, so a log without uids is read whole."""
    return "uid" in layout.names or not (layout.is_json or sensor_of(layout.names, "zeek"))
