"""Listening for the review page, on this machine alone unless told otherwise."""

import ipaddress
import os
import re
import secrets
import socket
import sys
import threading
import webbrowser
from collections.abc import Iterable
from contextlib import suppress

import uvicorn

from siftwatch.errors import SiftwatchError
from siftwatch.web.app import create_app
from siftwatch.web.guard import Access
from siftwatch.web.site import Site
from siftwatch.wording import bracketed
from siftwatch.workspace import Workspace

USUAL_PORT = 8723  # a browser remembers the analyst's name and theme by port


class Server:
    """Takes its port at once, so `url` works from then on. `run` serves until interrupted."""

    def __init__(
        self,
        workspace: Workspace,
        host: str = "127.0.0.1",
        port: int | None = None,
        names: Iterable[str] = (),
        second_look: bool = False,
    ) -> None:
        if not host:
            raise SiftwatchError("Name the address to listen on: 0.0.0.0 is all of them.")
        token, ticket = _token(), secrets.token_urlsafe(24)
        self._socket = _listen(host, port)
        address, port = self._socket.getsockname()[:2]
        bound = ipaddress.ip_address(address)
        self.private = bound.is_loopback
        name = socket.gethostname() if bound.is_unspecified else host
        origin = f"http://{bracketed(name)}:{port}"
        mode = "&mode=second-looks" if second_look else ""
        self.url = f"{origin}/?token={token}{mode}"
        # A browser's command line is there for every user of the machine to read.
        self._launch_url = f"{origin}/?ticket={ticket}{mode}"
        self._site = Site(workspace, token)
        self._uvicorn = uvicorn.Server(
            uvicorn.Config(
                create_app(self._site, Access(token, [name, *names], ticket)),
                http="h11",
                ws="none",
                lifespan="off",
                log_level="error",
                access_log=False,
                server_header=False,
                proxy_headers=False,
                timeout_keep_alive=120,
                timeout_graceful_shutdown=10,
            )
        )

    def open_browser(self) -> None:
        # With no display, Python would start a text browser, which cannot show the page.
        if sys.platform != "linux" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"}:
            threading.Thread(target=webbrowser.open, args=[self._launch_url], daemon=True).start()

    def run(self) -> None:
        try:
            with suppress(KeyboardInterrupt):
                self._uvicorn.run([self._socket])
        finally:
            self._site.close()

    def stop(self) -> None:
        """Make `run` return, from another thread."""
        self._uvicorn.should_exit = True


def _token() -> str:
    token = os.environ.get("SIFTWATCH_TOKEN") or secrets.token_urlsafe(24)
    if not re.fullmatch(r"[A-Za-z0-9_-]{16,128}", token):
        raise SiftwatchError("SIFTWATCH_TOKEN must be 16 to 128 letters, digits, - or _.")
    return token


def _listen(host: str, port: int | None) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        if port is None:
            with suppress(OSError):
                return _listen_at(host, USUAL_PORT, family)
        return _listen_at(host, port or 0, family)
    except (OSError, TypeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise SiftwatchError(
            f"Cannot listen on {host}{f', port {port}' if port else ''}: {cause}."
        ) from None


def _listen_at(host: str, port: int, family: socket.AddressFamily) -> socket.socket:
    listener = socket.create_server((host, port), family=family)
    # Otherwise a reply's body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
