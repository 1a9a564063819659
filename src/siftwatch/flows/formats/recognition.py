"""From the first bytes of a file to its layout and format."""

import codecs
import csv
import io
import re
import shlex
from collections import Counter
from dataclasses import replace
from itertools import islice

import polars as pl

from siftwatch.flows.formats import FORMATS, Format, Sensor, candidates, sensor_of
from siftwatch.flows.formats.side_logs import by_columns, by_file_name, side_log
from siftwatch.flows.io.files import WrongKind
from siftwatch.flows.options import ReadOptions
from siftwatch.flows.parse import zeek_header
from siftwatch.flows.parse.columns import is_export, plain_name
from siftwatch.flows.parse.json_lines import keys_of, load_object
from siftwatch.flows.parse.layout import MOST_COLUMNS, Layout, column_names
from siftwatch.flows.parse.lines import LONGEST_LINE, too_long
from siftwatch.flows.parse.text import TextRecords, split_objects
from siftwatch.flows.parse.values import column_kinds
from siftwatch.flows.schema import LINE

_SENSOR_NULLS = ["-", "(empty)"]


def recognise_text(head: bytes, name: str, options: ReadOptions, whole: bool = True) -> Layout:
    """The layout of text that starts with `head`. Unless that is `whole`, its last line is cut."""
    _refuse_binary(head, name)
    if not whole:
        if b"\n" not in head and len(head) > LONGEST_LINE:
            raise too_long(name, 1)
        head = head[: head.rfind(b"\n") + 1] or head
    if not head.strip():
        raise WrongKind(name, "it is empty.")
    if re.search(rb"^#fields\W", head, re.MULTILINE) and not head.startswith(b"uid,"):
        return _zeek(head, name, options)
    if all(line.startswith(b"#") or not line.strip() for line in head.splitlines()):
        raise WrongKind(name, "it has only comment lines, and no flows.")
    # The first line may be the tail of a record, or a note that someone added.
    if re.match(rb"(.*\n)??\s*(\[\s*[{\]]|\{\s*\")", head):
        return _json(head, name, options)
    if head.lstrip().startswith(b">== "):
        raise WrongKind(name, "it is Zeek's conn-summary report, not a conn log.")
    layout = _find_header(head.decode(errors="replace"), name, candidates(options.input_format))
    layout = with_format(layout, name, options)
    if isinstance(FORMATS[layout.format], Sensor):
        return replace(layout, nulls=_SENSOR_NULLS)
    columns = dict.fromkeys(layout.names, pl.String)
    sections, _ = TextRecords(layout, lambda _: columns, name).parse(head + b"\n", final=True)
    sample = pl.concat(records for _, records in sections)
    return replace(layout, kinds=column_kinds(sample.drop(LINE), layout.decimal_comma))


def with_format(layout: Layout, name: str, options: ReadOptions) -> Layout:
    """The layout with the first format that fits its columns."""
    if layout.format:
        return layout
    formats = candidates(options.input_format)
    format = next((format for format in formats if format.wrote(layout.names)), None)
    if format is None:
        shown = ", ".join(layout.names[:12])
        raise WrongKind(name, f"its columns ({shown}) are not those of {formats[0].title}.")
    if options.input_format is None and not isinstance(format, Sensor):
        conversation = {"ts", "uid", "id_orig_h"} <= set(layout.names)
        if conversation and not {"label", "family"} & set(layout.names):
            raise WrongKind(name, "it is a Zeek log, but not a conn log.")
    return replace(layout, format=format.name)


def without_mark(head: bytes) -> bytes:
    return head.removeprefix(codecs.BOM_UTF8)


def _refuse_binary(head: bytes, name: str) -> None:
    if head.startswith((b"\x0c\xa5", b"\xa5\x0c")):
        command = f"TZ=UTC nfdump -r {shlex.quote(name)} -o json > flows.json"
        raise WrongKind(name, f"it is nfdump's binary format. Export it with: {command}")
    if head[257:262] == b"ustar":
        raise WrongKind(name, "it is a tar archive. Unpack it and give the folder.")
    if head[:1024].count(0) > len(head[:1024]) / 16:
        raise WrongKind(name, "it is not UTF-8 text (Excel's 'CSV UTF-8'), Parquet or a capture.")


