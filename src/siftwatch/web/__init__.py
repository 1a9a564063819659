"""The review page and its JSON API: a thin front end on a workspace."""
