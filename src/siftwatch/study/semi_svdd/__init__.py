"""Pan (2022), "Network Security Monitoring by Combining Semi-Supervised Learning and Active
Learning", rerun on KDD Cup 1999."""

from typing import TYPE_CHECKING

from siftwatch.lazy import exports

if TYPE_CHECKING:
    from siftwatch.study.semi_svdd.reproduction import reproduce

__all__ = ["reproduce"]
__getattr__ = exports(__name__, reproduction=["reproduce"])
