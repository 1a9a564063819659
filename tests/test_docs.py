"""The docs are run. Each page goes from top to bottom, in a folder of synthetic files of its own.

`sh` blocks hold one siftwatch command a line. What cannot run here is fenced `console`, and is
only checked for commands and options that do not exist.
"""

import re
import runpy
import shlex
import shutil
import signal
import sys
from pathlib import Path

import polars as pl
import pytest
from flows.writers import TABLES, WRITERS, traffic
from typer.testing import CliRunner

from siftwatch import read_flows
from siftwatch.cli import app

ROOT = Path(__file__).parent.parent
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def each(*patterns):
    paths = sorted(path for pattern in patterns for path in ROOT.glob(pattern))
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.name)


each_page = each("README.md", "docs/*.md")


@pytest.fixture(scope="session")
def files(office, taught_once, tmp_path_factory):
    """Everything that the docs take for granted, under the names that they use."""
    folder = tmp_path_factory.mktemp("docs")
    shutil.copytree(taught_once, folder / "siftwatch-workspace")
    for name, day in {"logs": office.monday, "yesterday": office.tuesday}.items():
        (folder / name).mkdir()
        shutil.copy(day, folder / name / "conn.log")
    shutil.copy(office.monday, folder / "conn.log")
    shutil.copy(office.tuesday, folder / "today.log")
    (folder / "eve.json").write_bytes(WRITERS["suricata"](traffic(500)))
    (folder / "KDDTrain+.txt").write_bytes(TABLES["kdd"](traffic(1000)))
    label = pl.col("uid").replace_strict(office.monday_truth, default="benign")
    labelled = read_flows(office.monday).gather_every(20).with_columns(label=label)
    labelled.write_csv(folder / "conn.log.labeled")
    labelled.select("uid", "label").write_csv(folder / "labels.csv")
    verdict = pl.col("label").replace("benign", "ok")
    labelled.select("duration", "proto", "src_bytes", verdict=verdict).write_csv(
        folder / "mine.csv"
    )
    return folder


@pytest.fixture
def scratch(files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "scratch"))
    monkeypatch.delenv("SIFTWATCH_WORKSPACE", raising=False)
    monkeypatch.setenv("SIFTWATCH_KDD_URL", "nowhere:")  # a page must never start the download
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    yield
    for number, handler in handlers.items():  # `watch` sets its own
        signal.signal(number, handler)


def run(command, *more):
    program, *arguments = shlex.split(command, comments=True)
    assert program == "siftwatch", f"Fence this as console: {command}"
    done = CliRunner().invoke(app, [*arguments, *more], catch_exceptions=False)
    assert done.exit_code == 0, f"{command}\n{done.output}"


@each_page
@pytest.mark.usefixtures("scratch")
def test_a_pages_code_runs(path):
    names = {"__name__": "__main__"}
    for language, code in FENCED.findall(path.read_text("utf-8")):
        assert language in ("sh", "python", "console", "text", "ini", "json")
        if language == "python":
            exec(compile(code, path.name, "exec"), names)
        elif language == "sh":
            for command in filter(None, code.replace("\\\n", "").splitlines()):
                run(command)


@each_page
def test_every_command_and_option_that_a_page_names_exists(path):
    text = path.read_text("utf-8").replace("\\\n", "")
    for command in re.findall(r"(?:`|\$ +|bin/)(siftwatch [^`|&>#\n]+)", text):
        run(command, "--help")


@each("examples/*.py")
@pytest.mark.usefixtures("scratch")
def test_an_example_runs(path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [path.name])
    runpy.run_path(path, run_name="__main__")
    assert capsys.readouterr().out


def prose(page):
    return FENCED.sub("", page.read_text("utf-8"))


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_resolve(path):
    broken = []
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(path)):
        target = path.parent / name if name else path
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{name}#{anchor}")
    assert not broken
