"""How fast each text format is read, beside polars on the same file, and in how much memory.

    python benchmarks/reading.py speed [ROWS] [FORMAT...]
    python benchmarks/reading.py memory [FORMAT...]

The formats `zeek-folder`, `zeek-json-folder` and `suricata-events` have DNS, TLS, HTTP and DHCP
records beside the flows, which siftwatch joins to them.

The files are synthetic, written by the tests' own writers. polars is given the separator and the
null marker, infers the types (times too) and parses every column; it checks and converts nothing.
"""

import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import polars as pl
from timing import print_table, race

from siftwatch.flows import Reader

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from flows.writers import TABLES, WRITERS, eve_with_events, side_logs, traffic

ROWS_AT_ONCE = 250_000

csv = partial(pl.read_csv, try_parse_dates=True, infer_schema_length=1000)
PEERS = {
    "zeek": partial(csv, separator="\t", comment_prefix="#", has_header=False, null_values="-"),
    "zeek-csv": csv,
    "zeek-json": pl.read_ndjson,
    "suricata": pl.read_ndjson,
    "nfdump": csv,
    "nfdump-json": pl.read_json,
    "argus": csv,
    "vpc": partial(csv, separator=" ", null_values="-"),
    "kdd": partial(csv, has_header=False),
    "cicflowmeter": csv,
}
FOLDERS = {"zeek-folder": "zeek", "zeek-json-folder": "zeek-json", "suricata-events": "suricata"}

# The child reports its own high-water mark; ru_maxrss would start from its parent's.
PEAK = """
import re, sys
from siftwatch.flows import Reader
for batch in Reader(sys.argv[1]): pass
print(int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) // 1024)
"""


def logs(name, flows):
    """Each file's header, and its rows for these flows."""
    if name == "suricata-events":
        return {"eve": ("", eve_with_events(flows))}
    writer = (WRITERS | TABLES)[FOLDERS.get(name, name)]
    side = side_logs(flows, as_json="json" in name) if name in FOLDERS else {}
    return {"conn": (writer.header, writer.body(flows))} | side


def write(folder, name, rows):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for start in range(0, rows, ROWS_AT_ONCE):
        flows = traffic(min(ROWS_AT_ONCE, rows - start), start)
        for log, (header, body) in logs(name, flows).items():
            with (folder / f"{log}.log").open("a") as file:
                file.write(body if start else header + body)
    if name in FOLDERS:
        return folder
    with (folder / "conn.log").open("a") as file:
        file.write((WRITERS | TABLES)[name].footer)
    return folder / "conn.log"


def parse(name, files):
    # A file of several kinds of event shows all its keys only after some lines.
    options = {"infer_schema_length": 1000} if name == "suricata-events" else {}
    for file in files:
        PEERS[FOLDERS.get(name, name)](file, **options)


def read(path):
    return sum(map(len, Reader(path)))


def speed(path, rows, names):
    table = []
    for name in names:
        written, files = write(path, name, rows), list(path.iterdir())
        assert read(written) == rows
        seconds = race({"ours": partial(read, written), "polars": partial(parse, name, files)}, 5)
        ours, peer = seconds["ours"], seconds["polars"]
        size = f"{sum(file.stat().st_size for file in files) / 1e6:.0f}"
        table.append([name, size, f"{ours:.3f}", f"{peer:.3f}", f"{ours / peer:.2f}"])
    print_table([f"{rows:,} flows", "MB", "siftwatch, s", "polars, s", "Ratio"], table)


def memory(path, names):
    def peak(name, rows):
        command = [sys.executable, "-c", PEAK, write(path, name, rows)]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    table = [[name, peak(name, 1_000_000), peak(name, 10_000_000)] for name in names]
    print_table(["Peak MB", "1 million flows", "10 million"], table)


if __name__ == "__main__":
    job, *rest = sys.argv[1:] or ["speed"]
    with tempfile.TemporaryDirectory() as folder:
        if job == "memory":
            memory(Path(folder) / "flows", rest or [*PEERS, *FOLDERS])
        else:
            speed(
                Path(folder) / "flows",
                int(rest[0]) if rest else 500_000,
                rest[1:] or [*PEERS, *FOLDERS],
            )
