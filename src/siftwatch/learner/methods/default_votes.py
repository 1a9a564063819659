"""What the answers about a group of near-identical flows say of the rest of it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from siftwatch.learner.method import Answers, Mask, Pool, Rows

FEW_FLOWS = 100  # a smaller group is never huge, however small the pool
MANY_FLOWS = 1000  # a larger one always is
HUGE, MAJOR, DOMINANT = 0.005, 0.02, 0.2  # shares of the pool's flows


@dataclass(frozen=True)
class Votes:
    """Each array has one entry per group. A huge group is never decided by one answer."""

    attack: NDArray[np.int64]
    benign: NDArray[np.int64]
    flows: NDArray

    @classmethod
    def count(cls, pool: Pool, flows: NDArray, answers: Answers) -> "Votes":
        groups, attacks = pool.groups[answers.rows], answers.attacks
        return cls(
            np.bincount(groups[attacks], minlength=len(flows)),
            np.bincount(groups[~attacks], minlength=len(flows)),
            flows,
        )

    @property
    def suspect(self) -> Mask:
        """Not to be presumed benign. In a huge group that takes two answers, and half of all."""
        return np.where(self._huge, self.attack >= np.maximum(2, self.benign), self.attack > 0)

    @property
    def condemned(self) -> Mask:
        """Presumed to be attacks. In a huge group one benign answer may be a mistake."""
        return self.suspect & (self.benign <= self._huge)

    @property
    def unconfirmed(self) -> Mask:
        """Too large to rest on the answers that it has."""
        answers = self.attack + self.benign
        return (
            (self._huge & (self.attack > 0) & (answers < 3))
            | (self._holds(MAJOR) & (answers == 1))
            | (self._holds(DOMINANT) & (answers == 0))
        )

    def outvoted(self, groups: Rows, attacks: Mask) -> Mask:
        """Which answers stand alone against two or more in their group."""
        agree = np.where(attacks, self.attack[groups], self.benign[groups])
        return (agree == 1) & (self.attack[groups] + self.benign[groups] > 2)

    @property
    def _huge(self) -> Mask:
        return self._holds(HUGE) | (self.flows >= MANY_FLOWS)

    def _holds(self, share: float) -> Mask:
        return self.flows >= max(FEW_FLOWS, share * self.flows.sum())
