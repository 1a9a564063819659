"""Labels as files hold them, to benign, a family or none."""

from unicodedata import normalize

import polars as pl

from siftwatch.errors import SiftwatchError, naming
from siftwatch.flows.io.files import Paths
from siftwatch.flows.options import ReadOptions
from siftwatch.flows.parse.columns import CHOSEN, feature_columns, label_columns, plain_name
from siftwatch.flows.parse.values import to_times
from siftwatch.flows.reader import Reader
from siftwatch.flows.schema import is_flows
from siftwatch.labels import ATTACK, BENIGN, read_label

Meanings = dict[str, str | None]

_UNNAMED_ATTACKS = (ATTACK, "malicious", "anomaly", "anomalous", "abnormal", "suspicious")
_EXPORT_COLUMNS = {"who", "kind", "note"}


def read_labels(
    frame: pl.DataFrame, column: str | None = None, benign: str | None = None
) -> tuple[pl.Series, Meanings]:
    """Each row's label (`benign`, a family or null), and what each spelling was taken to mean.

    Where a label says only that a row is an attack, a column of details names its family.
    """
    verdict, detail = _find(frame.columns, column)
    raw = frame.select(
        verdict=pl.col(verdict).cast(pl.String).fill_null(""),
        detail=pl.col(detail).cast(pl.String).fill_null("") if detail else pl.lit(""),
    )
    spellings = raw.unique().sort("verdict", "detail")
    mapping: Meanings = {}
    labels = []
    for written, details in spellings.iter_rows():
        meaning = _meaning(normalize("NFKC", written), benign)
        family = read_label(normalize("NFKC", details))
        if meaning and meaning.casefold() in _UNNAMED_ATTACKS and family not in (None, BENIGN):
            written, meaning = f"{written} / {details}", family
        mapping[written] = meaning
        labels.append(meaning)
    spellings = spellings.with_columns(label=pl.Series(labels, dtype=pl.String))
    rows = raw.join(spellings, ["verdict", "detail"], "left", maintain_order="left")
    return rows["label"], mapping


def require_benign(mapping: Meanings, name: str, benign: str | None = None) -> None:
    """Refuse labels with no benign value: an unknown word for it would make every row an attack."""
    if BENIGN not in mapping.values() and read_label(benign) != BENIGN:
        found = ", ".join(map(repr, list(mapping)[:8]))
        raise SiftwatchError(
            f"{name}: no label means benign among {found}. Say which does with --benign VALUE "
            "(in Python, benign=). If every row is an attack, that value is benign."
        )


def read_label_file(
    path: Paths,
    options: ReadOptions = ReadOptions(),  # noqa: B008
) -> tuple[pl.DataFrame, Meanings]:
    """The labelled rows of a file as `uid`, `ts` if it has times, and `label`; and the mapping.

    An export also gives each answer's `weight` in training.
    """
    reader, name = Reader(path, options), str(path)
    frames, exported, bare = [], False, False
    mapping: Meanings = {}
    for batch in reader:
        with naming(name):
            labels, meanings = read_labels(batch, benign=options.benign)
        exported = set(batch.columns) >= _EXPORT_COLUMNS
        bare = not feature_columns(batch.schema)[0]
        if not is_flows(batch):
            _check_ids(batch, name)
        rows = batch.select("uid", *(["ts"] if "ts" in batch.columns else []), label=labels)
        if exported and batch.schema.get("weight") == pl.Float64:
            rows = rows.with_columns(batch["weight"].fill_null(1).clip(0, 1))
        # Files that were joined end to end repeat their header.
        rows = rows.filter(pl.col("label").is_not_null(), pl.col("uid") != "uid")
        frames.append(rows if is_flows(batch) else _with_times(rows, options, name))
        mapping |= meanings
    if bare and reader.summary.derived_ids:
        raise SiftwatchError(f"{name} has no uid column to say which flow each label is for.")
    if not any(map(len, frames)):
        raise SiftwatchError(f"{name}: no row has a label.")
    if reader.summary.skipped and not reader.summary.earliest:
        raise SiftwatchError(f"Some labels cannot be read. {reader.summary.skipped_lines()[0]}")
    if not exported:
        require_benign(mapping, name, options.benign)
    return pl.concat(frames, how="diagonal"), mapping


def _find(names: list[str], column: str | None) -> tuple[str, str | None]:
    verdict, detail = label_columns(names)
    if column is not None:
        # The reader marks the name of the column that its options point at.
        spellings = (plain_name(column), plain_name(column) + CHOSEN)
        named = next((name for name in names if plain_name(name) in spellings), None)
        if named is None:
            raise SiftwatchError(f"There is no column {column!r} among {', '.join(names)}.")
        return named, detail if named == verdict else None
    if verdict is None:
        shown = ", ".join(names[:12])
        raise SiftwatchError(f"No column holds labels ({shown}). Name one with --label.")
    return verdict, detail


def _meaning(written: str, benign: str | None) -> str | None:
    if benign is None:
        return read_label(written)
    if _word(written) == _word(benign):
        return BENIGN
    # Once 1 or true means benign, 0 and false are the attacks.
    if _word(written) in ("0", "false") and read_label(benign) != BENIGN:
        return ATTACK
    return read_label(written)


def _word(label: str) -> str:
    return str(label).strip().casefold().removesuffix(".0").removesuffix(".")


def _check_ids(table: pl.DataFrame, name: str) -> None:
    rounded = table["uid"].filter(table["uid"].str.contains(r"^\d[.,]\d+[eE]\+\d+$"))
    if len(rounded):
        raise SiftwatchError(
            f"{name}: a spreadsheet has rounded the uid {rounded[0]!r}. Open the original file "
            "with that column as text."
        )


def _with_times(rows: pl.DataFrame, options: ReadOptions, name: str) -> pl.DataFrame:
    if "ts" not in rows.columns:
        return rows
    times, _ = to_times(rows["ts"], options.timezone)
    unread = rows.filter(times.is_null() & rows["ts"].is_not_null())
    if len(unread):
        uid, value = unread.select("uid", "ts").row(0)
        raise SiftwatchError(
            f"{name}: the ts of {uid!r}, {value!r}, is not a time like 2024-04-19T08:30:00.123456Z."
            " Restore the column or delete it."
        )
    return rows.with_columns(ts=times)
