"""Which files of a folder are read, and how the files of one read are made to agree."""

from dataclasses import dataclass, field, replace
from pathlib import PurePath

from siftwatch.flows.columns import LABEL, role
from siftwatch.flows.files import open_file
from siftwatch.flows.formats import FORMATS, Table
from siftwatch.flows.formats.zeek import UNFINISHED_LOGS
from siftwatch.flows.options import ReadOptions
from siftwatch.flows.sources import Source
from siftwatch.flows.streams import open_stream
from siftwatch.flows.summary import ReadSummary
from siftwatch.flows.syntax.layout import Layout, WrongKind

_PROSE = (".md", ".rst", ".html", ".htm", ".xml", ".pdf", ".py", ".sh", ".yaml", ".yml", ".toml")


@dataclass
class Pattern:
    """The first file seen, which the others must resemble: all sensor logs, or all one table."""

    name: str = ""
    kinds: dict[str, str] = field(default_factory=dict)

    def fit(self, layout: Layout, name: str) -> Layout:
        """The layout, with a table's column types taken from the first file."""
        format = FORMATS[layout.format]
        rename = format.rename if isinstance(format, Table) else str
        kinds = {rename(column): kind for column, kind in layout.kinds.items()}
        if not self.name:
            self.name, self.kinds = name, kinds
        if bool(kinds) != bool(self.kinds):
            what = ("a sensor's log", "a table")[:: 1 if self.kinds else -1]
            raise WrongKind(name, f"it is {what[0]}, but {self.name} is {what[1]}.")
        if odd := sorted(n for n in kinds.keys() ^ self.kinds.keys() if role(n) != LABEL):
            shown = ", ".join(odd[:8])
            raise WrongKind(name, f"its columns differ from those of {self.name} ({shown}).")
        agreed = {name: self.kinds.get(rename(name), kind) for name, kind in layout.kinds.items()}
        return replace(layout, kinds=agreed)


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
            pattern.fit(layouts[source], source.name)
        except WrongKind as error:
            skipped[source] = error.reason
    summary.skipped_files |= {source.name: reason for source, reason in skipped.items()}
    return [source for source in sources if source not in skipped], pattern
