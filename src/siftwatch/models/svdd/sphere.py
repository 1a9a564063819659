"""A fitted sphere, as plain arrays and numbers."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from siftwatch.errors import SiftwatchError
from siftwatch.models.svdd.gaussian import Centres, Floats, Space


@dataclass(frozen=True)
class Sphere:
    """The centre is Σ coefficient · φ(support vector); the coefficients add up to 1."""

    support: Floats
    coefficients: Floats
    gamma: float
    level: float  # the pull on the boundary

    def __post_init__(self) -> None:
        # The kernels check no bounds, and a sphere may come from a damaged file.
        shape = self.support.shape
        if len(shape) != 2 or not shape[0] or self.coefficients.shape != shape[:1]:
            raise ValueError("a sphere needs one coefficient for each support vector")
        if self.coefficients.dtype != np.float64 or self.support.dtype != np.float64:
            raise ValueError("a sphere's arrays hold doubles")
        if not (0 < self.gamma < np.inf and np.isfinite(self.level + self.coefficients.sum())):
            raise ValueError("a sphere's numbers are finite, and its gamma is positive")

    def pull(self, X: NDArray[np.floating]) -> Floats:
        """g(x) = Σ coefficient · K(x, support vector). It is high inside the sphere."""
        if X.shape[1:] != self.support.shape[1:]:
            raise SiftwatchError(
                f"The sphere has {self.support.shape[1]} features; the rows have shape {X.shape}."
            )
        space, centres = self._placed
        return space.pull(X, centres, self.coefficients)

    def score(self, X: NDArray[np.floating]) -> Floats:
        """Squared distance from the centre, less the squared radius."""
        return 2 * (self.level - self.pull(X))

    @cached_property
    def _placed(self) -> tuple[Space, Centres]:
        space = Space.around(self.support, self.gamma)
        return space, space.place(self.support).centres()
