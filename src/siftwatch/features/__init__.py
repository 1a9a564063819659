"""Flows to a matrix, with host context. The same code runs offline and live."""
