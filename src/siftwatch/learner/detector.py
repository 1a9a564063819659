"""What the answers have taught: a frozen encoding and a fitted model."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from siftwatch.errors import SiftwatchError
from siftwatch.features.baseline import Baseline
from siftwatch.features.context import with_context
from siftwatch.features.encoder import Encoder
from siftwatch.labels import ATTACK, UNFAMILIAR
from siftwatch.learner.grouping import group_rows
from siftwatch.learner.method import Matrix, Model

_BLOCK = 1 << 16  # rows encoded at a time, so memory does not grow with the frame
_FEWEST_NEAR_MISSES = 10  # in one group of near-identical flows


class Predictions(NamedTuple):
    scores: NDArray[np.float32]  # of every flow
    suspects: NDArray[np.int64]  # the rows that are attacks or unfamiliar, in order
    families: pl.Series  # of each suspect; `UNFAMILIAR` where it is no known attack
    strengths: NDArray[np.float32]  # of each suspect: an attack's score, or else its unfamiliarity


@dataclass(frozen=True)
class Detector:
    """Each method takes a polars or pandas frame, or a 2-D array, shaped like the pool.

    A sensor's flows are taken as one log, and get their context from each other.
    """

    method: str
    encoder: Encoder
    model: Model
    family_names: tuple[str, ...]  # of classes 1 and up
    baseline: Baseline

    def score(self, flows: Any) -> NDArray[np.float64]:
        """One float per row; higher is more suspicious."""
        return np.concatenate([self.model.score(X) for X in self._blocks(flows)], dtype=np.float64)

    def predict(self, flows: Any) -> NDArray[np.bool_]:
        """One bool per row; True is an attack."""
        return np.concatenate([self._is_attack(self.model.score(X)) for X in self._blocks(flows)])

    def families(self, flows: Any) -> pl.Series:
        """The attack family that each row is most like, whether or not it is an attack."""
        return self._name(np.concatenate([self.model.classify(X) for X in self._blocks(flows)]))

    def unfamiliar(self, flows: Any) -> NDArray[np.bool_]:
        """One bool per row; True is unlike anything in the pool."""
        return np.concatenate([self.model.unfamiliarity(X) > 1 for X in self._blocks(flows)])

    def suspects(self, flows: Any) -> NDArray[np.bool_]:
        """One bool per row; True must not be presumed benign. See `Learner`'s `suspected`.

        These are attacks, clusters of near misses, and flows outside the envelope by any amount:
        otherwise a daily scan would widen it a little each day. A lone near miss is not among
        them, or the ordinary traffic next to an attack would drain out of the background.
        """
        frame = self._frame(flows)
        blocks = [(self.model.score(X), self.model.unfamiliarity(X)) for X in self._blocks(frame)]
        scores, unfamiliarity = map(np.concatenate, zip(*blocks, strict=True))
        suspected = self._is_attack(scores) | (unfamiliarity > 0)
        near = np.flatnonzero(scores > self.model.near_miss)
        groups = group_rows(frame[near], self.encoder)
        suspected[near[np.bincount(groups)[groups] >= _FEWEST_NEAR_MISSES]] = True
        return suspected

    def judge(self, flows: Any) -> Predictions:
        """Scores, attacks, families and unfamiliar flows in one pass.

        An unfamiliar flow's strength is its distance from the envelope as a multiple of the reach.
        """
        blocks = []
        for X in self._blocks(flows):
            scores, unfamiliarity = self.model.score(X), self.model.unfamiliarity(X)
            attack, classes = self._is_attack(scores), np.full(len(X), -1)
            if attack.any():
                classes[attack] = self.model.classify(X.T.compress(attack, axis=1).T)
            strengths = np.where(attack, scores, unfamiliarity)
            blocks.append((scores, attack | (unfamiliarity > 1), classes, strengths))
        scores, flagged, classes, strengths = map(np.concatenate, zip(*blocks, strict=True))
        rows = np.flatnonzero(flagged)
        return Predictions(
            scores.astype(np.float32),
            rows,
            self._name(classes[rows]),
            strengths[rows].astype(np.float32),
        )

    def _is_attack(self, scores: NDArray) -> NDArray[np.bool_]:
        return scores > self.model.threshold

    def _name(self, classes: NDArray[np.int64]) -> pl.Series:
        # A model that cannot tell families apart still knows the family if there is only one.
        unnamed = self.family_names[0] if len(self.family_names) == 1 else ATTACK
        return pl.Series("family", [UNFAMILIAR, unnamed, *self.family_names]).gather(classes + 1)

    def _frame(self, flows: Any) -> pl.DataFrame:
        frame = as_frame(flows)
        return with_context(frame) if self.encoder.network else frame

    def _blocks(self, flows: Any) -> Iterator[Matrix]:
        frame = self._frame(flows)
        return map(self.encoder.transform, frame.iter_slices(_BLOCK) if frame.height else [frame])


def as_frame(data: Any) -> pl.DataFrame:
    """Whatever a caller hands over as flows, as a polars frame."""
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
