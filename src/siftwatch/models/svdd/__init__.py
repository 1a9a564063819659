"""Support vector data description: the smallest sphere around the data, in kernel space.

Only `estimators` and `description` import scikit-learn, so a stored `Sphere` scores without it.
"""

from typing import TYPE_CHECKING

from siftwatch.lazy import exports

if TYPE_CHECKING:
    from siftwatch.models.svdd.estimators import SVDD, DensityWeightedSVDD, SemiSupervisedSVDD

__all__ = ["SVDD", "DensityWeightedSVDD", "SemiSupervisedSVDD"]
__getattr__ = exports(__name__, estimators=__all__)
