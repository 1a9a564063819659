"""Pan (2022), "Network Security Monitoring by Combining Semi-Supervised Learning and Active
Learning", rerun on KDD Cup 1999."""

from siftwatch.study.semi_svdd.reproduction import reproduce

__all__ = ["reproduce"]
