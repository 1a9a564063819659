"""What each column of a table holds, judged once from its first values."""

import re

import polars as pl

from siftwatch.flows.parse.columns import EXPORT_TEXT, is_export
from siftwatch.flows.parse.values import IPV4, is_blank, to_numbers

SAMPLE_ROWS = 2000
# A column of numbers may hold a few bad cells. Those rows are skipped; the column stays numeric.
_MOST = 0.5
_ADDRESS = rf"{IPV4}|^[0-9a-fA-F]{{0,4}}(:[0-9a-fA-F]{{0,4}}){{3,7}}$|^[0-9a-fA-F]*::[0-9a-fA-F]*$"
_TIMESTAMP = (
    r"^(\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}|(\d\d?[ -][A-Za-z]{3,9}|[A-Za-z]{3,9} \d\d?,?)[ -]\d{4})"
    r"(,?[ T]\d{1,2}:\d\d.*)?$|^\d\d?:\d\d:\d\d(\.\d+)?$"
)
_UNIT = r" [bkmgs]| ?([kmgt]i?b|[kmgt]?(bit|byte|bp|b/)s?|[mµun]s|sec)"  # But 5G is a word.
_MEASURE = rf"(?i)^([$€£] ?[\d.,]+|-?[\d.,]+({_UNIT}))$"


def column_kinds(sample: pl.DataFrame, decimal_comma: bool = False) -> dict[str, str]:
    """Each column as a number, text, an address, a timestamp, a measure with its unit, or empty.

    Empty columns without a name and repeats of a column are left out."""
    kinds = {}
    for cells in sample:
        nameless = cells.name.startswith("unnamed_") and cells.null_count() == len(cells)
        twin = re.sub(r"_\d+$", "", cells.name)
        repeat = twin in kinds and _is_repeat(cells, sample[twin], sample.columns)
        if not (nameless or repeat or cells.dtype.is_nested() or cells.dtype == pl.Binary):
            kinds[cells.name] = kind_of(cells, decimal_comma)
    return kinds | {name: "text" for name in EXPORT_TEXT if name in kinds and is_export(kinds)}


def _is_repeat(cells: pl.Series, twin: pl.Series, names: list[str]) -> bool:
    """A second column of one name bears its place as a number, or 1 if pandas saved it."""
    numbered = cells.name in (f"{twin.name}_1", f"{twin.name}_{names.index(cells.name)}")
    return numbered and cells.equals(twin)


def kind_of(cells: pl.Series, decimal_comma: bool) -> str:
    if cells.name == "uid":
        return "text"
    if cells.dtype in (pl.Datetime, pl.Date, pl.Time):
        return "timestamp"
    if cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Duration):
        return "number"
    text = cells.cast(pl.String).drop_nulls()
    if len(text) and not text.cast(pl.Float64, strict=False).has_nulls():
        return "number"
    text = text.filter(~is_blank(text)).head(SAMPLE_ROWS)
    if text.is_empty():
        return "empty"
    for kind, pattern in (("address", _ADDRESS), ("timestamp", _TIMESTAMP), ("measure", _MEASURE)):
        if text.str.contains(pattern).sum() > _MOST * len(text):
            return kind
    numbers = to_numbers(text, decimal_comma).count()
    return "number" if numbers > _MOST * len(text) else "text"