def _zeek(head: bytes, name: str, options: ReadOptions) -> Layout:
    layout = zeek_header.START
    for line in re.findall(rb"^#.*", head, re.MULTILINE):
        layout = zeek_header.obey(layout, line)
        if layout.names:
            break
    if options.input_format not in (None, "zeek"):
        raise WrongKind(name, f"it is a Zeek log, not {options.input_format}.")
    if side := side_log(layout):
        return replace(zeek_header.START, log=side.name)
    if not sensor_of(layout.names, "zeek"):
        raise WrongKind(name, f"it is Zeek's {layout.log or 'other'} log, not a conn log.")
    return zeek_header.START


def _json(head: bytes, name: str, options: ReadOptions) -> Layout:
    syntax, lines = "json-lines", head.splitlines()
    if re.match(rb"\s*(\[|\{\s*\n)|.*\n\[", head):
        syntax, lines = "json-document", split_objects(head)
    named = by_file_name(name) if options.input_format in (None, "zeek") else None
    seen: list[list[str]] = []
    for record in filter(None, map(load_object, lines[:1000])):
        if (keys := list(keys_of(record))) in seen:
            continue
        seen.append(keys)
        if sensor := sensor_of(list(map(plain_name, keys)), options.input_format, json=True):
            # Only its name tells JSON's open_conn from conn.
            unfinished = named and named.flows and sensor.name == "zeek"
            return Layout(syntax, sensor.name, keys, log=named.name if named and unfinished else "")
        if named and "ts" in keys:
            return Layout(syntax, "zeek", keys, log=named.name)
    for keys in seen if options.input_format in (None, "zeek") else ():
        if side := by_columns(list(map(plain_name, keys))):
            return Layout(syntax, "zeek", keys, log=side.name)
    if not seen:
        raise WrongKind(name, "it holds no whole JSON record.")
    shown = ", ".join(seen[0][:8])
    raise WrongKind(name, f"its JSON records ({shown}) are not a known sensor's flows.")


_SEPARATORS = ",\t;| "
_ROWS_TO_JUDGE = 100
_NUMBER = re.compile(r"[-+]?[\d.,]*\d(e[-+]?\d+)?", re.IGNORECASE)
_DECIMAL = {
    mark: re.compile(rf"(?!-?[1-9]\d{{0,2}}[{mark}]\d{{3}}$)-?\d+([{other}]\d{{3}})*[{mark}]\d+")
    for mark, other in (",.", ".,")
}
_THOUSAND_OR_DECIMAL = re.compile(r"-?[1-9]\d{0,2},\d{3}")

Row = tuple[int, int, list[str]]  # Lines before it, lines to its end, and its cells.


def _find_header(text: str, name: str, formats: list[Format]) -> Layout:
    """The layout of separated text, without its format unless the rows alone give that away."""
    tables = {separator: _rows(text, separator) for separator in _SEPARATORS}
    ranked = sorted(tables, key=lambda separator: _regularity(tables[separator]), reverse=True)
    asked = formats[0].name if len(formats) == 1 else None
    for separator in ranked:
        rows = tables[separator]
        layout = _known_rows(rows, name, formats) or _header(rows, asked, separator == " ")
        if layout is None:
            continue
        if len(layout.names) > MOST_COLUMNS:
            raise WrongKind(name, f"it has more than {MOST_COLUMNS:,} columns.")
        body = [cells for before, _, cells in rows if before >= layout.header_lines]
        if is_export(layout.names):  # What people wrote in notes says nothing of its numbers.
            body = [
                [c for n, c in zip(layout.names, row, strict=False) if n == "weight"]
                for row in body
            ]
        comma = separator != " " and _has_decimal_commas(body, separator, name)
        return replace(layout, separator=separator, decimal_comma=comma)
    rows = tables[ranked[0]]
    if _regularity(rows)[0] > 0.5 and any(map(_NUMBER.fullmatch, rows[-1][2])):
        raise WrongKind(name, "it has no header. Add a first line that names the columns.")
    raise WrongKind(name, "it is neither a flow log nor a table with two or more named columns.")


def _rows(text: str, separator: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text, "\n"), delimiter=separator, skipinitialspace=True)
    rows, before = [], 0
    try:
        for cells in islice(reader, 10 * _ROWS_TO_JUDGE):
            cells = [cell.strip() for cell in cells]
            if any(cells):
                rows.append((before, reader.line_num, cells))
            before = reader.line_num
            if len(rows) == _ROWS_TO_JUDGE:
                break
    except csv.Error:
        pass  # The rows so far must do; the parser will count the broken one.
    return rows


