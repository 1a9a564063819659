"""Bytes: finding files, decompressing them, and following a log through its rotations."""
