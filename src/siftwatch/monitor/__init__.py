"""Batch, live and distributed detection."""
