"""A month added hour by hour, beside the same synthetic flows added as two files.

python benchmarks/hourly.py [DAYS]
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import polars as pl
from answers_days import teach
from timing import print_table, race

from siftwatch import Workspace, read_flows
from siftwatch.study.synthetic import write_office_log
from siftwatch.workspace.inbox import Inbox


def main(folder, days):
    logs = [folder / f"{day}.log" for day in range(days + 1)]
    truth = {}
    for day, log in enumerate(logs):
        truth |= dict(write_office_log(log, day=day).rows())
    flows, hours = read_flows(logs).sort("ts"), []
    for _, hour in flows.group_by(pl.col("ts").dt.truncate("1h"), maintain_order=True):
        hours.append(folder / f"hour-{len(hours)}.parquet")
        hour.write_parquet(hours[-1])
    month, later = hours[: 24 * days], hours[24 * days :]
    workspaces = {}
    for name, adds in (("Hourly", month), ("In two adds", [month[:24], month[24:]])):
        workspaces[name] = workspace = Workspace.create(folder / name)
        for paths in adds:
            workspace.add(paths)
        teach(workspace, truth, 50)
        Inbox(workspace).refresh()
    coming = {name: iter(later) for name in workspaces}

    def add(name):
        workspaces[name].add(next(coming[name]))

    def add_and_refresh(name):
        add(name)
        Inbox(workspaces[name]).refresh()

    rows = []
    for title, job in (("An hour's add", add), ("With the inbox's refresh", add_and_refresh)):
        hourly, whole = race({name: partial(job, name) for name in workspaces}, repeats=7).values()
        rows.append([title, f"{hourly:.2f} s", f"{whole:.2f} s", f"{hourly / whole:.1f}×"])
    print(f"{len(month)} hours, {flows.height:,} flows\n")
    print_table(["", *workspaces, "Ratio"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 30)
