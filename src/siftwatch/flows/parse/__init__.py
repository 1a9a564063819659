"""Text to columns, whichever sensor wrote it."""
