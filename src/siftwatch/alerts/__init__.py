"""From a detector's verdicts to a few incidents: grouping, explaining, suppressing, formats."""
