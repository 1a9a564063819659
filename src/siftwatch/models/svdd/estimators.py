"""The scikit-learn estimators."""

import warnings
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, OutlierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_array, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from siftwatch.errors import SiftwatchError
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


class _Description(OutlierMixin, BaseEstimator):
    """What the three estimators share: all but their costs and their use of `y`."""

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
        weight, marks = _read_weights(sample_weight, len(X)), self._marks(y, len(X))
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


class SVDD(_Description):
    """Support vector data description (Tax and Duin, 2004), a drop-in for `OneClassSVM`.

    Parameters
    ----------
    nu : float in (0, 1], default=0.1
        The most weight, as a share, that may lie outside the sphere.
    gamma : float, "scale" or "auto", default="scale"
        1/σ² of the Gaussian kernel. The words mean what they do in `OneClassSVM`.
    tol : float, default=1e-3
        As in `OneClassSVM`, but the solver always reaches about six digits.
    max_iter : int, default=-1
        The most solver steps; −1 allows five million, and 100 more for each row.
    warm_start : bool, default=False
        Start from the last fit. The estimator then keeps a copy of the distinct rows.
    kernel : "rbf"
    degree, coef0, shrinking, cache_size, verbose
        Accepted, so that `OneClassSVM`'s parameters can be passed. They have no effect.

    Attributes
    ----------
    radius_, squared_radius_ : float
    support_ : ndarray of shape (n_SV,)
        Row numbers. Of identical rows the first stands for all.
    support_vectors_ : ndarray of shape (n_SV, n_features)
    dual_coef_ : ndarray of shape (1, n_SV)
        On `OneClassSVM`'s scale; divide by their sum for the centre's coefficients.
    objective_, duality_gap_ : float
        The primal objective, and the most by which it can exceed the optimum.
    boundary_tolerance_ : float
        A row whose squared distance exceeds `squared_radius_` by no more than this is inside.
    gamma_, offset_, intercept_, n_support_, n_iter_, fit_status_, shape_fit_

    Examples
    --------
    >>> SVDD(nu=0.5, gamma=0.1).fit([[0], [1], [2], [3], [4]]).predict([[2], [9]])
    array([ 1, -1])
    """

    def __init__(
        self,
        nu: float = 0.1,
        gamma: float | str = "scale",
        *,
        tol: float = 1e-3,
        max_iter: int = -1,
        warm_start: bool = False,
        kernel: str = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool = False,
    ) -> None:
        self.nu, self.gamma = nu, gamma
        self.tol, self.max_iter, self.warm_start = tol, max_iter, warm_start
        self.kernel, self.degree, self.coef0 = kernel, degree, coef0
        self.shrinking, self.cache_size, self.verbose = shrinking, cache_size, verbose

    def _width(self, X: NDArray[np.floating]) -> float:
        if self.kernel != "rbf":
            raise SiftwatchError(f"SVDD has the Gaussian kernel 'rbf' only, not {self.kernel!r}.")
        return super()._width(X)


class DensityWeightedSVDD(_Description):
    """SVDD in which rows in sparse places cost less to leave out (Cha, Kim and Baek, 2014).

    Takes `SVDD`'s first five parameters and has its attributes, with these in addition.

    Parameters
    ----------
    n_neighbors : int, default=10
        A row's weight η falls with its distance to this many distinct rows.

    Attributes
    ----------
    density_weights_ : ndarray of shape (n_samples,)
        η, from 0.01 to 1; 0 for a row with no sample weight.
    """

    def __init__(
        self,
        nu: float = 0.1,
        gamma: float | str = "scale",
        *,
        n_neighbors: int = 10,
        tol: float = 1e-3,
        max_iter: int = -1,
        warm_start: bool = False,
    ) -> None:
        self.nu, self.gamma, self.n_neighbors = nu, gamma, n_neighbors
        self.tol, self.max_iter, self.warm_start = tol, max_iter, warm_start

    def _neighbours(self) -> int:
        return check_scalar(self.n_neighbors, "n_neighbors", Integral, min_val=1)


