"""The one exception that users are meant to see."""

from collections.abc import Iterator
from contextlib import contextmanager


class SiftwatchError(ValueError):
    """Bad input. The message names the file, the place and the cause, and stands on its own."""


@contextmanager
def naming(place: object) -> Iterator[None]:
    """Name a file, or a list of them, in errors from code that sees only their contents."""
    try:
        yield
    except SiftwatchError as error:
        names = place if isinstance(place, list | tuple) else [place]
        more = f" and {len(names) - 3} more" if len(names) > 3 else ""
        raise SiftwatchError(f"{', '.join(map(str, names[:3]))}{more}: {error}") from None
