"""Running a command in this process, counting the steps at which it changes what is on disk.

`python steps.py N ARGUMENTS` runs a command and kills it, with SIGKILL, at its Nth step.
"""

import os
import signal
import sqlite3
import sys
from contextlib import ExitStack, contextmanager
from itertools import count
from unittest.mock import patch

from typer.testing import CliRunner

from siftwatch.cli import app, main


def run(*arguments):
    """Its stdout. Errors are raised."""
    with patch("signal.signal"):  # `watch` would keep Ctrl-C for itself
        done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


@contextmanager
def at_each_step(step):
    connect = sqlite3.connect

    def traced(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_trace_callback(lambda sql: sql in ("BEGIN IMMEDIATE", "COMMIT") and step())
        return connection

    def preceded(function):
        return lambda *arguments: (step(), function(*arguments))[1]

    with ExitStack() as stack:
        stack.enter_context(patch("sqlite3.connect", traced))
        stack.enter_context(patch("os.fsync", preceded(os.fsync)))
        yield


if __name__ == "__main__":
    left = count(int(sys.argv.pop(1)) - 1, -1)
    with at_each_step(lambda: next(left) or os.kill(os.getpid(), signal.SIGKILL)):
        main()
