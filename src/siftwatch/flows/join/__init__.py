"""Side logs joined to the flows that they describe."""
