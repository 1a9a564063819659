"""Estimators and their numba kernels. Arrays only."""

from typing import TYPE_CHECKING

from siftwatch.lazy import exports

if TYPE_CHECKING:
    from siftwatch.models.network import SigmoidNetwork
    from siftwatch.models.svdd import SVDD, DensityWeightedSVDD, SemiSupervisedSVDD

__all__ = ["SVDD", "DensityWeightedSVDD", "SemiSupervisedSVDD", "SigmoidNetwork"]
__getattr__ = exports(
    __name__, network=["SigmoidNetwork"], svdd=["SVDD", "DensityWeightedSVDD", "SemiSupervisedSVDD"]
)
