"""From the first bytes of a file to its layout and format."""

import codecs
import re
import shlex
from dataclasses import replace

import polars as pl

from siftwatch.flows.formats import FORMATS, Sensor, candidates, sensor_of
from siftwatch.flows.formats.header import find_header
from siftwatch.flows.formats.zeek import UNFINISHED_LOGS
from siftwatch.flows.io.files import WrongKind
from siftwatch.flows.options import ReadOptions
from siftwatch.flows.parse import zeek_header
from siftwatch.flows.parse.columns import plain_name
from siftwatch.flows.parse.json_lines import keys_of, load_object
from siftwatch.flows.parse.kinds import column_kinds
from siftwatch.flows.parse.layout import Layout
from siftwatch.flows.parse.lines import LONGEST_LINE, too_long
from siftwatch.flows.parse.text import TextRecords, split_objects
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
    layout = find_header(head.decode(errors="replace"), name, candidates(options.input_format))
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
    if layout.log in UNFINISHED_LOGS:
        raise WrongKind(name, f"it is Zeek's {layout.log} log, of flows that have not ended.")
    if not sensor_of(layout.names, "zeek"):
        raise WrongKind(name, f"it is Zeek's {layout.log or 'other'} log, not a conn log.")
    return zeek_header.START


def _json(head: bytes, name: str, options: ReadOptions) -> Layout:
    lines = head.splitlines()
    records = [record for line in lines[:1000] if (record := load_object(line))]
    syntax = "json-lines"
    if re.match(rb"\s*(\[|\{\s*\n)|.*\n\[", head):
        syntax, lines = "json-document", split_objects(head)
        records = [record for line in lines[:1000] if (record := load_object(line))]
    for record in records:
        keys = list(keys_of(record))
        if sensor := sensor_of(list(map(plain_name, keys)), options.input_format, json=True):
            return Layout(syntax, sensor.name, keys)
    if not records:
        raise WrongKind(name, "it holds no whole JSON record.")
    shown = ", ".join(list(records[0])[:8])
    raise WrongKind(name, f"its JSON records ({shown}) are not a known sensor's flows.")
