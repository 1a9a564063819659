"""Writing a file so that it appears whole or not at all."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from siftwatch.errors import SiftwatchError


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A private file that takes `path`'s place, on disk, if the block ends without an error.

    `-` is stdout.
    """
    if str(path) == "-":
        yield sys.stdout.buffer
        return
    if path.exists() and not path.is_file():  # a pipe or a device has no place to take
        with path.open("wb") as stream:
            yield stream
        return
    target = path.resolve()
    try:
        handle, draft = tempfile.mkstemp(dir=target.parent, prefix=f".{target.name}.")
    except OSError as error:
        raise SiftwatchError(f"{path}: cannot write here: {error.strerror}.") from None
    try:
        with os.fdopen(handle, "wb") as file:
            yield file
            file.flush()
            os.fsync(handle)
        if target.exists():
            Path(draft).chmod(target.stat().st_mode)
        Path(draft).replace(target)
    except OSError as error:
        if error.filename not in (None, draft):
            raise
        raise SiftwatchError(f"{path}: cannot write: {error.strerror or error}.") from None
    finally:
        Path(draft).unlink(missing_ok=True)


def sync_folder(folder: Path) -> None:
    """Make the names of new files in a folder survive a power cut."""
    if os.name == "posix":
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)
