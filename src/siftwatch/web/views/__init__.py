"""One module for each view: its page, and the API calls behind it."""
