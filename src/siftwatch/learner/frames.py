"""Whatever a caller hands over as flows, as a polars frame."""

from typing import Any

import numpy as np
import polars as pl

from siftwatch.errors import SiftwatchError


def as_frame(data: Any) -> pl.DataFrame:
    if isinstance(data, pl.DataFrame):
        return data
    if hasattr(data, "iloc") and data.ndim == 2:
        return pl.DataFrame([_from_pandas(str(name), column) for name, column in data.items()])
    try:
        array = np.asarray(data, np.float64)
    except (TypeError, ValueError):
        array = np.empty(0)
    if array.ndim != 2:
        raise SiftwatchError("Flows must be a polars or pandas frame, or a 2-D array of numbers.")
    return pl.from_numpy(array, orient="row")


def _from_pandas(name: str, column: Any) -> pl.Series:
    # polars' own conversion would make pyarrow a requirement.
    if column.dtype.kind == "M":
        times = pl.Series(name, column.to_numpy("datetime64[us]"))
        return times.dt.replace_time_zone("UTC")
    if column.dtype.kind in "iubf" and not column.hasnans:
        return pl.Series(name, column.to_numpy())
    if column.dtype.kind in "iubf":
        return pl.Series(name, column.to_numpy(float, na_value=np.nan), nan_to_null=True)
    text = column.astype("string").to_numpy(object, na_value=None)
    return pl.Series(name, text.tolist(), pl.String)