class SemiSupervisedSVDD(_Description):
    """Weighted SVDD that also learns from labels (Pan, 2022; Görnitz et al., 2013).

    In `fit(X, y)`, y is +1 for a normal row, −1 for an attack and 0 for an unlabelled row: the
    signs of `predict`. Takes `DensityWeightedSVDD`'s parameters and has its attributes, with
    these in addition. `n_neighbors=None` gives every row the same weight.

    Parameters
    ----------
    C1 : float, default=None
        The cost of an unlabelled row outside the sphere. None is 1/(nu · Σ η · weight).
    C2, C3 : float, default=None
        The costs of a normal row and of an attack on the wrong side of the margin. None is 100
        and 200 times C1, but no less than they would be for 20,000 rows.
    kappa : float, default=None
        The reward for the margin. None is 1, or half of the most that the labels allow.

    Attributes
    ----------
    margin_ : float
        The paper's γ: how far, in squared distance, labelled rows are kept from the boundary.
    C1_, C2_, C3_, kappa_ : float
        The values used.
    """

    def __init__(
        self,
        nu: float = 0.1,
        gamma: float | str = "scale",
        *,
        C1: float | None = None,
        C2: float | None = None,
        C3: float | None = None,
        kappa: float | None = None,
        n_neighbors: int | None = 10,
        tol: float = 1e-3,
        max_iter: int = -1,
        warm_start: bool = False,
    ) -> None:
        self.nu, self.gamma, self.n_neighbors = nu, gamma, n_neighbors
        self.C1, self.C2, self.C3, self.kappa = C1, C2, C3, kappa
        self.tol, self.max_iter, self.warm_start = tol, max_iter, warm_start

    def score_samples(self, X: ArrayLike) -> Floats:
        """As in `SVDD`, but the boundary's tolerance counts against a row labelled as an attack.

        With no margin such rows lie exactly on the boundary, which would otherwise be inside.
        """
        check_is_fitted(self)
        X = self._read(X, reset=False)
        known = locate(fingerprints(X), self._attack_prints) >= 0
        return (self._sphere.pull(X) - known * self.boundary_tolerance_) * self._scale

    def _costs(self) -> Costs:
        return Costs(self.nu, self.C1, self.C2, self.C3, self.kappa)

    def _neighbours(self) -> int:
        if self.n_neighbors is None:
            return 0
        return check_scalar(self.n_neighbors, "n_neighbors", Integral, min_val=1)

    def _marks(self, y: Any, count: int) -> Floats:
        if y is None:
            return super()._marks(y, count)
        y = _read_column(y, "y", count)
        if (np.sign(y) != y).any():
            warnings.warn(
                "y should be +1 (normal), −1 (attack) or 0 (unlabelled). Only its sign is used.",
                stacklevel=3,
            )
        return np.sign(y)

    def _publish(self, solution: Solution, costs: Costs, kappa: float, attacks: Prints) -> None:
        super()._publish(solution, costs, kappa, attacks)
        self._attack_prints = attacks
        self.margin_, self.kappa_ = solution.margin, kappa
        self.C1_, self.C2_, self.C3_ = costs.C1, costs.C2, costs.C3


def _read_column(values: Any, name: str, count: int) -> Floats:
    column = check_array(values, ensure_2d=False, dtype=np.float64, input_name=name)
    if column.shape != (count,):
        raise SiftwatchError(f"{name} has shape {column.shape}, but X has {count} rows.")
    return column


def _read_weights(sample_weight: Any, count: int) -> Floats:
    if sample_weight is None:
        return np.ones(count)
    weight = _read_column(sample_weight, "sample_weight", count)
    if weight.min() < 0 or not weight.any():
        raise SiftwatchError("Sample weights must not be negative, nor all zero.")
    return weight
