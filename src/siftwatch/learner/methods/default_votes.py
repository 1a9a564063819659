"""What the answers about a group of near-identical flows say of the rest of it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from siftwatch.learner.method import Answers, Pool, Rows

HUGE_SHARE = 0.02  # of the pool's flows
HUGE_FLOWS = 100

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Votes:
    """Each array has one entry per group. A huge group is never decided by one answer."""

    attack: NDArray[np.int64]
    benign: NDArray[np.int64]
    huge: Mask

    @classmethod
    def count(cls, pool: Pool, flows: NDArray[np.float64], answers: Answers) -> "Votes":
        """`flows` is the size of each group."""
        groups, attacks = pool.groups[answers.rows], answers.attacks
        return cls(
            np.bincount(groups[attacks], minlength=len(flows)),
            np.bincount(groups[~attacks], minlength=len(flows)),
            flows >= max(HUGE_FLOWS, HUGE_SHARE * flows.sum()),
        )

    @property
    def _suspect(self) -> Mask:
        """Most answers say attack, and in a huge group at least two do."""
        return (self.attack > self.benign) & (self.attack > self.huge)

    @property
    def condemned(self) -> Mask:
        """Suspect, and not a mixed group: one answer to the contrary may be a slip."""
        return self._suspect & (self.benign < 2)

    @property
    def mixed(self) -> Mask:
        """Suspect, but benign in part: nothing can be presumed of its other flows."""
        return self._suspect & (self.benign >= 2)

    @property
    def unconfirmed(self) -> Mask:
        """Huge, and resting on too few answers: two make it benign, or else it takes three."""
        answers = self.attack + self.benign
        return self.huge & (answers > 0) & (answers < 2 + (self.attack > 0))

    def outvoted(self, groups: Rows, attacks: Mask) -> Mask:
        """Which answers stand alone against two or more in their group."""
        agree = np.where(attacks, self.attack[groups], self.benign[groups])
        return (agree == 1) & (self.attack[groups] + self.benign[groups] > 2)
