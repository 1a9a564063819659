"""`labels`: bringing answers in, and taking them out."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from siftwatch.cli.common import DEFAULT_WORKSPACE, WorkspaceOption, say
from siftwatch.cli.reading import reads_files
from siftwatch.cli.wording import mapping_line
from siftwatch.flows.options import ReadOptions
from siftwatch.wording import counted
from siftwatch.workspace import Workspace

app = typer.Typer()
labels = typer.Typer(no_args_is_help=True, help="Bring in labels, take yours out, rename a family.")
app.add_typer(labels, name="labels")


@labels.command("import")
@reads_files
def import_labels(
    file: Annotated[Path, typer.Argument(help="A table of uid and label, or a labelled log.")],
    options: ReadOptions,
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
) -> None:
    """Answer stored flows from a file of labels. `siftwatch undo` takes it all back."""
    imported = Workspace.open(workspace).import_labels(file, **asdict(options))
    say(mapping_line(imported.mapping), f"Imported {counted(imported.answers, 'label')}.")
    if imported.settings:
        say(f"Took over its settings: {', '.join(imported.settings)}. See `siftwatch settings`.")
    if imported.unknown:
        say(f"{imported.unknown:,} more name flows that are not here. Add their logs, then repeat.")
    if imported.ambiguous:
        say(f"{imported.ambiguous:,} more have a uid that several flows share; add a ts column.")


@labels.command("export")
def export_labels(
    file: Annotated[Path, typer.Argument(help="The CSV file to write; - is stdout.")],
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
) -> None:
    """Write the answers in force, with who gave each and when."""
    exported = Workspace(workspace).export_labels(file)  # not `open`, which refuses a damaged one
    say(f"Exported {counted(exported, 'label')}.")


@labels.command()
def rename(
    old: Annotated[str, typer.Argument(help="A family, as `status` lists it.")],
    new: Annotated[str, typer.Argument(help="Another family's name merges the two.")],
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
) -> None:
    """Rename a family. `siftwatch undo` takes it back."""
    Workspace.open(workspace).log.rename(old, new)
    say(f"Renamed {old} to {new}.")
