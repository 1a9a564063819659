"""The arguments of `fit` that have a number for each row."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_array

from siftwatch.errors import SiftwatchError


def read_column(values: Any, name: str, count: int) -> NDArray[np.float64]:
    column = check_array(values, ensure_2d=False, dtype=np.float64, input_name=name)
    if column.shape != (count,):
        raise SiftwatchError(f"{name} has shape {column.shape}, but X has {count} rows.")
    return column


def read_weights(sample_weight: Any, count: int) -> NDArray[np.float64]:
    if sample_weight is None:
        return np.ones(count)
    weights = read_column(sample_weight, "sample_weight", count)
    if weights.min() < 0 or not weights.any():
        raise SiftwatchError("Sample weights must not be negative, nor all zero.")
    return weights
