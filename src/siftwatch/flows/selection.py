"""Which files of a folder are read, and how the files of one read are made to agree."""

from dataclasses import dataclass, field, replace
from pathlib import PurePath

from siftwatch.flows.columns import LABEL, role
from siftwatch.flows.files import CaptureFile, open_file
from siftwatch.flows.formats import FORMATS, Table
from siftwatch.flows.formats.zeek import UNFINISHED_LOGS
from siftwatch.flows.options import ReadOptions
from siftwatch.flows.sources import Source
from siftwatch.flows.streams import open_stream
from siftwatch.flows.summary import ReadSummary
from siftwatch.flows.syntax.kinds import kind_of
from siftwatch.flows.syntax.layout import Layout, WrongKind

_PROSE = (".md", ".rst", ".html", ".htm", ".xml", ".pdf", ".py", ".sh", ".yaml", ".yml", ".toml")


@dataclass
class Pattern:
    """The first file seen, which the others must resemble: all sensor logs, or all one table."""

    name: str = ""
    kinds: dict[str, str] = field(default_factory=dict)
    ahead: list[Source] = field(default_factory=list)  # Files that may fill an empty column.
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

    def _look_into(self, source: Source, options: ReadOptions) -> None:
        """A column that starts empty takes its kind from its first values, however late."""
        with open_stream(source) as stream:
            file = open_file(stream, options)
            self.check(layout := file.layout, source.name)
            assert not isinstance(file, CaptureFile)
            for cells in file.cells(self._empty(layout)):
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
    sources: list[Source], options: ReadOptions, summary: ReadSummary
) -> tuple[list[Source], Pattern]:
    """The sources worth reading. Of a folder, these are its logs, or else its main table."""
    layouts: dict[Source, Layout] = {}
    skipped: dict[Source, str] = {}
    for source in (source for source in sources if source.group):
        path = PurePath(source.name)
        try:
            if path.name.startswith(UNFINISHED_LOGS):  # As JSON, only the name gives them away.
                raise WrongKind(source.name, "it lists flows that have not ended.")
            if path.suffix.lower() in _PROSE:
                raise WrongKind(source.name, "it is not a data file.")
            with open_stream(source) as stream:
                layouts[source] = open_file(stream, options).layout
        except WrongKind as error:
            skipped[source] = error.reason
    pattern = Pattern()
    for source in sorted(layouts, key=lambda s: (bool(layouts[s].kinds), -(s.size or 0))):
        try:
            pattern.check(layouts[source], source.name)
        except WrongKind as error:
            skipped[source] = error.reason
    summary.skipped_files |= {source.name: reason for source, reason in skipped.items()}
    chosen = [source for source in sources if source not in skipped]
    pattern.ahead = [source for source in chosen if source.size]  # A pipe can be read only once.
    return chosen, pattern
