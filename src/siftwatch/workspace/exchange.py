"""Labels in from a file, and answers out to one."""

import logging
import tempfile
from contextlib import closing
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl

from siftwatch.errors import SiftwatchError
from siftwatch.files import JOURNAL, replacing, spare_others
from siftwatch.flows import ReadOptions, read_label_file, spreadsheet_safe
from siftwatch.flows.schema import ISO_TIME
from siftwatch.labels import BENIGN, Family
from siftwatch.workspace.answers import Answer, AnswerLog
from siftwatch.workspace.storage import journal
from siftwatch.workspace.storage.database import Database, Unavailable
from siftwatch.workspace.storage.kept import KeptFlows
from siftwatch.workspace.storage.store import ROW, FlowStore, identity_of

_EXPORTED = pl.Schema(
    dict.fromkeys(("uid", "ts", "label", "who", "when", "kind", "note"), pl.String)
    | {"weight": pl.Float64}
)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Imported:
    answers: int
    unknown: int  # labels for flows that are not in the workspace
    ambiguous: int  # labels whose uid fits several flows, in a file with no times to choose by
    mapping: dict[str, str | None]  # what each spelling in the file was taken to mean
    action: int


def import_labels(database: Database, path: str | PathLike[str], options: ReadOptions) -> Imported:
    labels, mapping = read_label_file(path, options)
    store, log = FlowStore(database), AnswerLog(database)
    flows = store.scan()
    identity = identity_of(flows.collect_schema())
    keys = [name for name in identity if name in labels.columns]
    labels = labels.drop_nulls("label").unique(keys, keep="last").select(*keys, "^(label|weight)$")
    if KeptFlows(database).edition:
        flows = pl.concat([flows, KeptFlows(database).read().lazy()], how="diagonal_relaxed")
    found = flows.select(ROW, *identity).join(labels.lazy(), on=keys).collect().sort(ROW)
    # A flow that was both watched and added is still one flow.
    found = found.unique(identity, keep="last", maintain_order=True)
    matched = found.filter(pl.len().over(keys) == 1)
    if not matched.height:
        raise SiftwatchError(
            f"{path}: none of its {labels.height:,} labels names one flow of this workspace. "
            "Add the logs that it describes first."
        )
    names = {
        name: name if name == BENIGN else log.family(Family(name))
        for name in matched["label"].unique()
    }
    answers = answers_for(matched, pl.col("label").replace_strict(names))
    if "weight" in matched.columns:
        answers = [a._replace(weight=w) for a, w in zip(answers, matched["weight"], strict=True)]
    action = log.record("import", answers, file=Path(path).name)
    named = found.n_unique(keys)
    return Imported(matched.height, labels.height - named, named - matched.height, mapping, action)


def answers_for(flows: pl.DataFrame, label: pl.Expr) -> list[Answer]:
    """An answer for each of these stored flows."""
    timed = flows.schema.get("ts") == pl.Datetime
    ts = pl.col("ts").dt.strftime(ISO_TIME) if timed else None
    return [Answer(*values) for values in flows.select(ROW, "uid", ts=ts, label=label).iter_rows()]


def export_labels(database: Database, path: str | PathLike[str]) -> int:
    spare_others(Path(path), rb"\W*uid\W.*who\W+when\W", "export")  # `import` is one word away
    try:
        database.check_usable()
        database.check_integrity()
        rows = AnswerLog(database).in_force()
    except Unavailable:
        rows = _rescued(database.folder)
    answers = pl.DataFrame(list(map(tuple, rows)), _EXPORTED, orient="row")
    if not answers["ts"].count():  # a table's rows have no times
        answers = answers.drop("ts")
    with replacing(Path(path)) as file:
        file.write(spreadsheet_safe(answers).write_csv().encode())
    return answers.height


def _rescued(folder: Path) -> list[Any]:
    """The answers in force according to the journal."""
    logger.warning("The database cannot be read, so the answers come from %s.", folder / JOURNAL)
    with tempfile.TemporaryDirectory() as scratch, closing(Database(Path(scratch))) as database:
        database.create({})
        log = AnswerLog(database)
        if missing := log.replay(journal.entries(folder)):
            logger.warning("That file lacks %d of the actions, and any answers in them.", missing)
        return log.in_force()
