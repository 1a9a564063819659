"""The KDD Cup 1999 files (UCI KDD Archive), from a folder or downloaded once and cached."""

import gzip
import os
import zlib
from pathlib import Path

import polars as pl
import pooch

from siftwatch.errors import SiftwatchError
from siftwatch.flows import read_flows
from siftwatch.progress import task

TEN_PERCENT = "kddcup.data_10_percent.gz"
CORRECTED = "corrected.gz"
ARCHIVE = "https://kdd.ics.uci.edu/databases/kddcup99/"
MIRROR_VARIABLE = "SIFTWATCH_KDD_URL"
CREDIT = "KDD Cup 1999 data: UCI KDD Archive, from MIT Lincoln Laboratory's DARPA captures."


def read_kdd(name: str, folder: Path | None = None) -> pl.DataFrame:
    """`TEN_PERCENT` or `CORRECTED`, as `read_flows` gives it."""
    return read_flows(find_kdd(name, folder))


def find_kdd(name: str, folder: Path | None = None) -> Path:
    """The file in `folder`, gzipped or not. Without a folder, the cached download."""
    address = f"{os.environ.get(MIRROR_VARIABLE, ARCHIVE).rstrip('/')}/{name}"
    if folder is None:
        return _download(name, address)
    for place in (folder, folder / "kdd99"):
        for path in (place / name, place / name.removesuffix(".gz")):
            if path.is_file():
                return path
    raise SiftwatchError(f"{folder} does not hold {name}. Get it from {address} and put it there.")


def _download(name: str, address: str) -> Path:
    cache = pooch.os_cache("siftwatch")

    def fetch(url: str, partial: str, _: object) -> None:
        with task(f"Downloading {name}"):
            pooch.HTTPDownloader(timeout=30)(url, partial, None)
        # Mirrors differ in their gzip wrapper, so no hash is pinned. gzip's own checksum keeps
        # a cut transfer or a login page out of the cache.
        if not gzip.decompress(Path(partial).read_bytes()):
            raise EOFError

    pooch.get_logger().setLevel("WARNING")
    try:
        return Path(pooch.retrieve(address, None, fname=name, path=cache, downloader=fetch))
    except (OSError, EOFError, zlib.error) as error:
        raise SiftwatchError(
            f"Could not download {name} ({type(error).__name__}). Get {address} and put it in "
            f"{cache}, or in a folder that you name with --data."
        ) from error
