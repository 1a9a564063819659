import polars as pl
import pytest

from siftwatch.flows import Reader, ReadOptions


@pytest.fixture(scope="session")
def save(tmp_path_factory):
    """Writes text or bytes to a new file, and gives its path."""

    def save(content, name="input"):
        path = tmp_path_factory.mktemp("flows") / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture(scope="session")
def read(save):
    """Reads paths, or the content of a file, and gives the flows and the summary."""

    def read(source, **options):
        paths = save(source) if isinstance(source, str | bytes) else source
        reader = Reader(paths, ReadOptions(**options))
        return pl.concat(reader, how="diagonal"), reader.summary

    return read


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes a small file span many blocks, as a large one does."""
    monkeypatch.setattr("siftwatch.flows.io.streams._HEAD_BYTES", 4000)
    monkeypatch.setattr("siftwatch.flows.parse.lines.BLOCK_BYTES", 3001)
