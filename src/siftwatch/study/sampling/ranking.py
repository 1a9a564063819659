"""What the grid's cells say about the strategies, with intervals.

The cells of one initial sample share its labels, and longer runs extend shorter ones. So each
sample's cells are averaged first, and intervals are taken over the samples.
"""

from itertools import combinations

import numpy as np
import polars as pl

from siftwatch.study.intervals import Estimate, estimate
from siftwatch.study.sampling.paper import RANKING


def by_sample(cells: pl.DataFrame, column: str = "accuracy", **chosen: object) -> np.ndarray:
    means = cells.filter(**chosen).group_by("sample").agg(pl.mean(column))
    return means.sort("sample")[column].to_numpy()


def grid_means(cells: pl.DataFrame, protocol: str, strategy: str) -> np.ndarray:
    """Each sample's mean accuracy over the grid, which leaves out iteration 0."""
    return by_sample(cells.filter(pl.col("iterations") > 0), protocol=protocol, strategy=strategy)


def lead(cells: pl.DataFrame, protocol: str, first: str, second: str) -> Estimate:
    """How much more accurate `first` is than `second`, paired by sample."""
    return estimate(grid_means(cells, protocol, first) - grid_means(cells, protocol, second))


def verdict(cells: pl.DataFrame, protocol: str) -> str:
    """Whether the paper's ranking holds in one protocol's cells."""
    signs = {pair: lead(cells, protocol, *pair).sign for pair in combinations(RANKING, 2)}
    upheld = [f"{first} beats {second}" for (first, second), sign in signs.items() if sign > 0]
    upset = [f"{second} beats {first}" for (first, second), sign in signs.items() if sign < 0]
    if len(upheld) == len(signs):
        return "the ranking holds. Every interval is on the paper's side of zero."
    if upset:
        return f"the ranking is contradicted: {' and '.join(upset)}."
    if upheld:
        return f"the ranking holds only in part: {' and '.join(upheld)}, and no more can be said."
    return "the ranking is not supported: no two of the three strategies can be told apart."
