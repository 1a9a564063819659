"""A format's columns to flows of the one schema, or to a table's rows."""
