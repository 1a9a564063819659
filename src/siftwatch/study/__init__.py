"""Simulations on labelled data, the papers' experiments, and their reports."""
