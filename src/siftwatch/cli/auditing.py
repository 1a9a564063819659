"""`audit`: measuring the detector on the user's own traffic."""

from typing import Annotated

import typer

from siftwatch.cli.common import DEFAULT_WORKSPACE, JsonOption, WorkspaceOption, command_line, say
from siftwatch.cli.terminal import answer_in_terminal
from siftwatch.cli.wording import estimate_lines, list_questions
from siftwatch.workspace import Workspace
from siftwatch.workspace.store.audits import MOST_DRAWN, USUAL_SIZE

app = typer.Typer()


@app.command()
def audit(
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
    n: Annotated[
        int | None,
        typer.Option(
            "-n",
            min=1,
            max=MOST_DRAWN,
            help=f"Draw this many more flows. [default: {USUAL_SIZE}, unless some are pending]",
        ),
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Draw from flows since then (UTC).")
    ] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Makes the draw repeatable.")] = None,
    terminal: Annotated[bool, typer.Option("--terminal", help="Answer them here.")] = False,
    teach: Annotated[
        bool, typer.Option("--teach", help="Let the audit's answers teach the next detector.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Measure the detector on a random sample. Answer it, and `status` gives the figures."""
    opened = Workspace.open(workspace)

    from siftwatch.workspace.audit import Audit

    auditing = Audit(opened)
    if teach:
        say(f"{auditing.teach():,} audit answers will teach the next detector.")
        return
    if n or since or not (questions := auditing.pending()):
        questions = auditing.draw(n or USUAL_SIZE, since=since, seed=seed)
    if terminal:
        answer_in_terminal(opened, questions)
        say(*estimate_lines(opened.status().estimates))
        return
    list_questions(questions, as_json)
    if questions:
        say(
            f"{len(questions):,} to answer, in this order: on the review page, with `answer`, or:",
            f"  {command_line('audit --terminal', workspace)}",
        )
    else:
        say("Every flow has been audited.")
