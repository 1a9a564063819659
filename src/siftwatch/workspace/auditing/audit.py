"""Measuring a detector on the user's own traffic, from answers about a random sample.

These answers have no weight in training, so they stay fair to the detector that they judge.
"""

import json
import re
from collections import Counter
from datetime import datetime
from typing import TYPE_CHECKING, Any

from siftwatch.errors import SiftwatchError
from siftwatch.labels import BENIGN
from siftwatch.workspace.answers import Answer
from siftwatch.workspace.auditing.estimates import Estimates, Stratum, figures, too_thin
from siftwatch.workspace.questions import Question
from siftwatch.workspace.storage.database import iso, now
from siftwatch.workspace.typed import read_time

if TYPE_CHECKING:
    from siftwatch.workspace.workspace import Workspace

USUAL_SIZE = 100
MOST_DRAWN = 5000
_ID = re.compile(r"[aA]([0-9]{1,18})")
# The same words for every stratum: knowing the detector's verdict would sway the answer.
_REASON = "Drawn at random, to measure the detector."


def is_audit_question(question_id: str) -> bool:
    return bool(_ID.fullmatch(str(question_id)))


class Audit:
    """The workspace's latest audit."""

    def __init__(self, workspace: "Workspace") -> None:
        self._workspace, self._db = workspace, workspace.database

    def draw(
        self, n: int = USUAL_SIZE, *, since: str | datetime | None = None, seed: int | None = None
    ) -> list[Question]:
        """Draw `n` more of the added flows, and return all that are pending.

        They enlarge the latest audit if the detector and the flows are the same. Otherwise a new
        audit begins.
        """
        from siftwatch.workspace.auditing.drawing import draw_sample

        if not 1 <= n <= MOST_DRAWN:
            raise SiftwatchError(f"An audit draws from 1 to {MOST_DRAWN:,} flows at a time.")
        since = read_time(since) if since else None
        with self._workspace.lock("audit"):
            version, detector = self._workspace.model()
            basis = json.dumps([version, self._workspace.log.version, iso(since)])
            latest = self._latest()
            audit = latest["id"] if latest and latest["basis"] == basis else None
            earlier = self._db.column("SELECT row FROM draws WHERE audit = ?", audit)
            sizes, drawn = draw_sample(self._db, detector, n, since, earlier, seed)
            with self._db.writing() as connection:
                about = (version, now(), basis, json.dumps(sizes))
                audit = audit or self._db.insert("audits", *about)
                connection.executemany(
                    "INSERT INTO draws VALUES (NULL, ?,?,?,?,?)", ((audit, *d) for d in drawn)
                )
        return self.pending()

    def pending(self, limit: int = MOST_DRAWN) -> list[Question]:
        """The questions still open. Answer them in this order, with `Workspace.answer`."""
        waiting = [draw for draw in self._draws() if draw["action"] is None][:limit]
        if not waiting:
            return []
        from siftwatch.workspace.storage.store import ROW, FlowStore
        from siftwatch.workspace.training import describe

        baseline = self._workspace.model(self._latest()["model"])[1].baseline
        flows = FlowStore(self._db).fetch([draw["row"] for draw in waiting])
        shown = {flow[ROW]: describe(flow, baseline) for flow in flows.iter_rows(named=True)}
        return [
            Question(f"a{number}", shown[row][0], 1, _REASON, shown[row][1], row)
            for number, row, *_ in waiting
            if row in shown  # it may have been pruned while it was being drawn
        ]

    def answer(self, question_id: str, label: str | None, who: str | None, note: str | None) -> int:
        found = self._db.rows(
            "SELECT *, (SELECT count(*) FROM draws o WHERE (o.audit, o.stratum) = "
            "(d.audit, d.stratum)) AS drawn FROM draws d JOIN audits a ON a.id = audit "
            "WHERE d.id = ?",
            int(question_id[1:]),
        )
        if not found:
            raise SiftwatchError(
                f"There is no question {question_id!r}. `siftwatch audit` lists its questions."
            )
        draw = found[0]
        chance = draw["drawn"] / json.loads(draw["strata"])[draw["stratum"]]
        answer = Answer(draw["row"], draw["uid"], draw["ts"], label, chance, draw["stratum"] == 0)
        return self._workspace.log.record("audit", [answer], who, note=note, model=draw["model"])

    def estimates(self) -> Estimates:
        with self._db.reading():
            audit, draws = self._latest(), self._draws()
        if not audit:
            return Estimates("There has been no audit yet.")
        seen = Counter(
            (draw["stratum"], draw["label"] and draw["label"] == BENIGN)
            for draw in draws
            if draw["action"]
        )
        sizes = json.loads(audit["strata"])
        strata = [
            Stratum(number == 0, size, *(seen[number, benign] for benign in (False, True, None)))
            for number, size in enumerate(sizes)
            if size
        ]
        thin = too_thin(strata)
        return Estimates(
            thin,
            model=audit["model"],
            current=audit["model"] == self._workspace.models.in_use,
            flows=sum(sizes),
            flagged=sizes[0],
            answered=sum(stratum.attacks + stratum.benign for stratum in strata),
            pending=len(draws) - seen.total(),
            **({} if thin else figures(strata)),
        )

    def teach(self, who: str | None = None) -> int:
        """Let the answers so far teach the next detector, and return their number.

        The estimates stay those of the version that was judged, which never saw these answers.
        """
        with self._db.writing():
            answers = [
                Answer(*row)
                for row in self._db.rows(
                    "SELECT DISTINCT d.row, uid, ts, label FROM draws d JOIN verdicts v "
                    "USING (row) JOIN actions a ON a.id = v.action WHERE kind = 'audit'"
                )
            ]
            if not answers:
                raise SiftwatchError("There are no audit answers that have not taught already.")
            self._workspace.log.record("import", answers, who, note="From an audit")
        return len(answers)

    def _latest(self) -> Any:
        return next(iter(self._db.rows("SELECT * FROM audits ORDER BY id DESC LIMIT 1")), None)

    def _draws(self) -> list[Any]:
        """The latest audit's draws, each with its last audit answer if it has one."""
        # With max(), SQLite takes the other columns from the row that has the maximum.
        return self._db.rows(
            "SELECT d.id, d.row, stratum, label, max(action) AS action FROM draws d "
            "LEFT JOIN answers a ON a.row = d.row AND EXISTS "
            "(SELECT 1 FROM standing_actions WHERE id = a.action AND kind = 'audit') "
            "WHERE audit = (SELECT max(id) FROM audits) GROUP BY d.id ORDER BY d.id"
        )
