"""What every benchmark shares: the data folder, interleaved timing and Markdown tables."""

import os
import statistics
import sys
import time
from pathlib import Path


def data_folder():
    folder = os.environ.get("SIFTWATCH_TEST_DATA")
    if not folder:
        sys.exit("Set SIFTWATCH_TEST_DATA to the folder that holds data/ (see docs/benchmarks.md).")
    return Path(folder) / "data"


def race(contenders, repeats=3):
    """Median seconds of each named function, over interleaved runs after a warm-up."""
    seconds = {name: [] for name in contenders}
    for _ in range(repeats + 1):
        for name, run in contenders.items():
            start = time.perf_counter()
            run()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)
    print()
