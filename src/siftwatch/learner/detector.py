"""What the answers have taught: a frozen encoding and a fitted model."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from siftwatch.features.context import with_context
from siftwatch.features.encoder import Encoder
from siftwatch.features.norms import Norms
from siftwatch.labels import ATTACK, UNFAMILIAR
from siftwatch.learner.frames import as_frame
from siftwatch.learner.method import Matrix, Model

_BLOCK = 1 << 16  # rows encoded at a time, so memory does not grow with the frame


class Verdicts(NamedTuple):
    scores: NDArray[np.float32]  # of every flow
    suspects: NDArray[np.int64]  # the rows that are attacks or unfamiliar, in order
    families: pl.Series  # of each suspect; `UNFAMILIAR` where it is no known attack


@dataclass(frozen=True)
class Detector:
    """Each method takes a polars or pandas frame, or a 2-D array, shaped like the pool.

    A sensor's flows are taken as one log in file order, and get their context from each other.
    """

    method: str
    encoder: Encoder
    model: Model
    family_names: tuple[str, ...]  # of classes 1 and up
    norms: Norms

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
        return np.concatenate([self.model.unfamiliar(X) for X in self._blocks(flows)])

    def judge(self, flows: Any) -> Verdicts:
        """All of the above in one pass."""
        scores, classes = [], []
        for X in self._blocks(flows):
            scores.append(self.model.score(X))
            attack = self._is_attack(scores[-1])
            found = np.where(self.model.unfamiliar(X), -1, -2)
            if attack.any():
                found[attack] = self.model.classify(X.T.compress(attack, axis=1).T)
            classes.append(found)
        codes = np.concatenate(classes)
        suspects = np.flatnonzero(codes > -2)
        return Verdicts(
            np.concatenate(scores, dtype=np.float32), suspects, self._name(codes[suspects])
        )

    def _is_attack(self, scores: NDArray) -> NDArray[np.bool_]:
        return scores > self.model.threshold

    def _name(self, classes: NDArray[np.int64]) -> pl.Series:
        # A model that cannot tell families apart still knows the family if there is only one.
        unnamed = self.family_names[0] if len(self.family_names) == 1 else ATTACK
        return pl.Series("family", [UNFAMILIAR, unnamed, *self.family_names]).gather(classes + 1)

    def _blocks(self, flows: Any) -> Iterator[Matrix]:
        frame = as_frame(flows)
        if self.encoder.network:
            frame = with_context(frame)
        return map(self.encoder.transform, frame.iter_slices(_BLOCK) if frame.height else [frame])
