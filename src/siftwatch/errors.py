"""The one exception that users are meant to see."""


class SiftwatchError(ValueError):
    """Bad input. The message names the file, the place and the cause, and stands on its own."""
