"""The append-only log of actions and their answers, and the verdicts that follow from it."""

import getpass
import json
import os
import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import Any, Literal, NamedTuple

from siftwatch.errors import SiftwatchError
from siftwatch.labels import ATTACK, BENIGN, UNFAMILIAR, read_family
from siftwatch.learner.advice import Outcome
from siftwatch.wording import counted
from siftwatch.workspace.storage import journal
from siftwatch.workspace.storage.database import Database, now

Kind = Literal["question", "bulk", "alert", "import", "audit"]
LONGEST_FAMILY = 100
LONGEST_NOTE = 2000

# For each label in an action: how many of its flows train, and their greatest weight together.
# One keystroke on a million flows is one opinion; an import is many; an audit must not train.
_SHARES = {
    "question": (1, 1),
    "bulk": (100, 10),
    "alert": (100, 10),
    "import": (2000, 2000),
    "audit": (0, 0),
}


class Answer(NamedTuple):
    row: int
    uid: str
    ts: str | None
    label: str | None  # None is a skip
    chance: float | None = None
    flagged: bool | None = None
    weight: float = 1.0  # the most that it may have; an exported answer keeps its own


class AnswerLog:
    def __init__(self, database: Database) -> None:
        self._db = database

    @property
    def version(self) -> int:
        """The model version: the number of the last action that changed what there is to learn."""
        return self._db.value("SELECT max(id) FROM actions WHERE teaches = 1") or 0

    def act(
        self,
        kind: str,
        who: str | None = None,
        *,
        teaches: bool = True,
        note: str | None = None,
        model: int | None = None,
        undoes: int | None = None,
        answers: Sequence[journal.Row] = (),
        **detail: Any,
    ) -> int:
        """Append an action and return its number. A transaction holds one at most."""
        if note and len(note) > LONGEST_NOTE:
            raise SiftwatchError(f"A note can have {LONGEST_NOTE} characters at most.")
        with self._db.writing():
            model = self.version if model is None else model
            number = self._db.value("SELECT coalesce(max(id), 0) + 1 FROM actions")
            about = (note, json.dumps(detail), undoes)
            action = (number, kind, who or analyst(), now(), model, teaches, *about)
            self._insert(action, answers)
            self._db.copy_to_journal(action, answers)
        return number

    def replay(self, entries: Iterable[tuple[journal.Row, Sequence[journal.Row]]]) -> int:
        """Fill an empty log from another's journal. Returns how many actions that lacks."""
        self._db.rows("PRAGMA foreign_keys = OFF")
        with self._db.writing() as connection:
            for action, answers in entries:
                connection.execute("DELETE FROM answers WHERE action >= ?", action[:1])
                connection.execute("DELETE FROM actions WHERE id >= ?", action[:1])
                self._insert(action, answers)
            self._rebuild_verdicts(None)
        return self._db.value("SELECT coalesce(max(id), 0) - count(*) FROM actions")

    def record(
        self, kind: Kind, answers: Sequence[Answer], who: str | None = None, **about: Any
    ) -> int:
        """Append answers as one action, overriding earlier ones. `about` goes to `act`."""
        weights = _weigh(answers, *_SHARES[kind])
        with self._db.writing() as connection:
            # Even an answer that does not train displaces one that did.
            teaches = any(weights) or any(a.label and self._trains(a.row) for a in answers)
            rows = [
                (a.row, a.uid, a.ts, a.label, weight, a.chance, a.flagged)
                for a, weight in zip(answers, weights, strict=True)
            ]
            action = self.act(kind, who, teaches=teaches, answers=rows, **about)
            connection.execute(
                "REPLACE INTO verdicts SELECT row, action, label, weight FROM answers "
                "WHERE action = ? AND label IS NOT NULL",
                (action,),
            )
        return action

    def rename(self, old: str, new: str, who: str | None = None) -> int:
        """Rename a family, or merge it into another."""
        with self._db.writing() as connection:
            if old not in self.families():
                raise SiftwatchError(f"There is no family {old!r}.")
            new = self.family(new, besides=old)
            merges = new in self._labels()
            connection.execute("UPDATE verdicts SET label = ? WHERE label = ?", (new, old))
            return self.act("rename", who, old=old, new=new, merges=merges)

    def renames(self) -> list[tuple[int, str, str]]:
        """(action, old name, new name) of those that stand, oldest first."""
        rows = self._db.rows(
            "SELECT id, detail FROM standing_actions WHERE kind = 'rename' ORDER BY id"
        )
        return [(action, *itemgetter("old", "new")(json.loads(detail))) for action, detail in rows]

    def present_name(self, family: str, since: int) -> str:
        """What a family is called now, if it had this name as of that action."""
        # A name that came from a renaming goes back with it. One that was merged into stays.
        for detail in self._db.column(
            "SELECT a.detail FROM actions u JOIN actions a ON a.id = u.undoes "
            "WHERE a.kind = 'rename' AND a.id <= ?1 AND u.id > ?1 ORDER BY a.id DESC",
            since,
        ):
            if family == (undone := json.loads(detail))["new"] and not undone.get("merges"):
                family = undone["old"]
        for action, old, new in self.renames():
            if action > since and family == old:
                family = new
        return family

    def undo(self, action: int | None = None, who: str | None = None) -> int:
        """Take back a whole action, by default this analyst's last. Returns its number."""
        with self._db.writing():
            found = self._db.rows(
                "SELECT id, kind, teaches FROM standing_actions "
                "WHERE kind IN (SELECT value FROM json_each(?)) "
                "AND (id = ? OR ? IS NULL AND who = ?) ORDER BY id DESC LIMIT 1",
                *(json.dumps([*_SHARES, "rename"]), action, action, who or analyst()),
            )
            if not found:
                raise SiftwatchError(
                    "There is nothing to undo."
                    if action is None
                    else f"Action {action} holds no answers, or is undone already."
                )
            undone, kind, teaches = found[0]
            self.act("undo", who, teaches=teaches, undoes=undone)
            self._rebuild_verdicts(None if kind == "rename" else undone)
        return undone

    def describe(self, action: int) -> str:
        """An action that can be undone, in words from which it can be done again."""
        kind, at, detail = self._db.rows(
            "SELECT kind, at, detail FROM actions WHERE id = ?", action
        )[0]
        flows, label, question = self._db.rows(
            "SELECT count(*), label, 'q' || q.id FROM answers a LEFT JOIN questions q USING (row) "
            "WHERE action = ?",
            action,
        )[0]
        about = json.loads(detail)
        if kind == "rename":
            what = f"the renaming of {about['old']} to {about['new']}"
        elif kind == "import":
            what = f"the import of {counted(flows, 'label')}"
        else:
            subject = question if kind == "question" else about.get("title")
            what = f"the answer {label or 'skip'} to {subject or counted(flows, 'flow')}"
        return f"{what}, from {at[:16].replace('T', ' ')} UTC"

    def label(self, verdict: str, family: str | None = None) -> str | None:
        """The label meant by `benign`, `attack` or `skip`, with an attack's family."""
        word = verdict.casefold()
        if word not in (BENIGN, ATTACK, "skip"):
            raise SiftwatchError(f"An answer is benign, attack or skip, not {verdict!r}.")
        if word == ATTACK:
            return self.family(family or ATTACK)
        if family:
            raise SiftwatchError(f"Only an attack has a family, and this answer is {word}.")
        return BENIGN if word == BENIGN else None

    def family(self, name: str, besides: str | None = None) -> str:
        """A family's name, in the spelling already in use if there is one."""
        family = read_family(name) or ATTACK
        if family.casefold() in (BENIGN, UNFAMILIAR):
            raise SiftwatchError(f"{name!r} cannot name an attack family.")
        if len(family) > LONGEST_FAMILY or not family.isprintable():
            raise SiftwatchError(f"A family's name is up to {LONGEST_FAMILY} printable characters.")
        known = {other.casefold(): other for other in self._labels() if other != besides}
        return known.get(family.casefold(), family)

    def counts(self) -> dict[str, int]:
        """Answered flows by label, most first."""
        rows = self._db.rows("SELECT label, count(*) FROM verdicts GROUP BY 1 ORDER BY 2 DESC, 1")
        return dict(map(tuple, rows))

    def families(self) -> dict[str, int]:
        return {label: count for label, count in self.counts().items() if label != BENIGN}

    def lessons(self) -> list[Any]:
        """(row, label, weight) of the answers that train, oldest first."""
        return self._db.rows(
            "SELECT row, label, weight FROM verdicts WHERE weight > 0 ORDER BY action, row"
        )

    def skipped(self) -> list[int]:
        return self._db.column(
            "SELECT DISTINCT row FROM answers INDEXED BY skips "
            "JOIN standing_actions a ON a.id = action "
            "WHERE label IS NULL AND a.kind = 'question' AND row NOT IN (SELECT row FROM verdicts)"
        )

    def outcomes(self) -> list[Outcome]:
        rows = self._db.rows(
            "SELECT v.label, flagged FROM actions CROSS JOIN verdicts v ON v.action = id "
            "JOIN answers USING (row, action) WHERE kind = 'question' ORDER BY id"
        )
        return [Outcome(label, bool(flagged)) for label, flagged in rows]

    def in_force(self) -> list[Any]:
        """Each answered flow with its label and where that came from, oldest first."""
        return self._db.rows(
            "SELECT uid, ts, v.label, who, at AS 'when', kind, note, v.weight FROM verdicts v "
            "JOIN answers USING (row, action) JOIN actions ON id = action ORDER BY action, row"
        )

    def looked_at_twice(self, row: int) -> bool:
        looks = "SELECT count(*) FROM answers JOIN standing_actions ON id = action WHERE row = ?"
        return self._db.value(looks, row) > 1

    def _insert(self, action: journal.Row, answers: Sequence[journal.Row]) -> None:
        with self._db.writing() as connection:
            connection.execute("INSERT INTO actions VALUES (?,?,?,?,?,?,?,?,?)", action)
            connection.executemany(
                "INSERT INTO answers VALUES (?,?,?,?,?,?,?,?)",
                ((action[0], *answer) for answer in answers),
            )

    def _labels(self) -> list[str]:
        """Those in use, by one hop through the index for each, however many flows bear them."""
        return self._db.column(
            "WITH RECURSIVE used(name) AS (SELECT min(label) FROM verdicts UNION ALL "
            "SELECT (SELECT min(label) FROM verdicts WHERE label > name) FROM used "
            "WHERE name IS NOT NULL) SELECT name FROM used WHERE name IS NOT NULL"
        )

    def _trains(self, row: int) -> bool:
        return bool(self._db.value("SELECT weight FROM verdicts WHERE row = ?", row))

    def _rebuild_verdicts(self, action: int | None) -> None:
        """Work out again the verdicts on one action's flows, or on all."""
        touched = "row IN (SELECT row FROM answers WHERE action = :action)" if action else "1"
        with self._db.writing() as connection:
            connection.execute(f"DELETE FROM verdicts WHERE {touched}", {"action": action})
            # With max(), SQLite takes the other columns from the row that has the maximum.
            connection.execute(
                "INSERT INTO verdicts SELECT row, max(action), label, weight FROM answers "
                f"JOIN standing_actions ON id = action WHERE label IS NOT NULL AND {touched} "
                "GROUP BY row",
                {"action": action},
            )
            for rename, old, new in self.renames():
                connection.execute(
                    "UPDATE verdicts SET label = :new "
                    f"WHERE label = :old AND action < :rename AND {touched}",
                    {"action": action, "rename": rename, "old": old, "new": new},
                )


def analyst() -> str:
    """Who is answering, unless a caller says otherwise."""
    try:
        return os.environ.get("SIFTWATCH_ANALYST") or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "analyst"


def _weigh(answers: Sequence[Answer], most: int, total: float) -> list[float]:
    places = defaultdict(list)
    for place, answer in enumerate(answers):
        if answer.label is not None and answer.weight:
            places[answer.label].append(place)
    weights = [0.0] * len(answers)
    for members in places.values():
        chosen = random.Random(0).sample(members, min(most, len(members)))
        for place in chosen:
            weights[place] = min(answers[place].weight, total / len(chosen))
    return weights
