"""`add`, `status` and `labels`: filling a workspace and looking into it."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from siftwatch.alerts.alert import counted
from siftwatch.cli.common import (
    DEFAULT_WORKSPACE,
    JsonOption,
    WorkspaceOption,
    say,
    show,
    show_json,
)
from siftwatch.cli.reading import reads_files
from siftwatch.cli.wording import estimate_lines, minute
from siftwatch.flows.options import ReadOptions
from siftwatch.learner.methods import METHODS
from siftwatch.workspace import Workspace

app = typer.Typer()
labels = typer.Typer(no_args_is_help=True, help="Bring in labels you have; take yours out.")
app.add_typer(labels, name="labels")


def _known_method(name: str | None) -> str | None:
    if name is not None and name not in METHODS:
        raise typer.BadParameter(f"choose from {', '.join(METHODS)}")
    return name


MethodOption = Annotated[
    str | None,
    typer.Option(callback=_known_method, metavar="NAME", help=f"One of: {', '.join(METHODS)}."),
]
HomeOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="CIDR", help="Your own networks; repeat or use commas. [default: inferred]"
    ),
]
SeedOption = Annotated[int | None, typer.Option(min=0, help="Seed of the method's random choices.")]


@app.command()
@reads_files
def add(
    paths: Annotated[list[Path], typer.Argument(help="Logs, tables or folders; - is stdin.")],
    options: ReadOptions,
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
    method: MethodOption = None,
    home: HomeOption = None,
    seed: SeedOption = None,
) -> None:
    """Take files or folders into the workspace, creating it if need be."""
    with Workspace.filling(workspace) as opened:
        first = not opened.status().flows
        added = opened.add(paths, method=method, home=_split(home), seed=seed, **asdict(options))
    status = opened.status()
    repeats = f"; {added.repeats:,} were there already" if added.repeats else ""
    say(*added.summary.lines())
    say(f"Added {added.flows:,} flows{repeats}. {workspace} now holds {status.flows:,}.")
    _say_pruned(added.pruned)
    if first and status.home:
        say(f"Home networks: {', '.join(status.home)} (change them with `siftwatch settings`).")
    if first:
        say(f"Next: siftwatch review{'' if workspace == DEFAULT_WORKSPACE else f' -w {workspace}'}")


@app.command()
def settings(
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
    method: MethodOption = None,
    home: HomeOption = None,
    seed: SeedOption = None,
    retention: Annotated[
        int | None,
        typer.Option(
            min=0,
            metavar="DAYS",
            help="Delete unanswered flows this much older than the newest; 0 keeps them all.",
        ),
    ] = None,
) -> None:
    """Show or change the workspace's settings. The answers are kept."""
    opened = Workspace.open(workspace)
    _say_pruned(opened.configure(method, _split(home), seed, retention))
    setting = opened.database.setting
    show(
        f"method     {setting('method')}",
        f"seed       {setting('seed')}",
        f"home       {', '.join(setting('home') or ['none'])}",
        f"retention  {counted(days, 'day') if (days := setting('retention')) else 'unlimited'}",
    )


@app.command()
def status(workspace: WorkspaceOption = DEFAULT_WORKSPACE, as_json: JsonOption = False) -> None:
    """Answers, families, estimates, and whether to go on."""
    now = Workspace.open(workspace).status()
    if as_json:
        show_json(asdict(now))
        return
    span = f", {minute(now.first)} to {minute(now.last)} UTC" if now.first else ""
    families = ", ".join(f"{name} ({count:,})" for name, count in now.families.items())
    show(
        f"Flows     {now.flows:,}{span}",
        f"Method    {now.method}, model version {now.model}"
        + (f" (detecting with {now.pinned}, which is pinned)" if now.pinned else ""),
        f"Answers   {now.answers:,}: {now.benign:,} benign, {now.attacks:,} attack"
        + (f" (and {now.skipped:,} skipped)" if now.skipped else ""),
        f"Families  {families or 'none yet'}",
        f"Advice    {'Go on.' if now.advice.go_on else 'You can stop.'} {now.advice.reason}",
    )
    if now.second_looks:
        show(
            f"Doubts    {now.second_looks} of the answers contradict those on similar flows: "
            "siftwatch review --terminal --second-look"
        )
    _show_block("Audit", estimate_lines(now.estimates))
    for watch in now.watches:
        seen = f"{watch.state} as of {minute(watch.at)} UTC, {counted(watch.flows, 'flow')}"
        _show_block("Watch", [f"{watch.log}: {seen}", *watch.warnings])


@labels.command("import")
@reads_files
def import_labels(
    file: Annotated[Path, typer.Argument(help="A table of uid and label, or a labelled log.")],
    options: ReadOptions,
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
) -> None:
    """Answer stored flows from a file of labels. `siftwatch undo` takes it all back."""
    imported = Workspace.open(workspace).import_labels(file, **asdict(options))
    say(*(f"  {word} -> {meaning or 'no label'}" for word, meaning in imported.mapping.items()))
    say(f"Imported {imported.answers:,} labels.")
    if imported.unknown:
        say(f"{imported.unknown:,} more name flows that are not in the workspace.")
    if imported.ambiguous:
        say(f"{imported.ambiguous:,} more have a uid that several flows share; add a ts column.")


@labels.command("export")
def export_labels(
    file: Annotated[Path, typer.Argument(help="The CSV file to write; - is stdout.")],
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
) -> None:
    """Write the answers in force, with who gave each and when."""
    say(f"Exported {Workspace.open(workspace).export_labels(file):,} labels.")


def _show_block(title: str, lines: list[str]) -> None:
    show(*(f"{'' if place else title:<10}{line}" for place, line in enumerate(lines)))


def _say_pruned(flows: int) -> None:
    if flows:
        say(f"Deleted {counted(flows, 'unanswered flow')} older than the retention setting.")


def _split(values: list[str] | None) -> list[str] | None:
    return ",".join(values).split(",") if values else None
