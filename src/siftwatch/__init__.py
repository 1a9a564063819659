"""A network intrusion detector that learns from a few of an analyst's answers."""

from typing import TYPE_CHECKING

from siftwatch.errors import SiftwatchError
from siftwatch.lazy import exports

if TYPE_CHECKING:
    from siftwatch.flows import read_flows
    from siftwatch.learner import Detector, Learner
    from siftwatch.workspace import Workspace

__all__ = ["Detector", "Learner", "SiftwatchError", "Workspace", "read_flows"]
__getattr__ = exports(
    __name__, flows=["read_flows"], learner=["Detector", "Learner"], workspace=["Workspace"]
)
