"""What the three estimators share: reading input, fitting, warm starts and scoring."""

import warnings
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, OutlierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from siftwatch.errors import SiftwatchError
from siftwatch.models.arguments import read_weights
from siftwatch.models.svdd.copies import Copies, Prints, fingerprints, locate, totals
from siftwatch.models.svdd.dual import ATTACK, NORMAL, UNLABELLED
from siftwatch.models.svdd.gaussian import Floats, Indices, Points
from siftwatch.models.svdd.neighbours import find_neighbours
from siftwatch.models.svdd.solver import Expansion, Solution, solve
from siftwatch.models.svdd.training import Costs, Weights, place, to_sphere

MAX_DENSE_VALUES = 500_000_000  # of a sparse matrix, which is made dense


class _Memory(NamedTuple):
    """What a warm start on the same rows can skip."""

    prints: Prints
    settings: tuple[float, int]
    points: Points
    density: Floats
    centre: Expansion


class Description(OutlierMixin, BaseEstimator):
    """Subclasses choose the costs, the density weights and the use of `y`."""

    nu: float
    gamma: float | str
    tol: float
    max_iter: int
    warm_start: bool

    def fit(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the sphere to X, of shape (n_samples, n_features). A weight of 2 is two copies."""
        check_scalar(self.nu, "nu", Real)
        check_scalar(self.tol, "tol", Real, min_val=0, include_boundaries="neither")
        check_scalar(self.max_iter, "max_iter", Integral, min_val=-1)
        costs, k = self._costs(), self._neighbours()
        X = self._read(X, reset=True)
        weight, marks = read_weights(sample_weight, len(X)), self._marks(y, len(X))
        gamma = self._width(X)

        rows = np.flatnonzero(weight)
        copies = Copies.among(fingerprints(X)[rows])
        weights = Weights(
            *(
                totals(copies.of_row, (weight * (marks == mark))[rows])
                for mark in (ATTACK, UNLABELLED, NORMAL)
            )
        )
        rows = rows[copies.first]

        start: Expansion | None
        last: _Memory | None = getattr(self, "_memory", None) if self.warm_start else None
        if last and last.settings == (gamma, k) and np.array_equal(last.prints, copies.prints):
            points, density, start = last.points, last.density, last.centre
        else:
            points = place(X, rows, gamma)[1]
            density = find_neighbours(points, k).density if k else np.ones(len(rows))
            start = self._carry_over(points, copies.prints)

        total = float((density * sum(weights)).sum())
        costs = costs.for_pool(total)
        dual = costs.pose(weights, density)
        self._scale = self.nu * total
        solution = solve(
            points,
            dual,
            start,
            self.tol / self._scale,
            None if self.max_iter < 0 else self.max_iter,
        )
        self._memory = None
        if self.warm_start:
            self._memory = _Memory(copies.prints, (gamma, k), points, density, solution.centre)
        self._sphere, self.support_ = to_sphere(solution, X, rows, gamma)
        self.shape_fit_ = X.shape
        if k:
            self.density_weights_ = np.zeros(len(X))
            self.density_weights_[weight > 0] = density[copies.of_row]
        self._publish(solution, costs, dual.kappa, copies.prints[weights.attack > 0])
        if not solution.converged:
            warnings.warn(
                f"{type(self).__name__} did not converge in {self.n_iter_} steps; the duality gap "
                f"is {self.duality_gap_:.3g}. Raise max_iter, or scale the features.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def fit_predict(self, X: ArrayLike, y: Any = None, **fit_params: Any) -> Indices:
        """Fit, then give the verdict on each row of X."""
        return self.fit(X, y, **fit_params).predict(X)

    def predict(self, X: ArrayLike) -> Indices:
        """+1 for a row inside the sphere or on it, −1 for an outlier."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def decision_function(self, X: ArrayLike) -> Floats:
        """`score_samples(X) - offset_`: negative for outliers."""
        return self.score_samples(X) - self.offset_

    def score_samples(self, X: ArrayLike) -> Floats:
        """Σ `dual_coef_` · K(x, support vector), as in `OneClassSVM`. Lower is more unusual."""
        check_is_fitted(self)
        return self._sphere.pull(self._read(X, reset=False)) * self._scale

    def squared_distance(self, X: ArrayLike) -> Floats:
        """‖φ(x) − c‖², to set beside `squared_radius_`."""
        check_is_fitted(self)
        return self._sphere.score(self._read(X, reset=False)) + self.squared_radius_

    def _costs(self) -> Costs:
        return Costs(self.nu)

    def _neighbours(self) -> int:
        return 0

    def _marks(self, y: Any, count: int) -> Floats:
        return np.full(count, UNLABELLED)

    def _publish(self, solution: Solution, costs: Costs, kappa: float, attacks: Prints) -> None:
        self.gamma_ = self._sphere.gamma
        self.support_vectors_ = self._sphere.support
        self.n_support_ = np.array([len(self.support_)])
        self.dual_coef_ = self._sphere.coefficients[None] * self._scale
        self.offset_ = np.array([solution.level - solution.band / 2]) * self._scale
        self.intercept_ = -self.offset_
        self.squared_radius_ = solution.squared_radius
        self.radius_ = max(solution.squared_radius, 0) ** 0.5
        self.boundary_tolerance_ = solution.band
        self.objective_, self.duality_gap_ = solution.objective, solution.gap
        self.n_iter_, self.fit_status_ = solution.steps, int(not solution.converged)

    def _read(self, X: Any, reset: bool) -> NDArray[np.floating]:
        X = validate_data(self, X, reset=reset, accept_sparse="csr", dtype=[np.float64, np.float32])
        if not sparse.issparse(X):
            return X
        if X.shape[0] * X.shape[1] > MAX_DENSE_VALUES:
            raise SiftwatchError(
                f"A sparse matrix is made dense here, and one of shape {X.shape} would pass the "
                f"limit of {MAX_DENSE_VALUES:,} values. Pass fewer rows or columns."
            )
        return X.toarray()

    def _width(self, X: NDArray[np.floating]) -> float:
        if isinstance(self.gamma, Real):
            return float(self.gamma)
        if self.gamma == "auto":
            return 1 / X.shape[1]
        if self.gamma == "scale":
            return 1 / (X.shape[1] * float(X.var(dtype=np.float64)) or 1)
        raise SiftwatchError(f"gamma must be 'scale', 'auto' or a number, not {self.gamma!r}.")

    def _carry_over(self, points: Points, prints: Prints) -> Expansion | None:
        """The last fit's coefficients, if most of their rows are here again."""
        if not (self.warm_start and hasattr(self, "_sphere")):
            return None
        places = locate(fingerprints(self._sphere.support), prints)
        kept, beta = places >= 0, np.zeros(points.size)
        if kept.mean() < 0.5:
            return None
        beta[places[kept]] = self._sphere.coefficients[kept]
        return Expansion(beta, points.pull(points.centres(places[kept]), beta[places[kept]]))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
