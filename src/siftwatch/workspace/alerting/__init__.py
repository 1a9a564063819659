"""Stored alerts, the rules that hide them, and what a watch or a sensor gives and takes."""
