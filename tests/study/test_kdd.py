"""Downloads only ever go to a server that the test starts."""

import gzip
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from siftwatch import SiftwatchError
from siftwatch.study import kdd

CONTENT = gzip.compress(b"some,rows\n" * 100)


@pytest.fixture(autouse=True)
def mirror(tmp_path, monkeypatch):
    served = tmp_path / "served"
    served.mkdir()
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served))
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setenv("SIFTWATCH_KDD_URL", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(kdd.pooch, "os_cache", lambda name: tmp_path / "cache")
    yield served
    server.shutdown()
    server.server_close()


def test_a_file_is_downloaded_once(mirror):
    (mirror / kdd.CORRECTED).write_bytes(CONTENT)
    first = kdd.find_kdd(kdd.CORRECTED)
    (mirror / kdd.CORRECTED).unlink()
    assert kdd.find_kdd(kdd.CORRECTED) == first
    assert first.read_bytes() == CONTENT


@pytest.mark.parametrize("served", [None, b"", b"<html>Please log in</html>", CONTENT[:-9]])
def test_a_failed_download_caches_nothing_and_says_what_to_do(mirror, tmp_path, served):
    if served is not None:
        (mirror / kdd.TEN_PERCENT).write_bytes(served)
    with pytest.raises(SiftwatchError, match=r"Get http.*10_percent\.gz and put it in .*cache"):
        kdd.find_kdd(kdd.TEN_PERCENT)
    assert not list((tmp_path / "cache").iterdir())
    (tmp_path / "cache" / kdd.TEN_PERCENT).write_bytes(CONTENT)
    assert kdd.find_kdd(kdd.TEN_PERCENT).read_bytes() == CONTENT


@pytest.mark.parametrize("name", ["corrected.gz", "corrected", "kdd99/corrected.gz"])
def test_a_folder_is_used_as_it_is(mirror, tmp_path, name):
    (mirror / kdd.CORRECTED).write_bytes(CONTENT)
    (tmp_path / "kdd99").mkdir()
    with pytest.raises(SiftwatchError, match=r"does not hold corrected\.gz"):
        kdd.find_kdd(kdd.CORRECTED, tmp_path)
    (tmp_path / name).touch()
    assert kdd.find_kdd(kdd.CORRECTED, tmp_path) == tmp_path / name
