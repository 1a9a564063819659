"""All that is on disk, and all SQL: flows, sources, answers, alerts, models and migrations."""
