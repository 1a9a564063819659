"""The one exception that users are meant to see."""

from collections.abc import Iterator
from contextlib import contextmanager


class SiftwatchError(ValueError):
    """Bad input. The message names the file, the place and the cause, and stands on its own."""


@contextmanager
def naming(place: object) -> Iterator[None]:
    """Name the file in errors from code that is handed its contents and never knows its name."""
    try:
        yield
    except SiftwatchError as error:
        raise SiftwatchError(f"{place}: {error}") from None
