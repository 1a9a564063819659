"""Flows to one Parquet or CSV file that reads back as the same flows."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO

import polars as pl

from siftwatch.errors import SiftwatchError
from siftwatch.files import replacing
from siftwatch.flows.parse.spreadsheet import spreadsheet_safe
from siftwatch.flows.schema import ISO_TIME


def write_flows(batches: Iterable[pl.DataFrame], out: Path) -> None:
    """Write CSV, or Parquet if the name says so; `-` is stdout. Bad input writes nothing."""
    with replacing(out) as file:
        try:
            _write(batches, file, parquet=out.suffix.lower() == ".parquet")
        except pl.exceptions.ComputeError as error:  # How polars reports a full disk.
            cause = str(error).rpartition(": ")[2]
            raise SiftwatchError(f"{out}: cannot write: {cause}.") from None


def _write(batches: Iterable[pl.DataFrame], file: IO[bytes], parquet: bool) -> None:
    # The last file read may bring a new column, so the batches wait on disk for the full list.
    with tempfile.TemporaryDirectory() as folder:
        pieces: list[Path] = []
        schema = pl.Schema()
        for batch in batches:
            pieces.append(Path(folder) / f"{len(pieces)}.parquet")
            batch.write_parquet(pieces[-1], compression="lz4", statistics=False)
            schema.update(batch.schema)
        scans = [
            pl.scan_parquet(piece, schema=schema, missing_columns="insert", glob=False)
            for piece in pieces
        ]
        if parquet:
            pl.concat(scans).sink_parquet(file)
            return
        for scan in scans:
            text = spreadsheet_safe(scan.collect()).write_csv(
                include_header=scan is scans[0], datetime_format=ISO_TIME
            )
            file.write(text.encode())
