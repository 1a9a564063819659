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
from siftwatch.workspace.store import journal
from siftwatch.workspace.store.database import Database, now

Kind = Literal["question", "bulk", "alert", "import", "audit"]
LONGEST_FAMILY = 100
LONGEST_NOTE = 2000
ORIGIN = ("who", "at", "kind", "note")
# For a query that joins `answers` and `actions`: an imported answer keeps its first signature.
SIGNED = ", ".join(f"iif(origin IS NULL, {n}, json_extract(origin, '$.{n}')) {n}" for n in ORIGIN)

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
    origin: str | None = None  # JSON: the `ORIGIN` of an answer that came from an export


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
            number = self._db.last_action + 1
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
                self._move(json.loads(action[7]).get("moved", ()))
            self.rebuild_verdicts()
        return self._db.value("SELECT coalesce(max(id), 0) - count(*) FROM actions")

    def record(
        self, kind: Kind, answers: Sequence[Answer], who: str | None = None, **about: Any
    ) -> int:
        """Append answers as one action, overriding earlier ones. `about` goes to `act`."""
        weights = _weigh(answers, *_SHARES[kind])
        with self._db.writing() as connection:
            if len(answers) == 1 and self._is_removed(answers[0].row):
                raise SiftwatchError("That flow is no longer here: its source was removed.")
            # Even an answer that does not train displaces one that did.
            teaches = any(weights) or any(a.label and self._trains(a.row) for a in answers)
            rows = [
                (a.row, a.uid, a.ts, a.label, weight, a.chance, a.flagged, a.origin)
                for a, weight in zip(answers, weights, strict=True)
            ]
            action = self.act(kind, who, teaches=teaches, answers=rows, **about)
            connection.execute(
                "REPLACE INTO latest_answers SELECT row, action, label, weight, 0 FROM answers "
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
            connection.execute("UPDATE latest_answers SET label = ? WHERE label = ?", (new, old))
            return self.act("rename", who, old=old, new=new, merges=merges)

    def outgrow(self, rows: Sequence[int], who: str | None) -> int:
        """End the benign answers on flows that have grown far beyond what was seen. Counts them."""
        with self._db.writing():
            ended = self._db.column(
                "SELECT row FROM verdicts WHERE label = ? "
                "AND row IN (SELECT value FROM json_each(?))",
                *(BENIGN, json.dumps(rows)),
            )
            if ended:
                self.act("outgrown", who, rows=ended)
                self.rebuild_verdicts()
        return len(ended)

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
            self.rebuild_verdicts(None if kind == "rename" else undone)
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

    def required_label(self, verdict: str, family: str | None) -> str:
        if (label := self.label(verdict, family)) is None:
            raise SiftwatchError("Only a question can be skipped.")
        return label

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
        """(row, label, weight, action) of the answers that train, oldest first."""
        return self._db.rows(
            "SELECT row, label, weight, action FROM verdicts WHERE weight > 0 ORDER BY action, row"
        )

    def last_lesson(self, before: float) -> int:
        """The action that gave the latest answer which trains, before this one."""
        found = "SELECT max(action) FROM verdicts WHERE weight > 0 AND action < ?"
        return self._db.value(found, before) or 0

    def labels(self) -> dict[int, str]:
        """The answer in force on each flow that has one."""
        return dict(map(tuple, self._db.rows("SELECT row, label FROM verdicts")))

    def weightless(self) -> list[int]:
        """The flows whose answer does not train."""
        return self._db.column("SELECT row FROM verdicts WHERE weight = 0")

    @property
    def last_bulk_change(self) -> int | None:
        """The last action but for answers to questions, which never change `weightless`."""
        return self._db.value(
            "SELECT id FROM actions WHERE kind != 'question' ORDER BY id DESC LIMIT 1"
        )

    def answered_between(self, first: int, last: int) -> list[int]:
        return self._db.column("SELECT row FROM verdicts WHERE row BETWEEN ? AND ?", first, last)

    def answered_singly(self, rows: Sequence[int]) -> list[int]:
        """Those of these flows whose answer was given about that flow alone."""
        return self._db.column(
            "SELECT row FROM verdicts JOIN actions ON id = action "
            "WHERE kind IN ('question', 'audit') AND row IN (SELECT value FROM json_each(?))",
            json.dumps(rows),
        )

    def examined(self, rows: Sequence[int] | None = None) -> list[int]:
        """The flows, of these or of all, that have been answered, asked about or drawn."""
        among = "?1 IS NULL" if rows is None else "row IN (SELECT value FROM json_each(?1))"
        return self._db.column(
            f"SELECT DISTINCT row FROM examined WHERE {among} ORDER BY row",
            None if rows is None else json.dumps(rows),
        )

    def identify(self, rows: Sequence[int]) -> list[Any]:
        """The `row`, `uid` and `ts` of those of these flows that are examined or were removed."""
        return self._db.rows(
            "SELECT DISTINCT * FROM examined WHERE row IN "
            "(SELECT value FROM json_each(?) UNION SELECT row FROM removed_flows)",
            json.dumps(rows),
        )

    def follow(self, moves: Sequence[journal.Row], removed: Sequence[int]) -> int:
        """Follow examined flows to where they are stored now, and set aside those `removed`.

        A move is a new row, uid and start, and the old row. The action that causes them must list
        them as `moved`, for the journal. Returns the number of answers set aside.
        """
        if not (moves or removed):
            return 0
        with self._db.writing() as connection:
            connection.executemany("REPLACE INTO removed_flows VALUES (?)", ([r] for r in removed))
            aside = self._db.value("SELECT count(*) FROM verdicts JOIN removed_flows USING (row)")
            self._move(moves)
            # What is left under an old row repeats what the new one has.
            connection.executemany("REPLACE INTO removed_flows VALUES (?)", (m[3:] for m in moves))
            connection.execute(
                "DELETE FROM removed_flows WHERE row NOT IN (SELECT row FROM examined)"
            )
            self.rebuild_verdicts()
        return aside

    def skipped(self) -> list[int]:
        return self._db.column(
            "SELECT DISTINCT row FROM answers INDEXED BY skips "
            "JOIN standing_actions a ON a.id = action "
            "WHERE label IS NULL AND a.kind = 'question' AND row NOT IN (SELECT row FROM verdicts) "
            "AND row NOT IN (SELECT row FROM removed_flows)"
        )

    def outcomes(self, after: int = 0) -> list[Outcome]:
        rows = self._db.rows(
            "SELECT v.label, flagged FROM actions CROSS JOIN verdicts v ON v.action = id "
            "JOIN answers USING (row, action) WHERE kind = 'question' AND id > ? ORDER BY id",
            after,
        )
        return [Outcome(label, bool(flagged)) for label, flagged in rows]

    def in_force(self) -> list[Any]:
        """(uid, ts, label, *ORIGIN, weight) of each answered flow, oldest first.

        Flows whose source was removed are among them.
        """
        return self._db.rows(
            f"SELECT uid, ts, v.label, {SIGNED}, v.weight FROM latest_answers v "
            "JOIN answers USING (row, action) JOIN actions ON id = action ORDER BY action, row"
        )

    def details(self, *kinds: str) -> list[dict[str, Any]]:
        """What each action of these kinds recorded about itself, oldest first."""
        texts = self._db.column(
            "SELECT detail FROM actions WHERE kind IN (SELECT value FROM json_each(?)) ORDER BY id",
            json.dumps(kinds),
        )
        return list(map(json.loads, texts))

    def chosen_settings(self) -> set[str]:
        """The names of those that the user has set."""
        return {name for detail in self.details("settings") for name in detail}

    def analysts(self) -> list[str]:
        return self._db.column("SELECT DISTINCT who FROM actions")

    def looked_at_twice(self, row: int) -> bool:
        looks = "SELECT count(*) FROM answers JOIN standing_actions ON id = action WHERE row = ?"
        return self._db.value(looks, row) > 1

    def _insert(self, action: journal.Row, answers: Sequence[journal.Row]) -> None:
        with self._db.writing() as connection:
            connection.execute("INSERT INTO actions VALUES (?,?,?,?,?,?,?,?,?)", action)
            connection.executemany(
                "INSERT INTO answers VALUES (?,?,?,?,?,?,?,?,?)",
                # In a journal's lines from format 1, an answer has no origin.
                ((action[0], *answer, None)[:9] for answer in answers),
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

    def _move(self, moves: Sequence[journal.Row]) -> None:
        with self._db.writing() as connection:
            for table in ("answers", "questions", "draws"):
                connection.executemany(
                    f"UPDATE OR IGNORE {table} SET (row, uid, ts) = (?,?,?) WHERE row = ?", moves
                )

    def _is_removed(self, row: int) -> bool:
        return bool(self._db.value("SELECT 1 FROM removed_flows WHERE row = ?", row))

    def rebuild_verdicts(self, action: int | None = None) -> None:
        """Work out again the verdicts on one action's flows, or on all."""
        touched = "row IN (SELECT row FROM answers WHERE action = :action)" if action else "1"
        with self._db.writing() as connection:
            connection.execute(f"DELETE FROM latest_answers WHERE {touched}", {"action": action})
            # With max(), SQLite takes the other columns from the row that has the maximum.
            connection.execute(
                "INSERT INTO latest_answers SELECT row, max(action), label, weight, "
                "row IN (SELECT row FROM removed_flows) FROM answers "
                f"JOIN standing_actions ON id = action WHERE label IS NOT NULL AND {touched} "
                "GROUP BY row",
                {"action": action},
            )
            for rename, old, new in self.renames():
                connection.execute(
                    "UPDATE latest_answers SET label = :new "
                    f"WHERE label = :old AND action < :rename AND {touched}",
                    {"action": action, "rename": rename, "old": old, "new": new},
                )
            connection.execute(
                "DELETE FROM latest_answers WHERE (row, action) IN (SELECT row, v.action "
                "FROM actions a CROSS JOIN json_each(a.detail, '$.rows') "
                "CROSS JOIN latest_answers v ON row = value "
                "WHERE a.kind = 'outgrown' AND v.action < a.id AND label = ?)",
                (BENIGN,),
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
