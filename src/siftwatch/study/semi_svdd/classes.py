"""The paper's Table 1, and the KDD rows that stand in for its classes."""

from typing import NamedTuple

import numpy as np
import polars as pl

from siftwatch.errors import SiftwatchError
from siftwatch.labels import BENIGN
from siftwatch.study.protocol import Labelled


class PaperClass(NamedTuple):
    name: str
    meaning: str
    families: tuple[str, ...]  # none: every family that no other class lists
    train: int
    test: int


_FLOODS = ("back", "land", "neptune", "pod", "smurf", "teardrop")
_PROBES = ("ipsweep", "nmap", "portsweep", "satan")
_NEW = ("apache2", "mailbomb", "processtable", "udpstorm", "mscan", "saint")
TABLE_1 = (
    PaperClass("normal", "normal", (BENIGN,), 21_000, 7_835),
    PaperClass("buffer_overflow", "denial of service", _FLOODS, 1_365, 2_426),
    PaperClass("xss", "probes", _PROBES, 509, 1_438),
    PaperClass("code_injection", "R2L and U2R", (), 0, 2_115),
    PaperClass("other", "new floods and probes", _NEW, 0, 4_109),
)


def class_of(families: pl.Series) -> pl.Series:
    """The name in Table 1 of each family."""
    listed = {family: kind.name for kind in TABLE_1 for family in kind.families}
    return families.replace_strict(listed, default="code_injection").alias("class")


def draw(data: Labelled, counts: list[int], random: np.random.Generator, file: str) -> Labelled:
    """So many rows of each class, without replacement. Duplicates stay."""
    classes, drawn = class_of(data.labels), []
    for kind, count in zip(TABLE_1, counts, strict=True):
        rows = (classes == kind.name).arg_true().to_numpy()
        if len(rows) < count:
            raise SiftwatchError(
                f"{file}: the experiment needs {count:,} rows of {kind.meaning}, and the file "
                f"has {len(rows):,}. Is it the whole file?"
            )
        drawn.append(random.choice(rows, count, replace=False))
    return data.take(random.permutation(np.concatenate(drawn)))
