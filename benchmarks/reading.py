"""How fast each text format is read, beside polars on the same file, and in how much memory.

    python benchmarks/reading.py speed [ROWS] [FORMAT...]
    python benchmarks/reading.py memory [FORMAT...]

The files are synthetic, written by the tests' own writers. polars is given the separator and the
null marker, infers the types (times too) and parses every column; it checks and converts nothing.
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import polars as pl
from timing import print_table, race

from siftwatch.flows import Reader

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from flows.writers import TABLES, WRITERS, traffic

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

# The child reports its own high-water mark; ru_maxrss would start from its parent's.
PEAK = """
import re, sys
from siftwatch.flows import Reader
for batch in Reader(sys.argv[1]): pass
print(int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) // 1024)
"""


def write(path, name, rows):
    writer = (WRITERS | TABLES)[name]
    with path.open("w") as file:
        file.write(writer.header)
        for start in range(0, rows, ROWS_AT_ONCE):
            file.write(writer.body(traffic(min(ROWS_AT_ONCE, rows - start), start)))
        file.write(writer.footer)
    return path


def read(path):
    return sum(map(len, Reader(path)))


def speed(path, rows, names):
    table = []
    for name in names:
        write(path, name, rows)
        assert read(path) == rows
        seconds = race({"ours": partial(read, path), "polars": partial(PEERS[name], path)}, 5)
        ours, peer = seconds["ours"], seconds["polars"]
        size = f"{path.stat().st_size / 1e6:.0f}"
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
            memory(Path(folder) / "flows", rest or list(PEERS))
        else:
            speed(
                Path(folder) / "flows", int(rest[0]) if rest else 500_000, rest[1:] or list(PEERS)
            )
