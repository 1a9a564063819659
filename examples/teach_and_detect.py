"""For a detection engineer: teach a detector on one day's log, and run it on the next.

The logs here are synthetic, so the truth is known. With your own, `analyst` is you.
"""

import tempfile
from pathlib import Path

from siftwatch import Workspace, read_flows
from siftwatch.study.synthetic import write_office_log

with tempfile.TemporaryDirectory() as scratch:
    monday, tuesday = Path(scratch, "monday.log"), Path(scratch, "tuesday.log")
    analyst = dict(write_office_log(monday).iter_rows())
    write_office_log(tuesday, day=1)

    workspace = Workspace.create(Path(scratch, "workspace"))
    workspace.add(monday)
    for _ in range(10):
        for question in workspace.ask(10):
            family = analyst.get(question.flow["uid"])
            workspace.answer(question.id, "attack" if family else "benign", family)

    flows, detector = read_flows(tuesday), workspace.detector
    attacks = flows.with_columns(detector.families(flows)).filter(detector.predict(flows))
    print(attacks.group_by("family").len("flows").sort("family"))
