"""Synthetic Zeek logs of small offices, for the demo and for timing. Never for judging quality."""

from siftwatch.study.synthetic.log import write_office_log

__all__ = ["write_office_log"]
