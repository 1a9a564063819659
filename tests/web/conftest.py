import shutil
import threading
from types import SimpleNamespace

import httpx
import pytest

from siftwatch import Workspace
from siftwatch.web.server import Server

PATIENCE = 240  # seconds; a first run compiles, and the machine may be busy


@pytest.fixture
def serve():
    """Starts the page on a workspace. Gives its `url`, its `origin` and an `api` client."""
    running = []

    def start(workspace, **options):
        server = Server(Workspace.open(workspace.path), port=0, **options)
        thread = threading.Thread(target=server.run, daemon=True)
        thread.start()
        origin, token = server.url.split("/?token=")
        headers = {"Authorization": f"Bearer {token}"}
        api = httpx.Client(base_url=origin, headers=headers, timeout=PATIENCE, trust_env=False)
        running.append((server, thread, api))
        return SimpleNamespace(url=server.url, origin=origin, token=token, api=api, server=server)

    yield start
    for server, thread, api in running:
        api.close()
        server.stop()
        thread.join()


@pytest.fixture
def holding(tmp_path):
    """Makes a workspace of a frame's rows."""

    def make(frame):
        frame.write_parquet(tmp_path / "rows.parquet")
        workspace = Workspace.create(tmp_path / "small")
        workspace.add(tmp_path / "rows.parquet")
        return workspace

    return make


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("there is no chromium on PATH")
    playwright.expect.set_options(timeout=PATIENCE * 1000)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    """A tab. The test fails if a script throws, or anything breaks the security policy."""
    context, faults = browser.new_context(), []
    context.set_default_timeout(PATIENCE * 1000)
    context.on("weberror", lambda fault: faults.append(fault.error))
    context.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
    yield context.new_page()
    context.close()
    assert not faults