def _usual_width(rows: list[Row]) -> int:
    widths = Counter(len(cells) for *_, cells in rows if len(cells) > 1)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _regularity(rows: list[Row]) -> tuple[float, int]:
    width = _usual_width(rows)
    return sum(len(cells) == width for *_, cells in rows) / max(len(rows), 1), width


def _known_rows(rows: list[Row], name: str, formats: list[Format]) -> Layout | None:
    """The layout of a format that comes without a header, if the file has none."""
    width = _usual_width(rows)
    for before, _, cells in rows:
        if len(cells) == width and _names_columns(cells):
            return None
        # A spreadsheet may have added an empty column.
        filled = width - (len(cells) == width and all(not row[-1] for *_, row in rows))
        for format in formats:
            for shape in format.headerless:
                names = shape.names.split()
                if (
                    len(cells) == width
                    and len(names) == filled
                    and re.match(shape.row, " ".join(cells))
                ):
                    if not shape.certain and len(formats) > 1:
                        raise WrongKind(
                            name,
                            f"it looks like a {format.title} log without its header. Put the "
                            f"header back, or pass --input-format {format.name} if the log has "
                            "the standard columns.",
                            final=True,
                        )
                    names = column_names(names + [""] * (width - filled))
                    # Lines that are no title are rows, for the parser to count if they are broken.
                    title = [end for _, end, row in rows if end <= before and _is_title(row)]
                    return Layout(
                        "delimited", format.name, names, header_lines=max(title, default=0)
                    )
    return None


def _is_title(cells: list[str]) -> bool:
    return sum(map(bool, cells)) <= 2 and not _NUMBER.fullmatch(cells[0])


def _header(rows: list[Row], asked: str | None, sensors_only: bool) -> Layout | None:
    """The first row that names a sensor's columns or a uid, or else the first that names any."""
    width = _usual_width(rows)
    for _, end, cells in rows:
        if any(map(_NUMBER.fullmatch, cells)):
            continue
        names = column_names(cells[: MOST_COLUMNS + 1])
        if sensor_of(names, asked) or ("uid" in names and len(names) == width and not sensors_only):
            return Layout("delimited", names=_padded(names, rows, width), header_lines=end)
    for _, end, cells in [] if sensors_only else rows:
        names = _padded(column_names(cells[: MOST_COLUMNS + 1]), rows, width)
        if len(cells) > 1 and len(names) >= min(width, MOST_COLUMNS) and _names_columns(cells):
            prose = _is_prose([row for before, _, row in rows if before >= end], len(names))
            return None if prose else Layout("delimited", names=names, header_lines=end)
        if len(cells) == width and not _is_title(cells) and any(map(_NUMBER.fullmatch, cells)):
            break  # Data has begun.
    return None


def _is_prose(body: list[list[str]], width: int) -> bool:
    """Sentences have commas too, but seldom the same number of them, and no cells of numbers."""
    fitting = [cells for cells in body if len(cells) == width]
    numeric = sum(any(map(_NUMBER.fullmatch, cells)) for cells in fitting)
    return len(fitting) < 0.8 * len(body) and numeric < len(body) / 3


def _padded(names: list[str], rows: list[Row], width: int) -> list[str]:
    """Make room for a separator that ends every row but the header."""
    if len(names) == width - 1 and all(not c[-1] for *_, c in rows if len(c) == width):
        return [*names, f"unnamed_{width - 1}"]
    return names


def _names_columns(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell]
    numbers = [cell for cell in filled if _NUMBER.fullmatch(cell)]
    counted = len(numbers) > 2 and numbers == [str(place) for place in range(len(numbers))]
    return len(set(filled)) > max(len(cells) / 2, 1) and (not numbers or counted)


def _has_decimal_commas(body: list[list[str]], separator: str, name: str) -> bool:
    cells = {cell for row in body for cell in row}
    commas, points = (sum(bool(_DECIMAL[mark].fullmatch(c)) for c in cells) for mark in ",.")
    if commas or points:
        return commas > points
    unclear = min(filter(_THOUSAND_OR_DECIMAL.fullmatch, cells), default=None)
    if unclear and separator != ";":
        raise WrongKind(
            name,
            f"{unclear!r} could be a decimal or a thousand. Save it without thousands separators "
            "and with decimal points.",
        )
    return bool(unclear)
