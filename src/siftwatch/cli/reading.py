"""The options of every command that reads files, and `convert`."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from siftwatch.cli.common import say
from siftwatch.errors import SiftwatchError
from siftwatch.flows.options import ReadOptions

app = typer.Typer()


def _option(kind: Any, metavar: str, help: str) -> Any:
    option = typer.Option(metavar=metavar, help=help, rich_help_panel="Reading files")
    return Annotated[kind | None, option]


_OPTIONS = {
    "input_format": _option(
        str, "NAME", "zeek, suricata, nfdump, argus, vpc, table... By default the content decides."
    ),
    "timezone": _option(str, "ZONE", "Of times written without one, such as Europe/Prague."),
    "label": _option(str, "COLUMN", "The column that holds labels."),
    "benign": _option(str, "VALUE", "The label that means benign."),
    "ignore": _option(list[str], "COLUMN", "A table's column to drop. Repeatable."),
    "address": _option(list[str], "COLUMN", "A table's column of addresses. Repeatable."),
}


def reads_files(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the reading options, which it receives as `options: ReadOptions`."""

    @functools.wraps(command)
    def with_options(**arguments: Any) -> None:
        try:
            options = ReadOptions(**{name: arguments.pop(name) for name in _OPTIONS})
            if options.input_format:
                from siftwatch.flows.formats import candidates

                candidates(options.input_format)
        except SiftwatchError as error:
            raise typer.BadParameter(str(error)) from None
        command(**arguments, options=options)

    signature = inspect.signature(command, eval_str=True)
    parameters = [p for name, p in signature.parameters.items() if name != "options"]
    parameters += [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in _OPTIONS.items()
    ]
    with_options.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    with_options.__annotations__ = {p.name: p.annotation for p in parameters}
    return with_options


@app.command()
@reads_files
def convert(
    paths: Annotated[list[Path], typer.Argument(help="Files or folders; - is standard input.")],
    out: Annotated[Path, typer.Option(help="A .parquet or .csv file; - prints CSV.")],
    options: ReadOptions,
) -> None:
    """Turn any input into normalised flows, as Parquet or CSV."""
    from siftwatch.flows import Reader, write_flows

    if out.suffix.lower() not in (".parquet", ".csv") and str(out) != "-":
        raise typer.BadParameter("The name must end in .parquet or .csv.", param_hint="--out")
    if out.exists() and any(path.exists() and path.samefile(out) for path in paths):
        raise typer.BadParameter("That would overwrite the input.", param_hint="--out")
    reader = Reader(paths, options)
    write_flows(reader, out)
    for line in reader.summary.lines():
        say(line)
