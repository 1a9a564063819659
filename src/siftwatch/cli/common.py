"""What the commands share: the workspace option, and printing that keeps text inert."""

import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from siftwatch.progress import inert

DEFAULT_WORKSPACE = Path("siftwatch-workspace")
WorkspaceOption = Annotated[
    Path,
    typer.Option(
        "--workspace", "-w", envvar="SIFTWATCH_WORKSPACE", metavar="DIR", help="The workspace."
    ),
]
SchedulerOption = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler, such as tcp://head:8786."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def say(*lines: object) -> None:
    """Messages go to stderr."""
    print("\n".join(map(inert, lines)), file=sys.stderr)


def show(*lines: object) -> None:
    """Data goes to stdout."""
    print("\n".join(map(inert, lines)), flush=True)


def show_json(data: Any) -> None:
    print(json.dumps(data, indent=2, default=lambda moment: moment.isoformat()), flush=True)


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(
        *(Column(name, overflow="fold") for name in header), box=box.SIMPLE_HEAD, pad_edge=False
    )
    for row in rows:
        # A list is a cell of several lines; a line break within a value is a stranger's.
        cells = (cell if isinstance(cell, list) else [cell] for cell in row)
        table.add_row(*(Text("\n".join(map(inert, cell))) for cell in cells))
    Console(width=None if sys.stdout.isatty() else 160).print(table)
