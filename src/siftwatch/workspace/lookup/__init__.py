"""Looking things up for the analyst: flows, evidence and earlier answers."""
