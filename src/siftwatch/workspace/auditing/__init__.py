"""Measuring a detector from answers about a random sample."""
