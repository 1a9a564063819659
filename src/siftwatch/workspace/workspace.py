"""A folder that holds flows, answers and the detectors learnt from them.

Polars, numba and all that needs them are imported where they are used: recording an answer and
reporting status must not wait for them.
"""

import json
import logging
import os
import shutil
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from siftwatch.errors import SiftwatchError
from siftwatch.flows.options import ReadOptions
from siftwatch.learner.methods import check_method
from siftwatch.progress import task
from siftwatch.workspace.answers import Answer, AnswerLog, analyst
from siftwatch.workspace.auditing.audit import Audit, is_audit_question
from siftwatch.workspace.questions import Question, Questions
from siftwatch.workspace.status import Status, status_of
from siftwatch.workspace.storage.database import Database
from siftwatch.workspace.storage.models import ModelStore
from siftwatch.workspace.typed import read_network

if TYPE_CHECKING:
    from siftwatch.flows import ReadSummary
    from siftwatch.learner.detector import Detector
    from siftwatch.workspace.exchange import Imported
    from siftwatch.workspace.training import Training

Location = str | os.PathLike[str]
_LONGEST_RETENTION = 36_500
_SECOND_LOOK = "An earlier answer that contradicts the answers on similar flows."

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Added:
    flows: int
    repeats: int  # read, but in the workspace already
    summary: "ReadSummary"
    pruned: int  # older flows deleted by the retention setting


class Workspace:
    """Use `create` or `open`. Any number of threads and processes may share one workspace."""

    def __init__(self, path: Location) -> None:
        self.path = Path(path)
        self.database = Database(self.path)
        self.log = AnswerLog(self.database)
        self.models = ModelStore(self.database)
        self._questions = Questions(self.database)
        self._training: Training | None = None
        self._training_to_detect: Training | None = None
        self._training_lock = threading.RLock()

    @classmethod
    def create(
        cls, path: Location, method: str = "default", seed: int = 0, *, exist_ok: bool = False
    ) -> "Workspace":
        workspace, settings = cls(path), {"method": check_method(method), "seed": seed}
        workspace.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with workspace.lock("create"):
            if not workspace.database.create(settings) and not exist_ok:
                raise SiftwatchError(f"{path}: there is a workspace here already.")
        workspace.database.check_usable()
        return workspace

    @classmethod
    def open(cls, path: Location) -> "Workspace":
        workspace = cls(path)
        workspace.database.check_usable()
        return workspace

    @classmethod
    @contextmanager
    def filling(cls, path: Location) -> Iterator["Workspace"]:
        """Open or create a workspace. One made here is removed again if the block adds nothing."""
        made = not Path(path).exists()
        workspace = cls.create(path, exist_ok=True)
        try:
            yield workspace
        except BaseException:
            with workspace.lock("create"):
                unused = made and not workspace.log.version
                workspace.database.close()
                # SQLite deletes its write-ahead log unless someone else has the database open.
                if unused and not any(workspace.path.glob("*-wal")):
                    shutil.rmtree(workspace.path)
            raise

    def configure(
        self,
        method: str | None = None,
        home: Iterable[str] | None = None,
        seed: int | None = None,
        retention: int | None = None,
    ) -> int:
        """Change settings. The answers stay, and teach the next detector.

        `retention` is in days, and 0 lifts it. Returns the number of flows that it deleted.
        """
        if not 0 <= (retention or 0) <= _LONGEST_RETENTION:
            raise SiftwatchError(f"Retention is from 0 to {_LONGEST_RETENTION:,} days.")
        given = _settings(method, home, seed)
        with self.database.writing():
            changes = {k: v for k, v in given.items() if v != self.database.setting(k)}
            teaches = bool(changes)
            if changes := changes | ({} if retention is None else {"retention": retention}):
                self.database.store_settings(changes)
                self.log.act("settings", teaches=teaches, **changes)
        return self.prune() if retention else 0

    def prune(self) -> int:
        """Apply the retention setting, as `add` does. Returns the number of flows deleted."""
        from siftwatch.workspace.storage.retention import prune

        return prune(self)

    def add(
        self,
        paths: Location | Iterable[Location],
        *,
        method: str | None = None,
        home: Iterable[str] | None = None,
        seed: int | None = None,
        who: str | None = None,
        **options: Any,
    ) -> Added:
        """Take in files or folders, with the options of `read_flows`. Known flows are left out.

        Settings given here take effect, as by `configure`, only if the files are read.
        """
        from siftwatch.flows import Reader
        from siftwatch.workspace.storage.intake import take_in

        settings, reader = _settings(method, home, seed), Reader(paths, ReadOptions(**options))
        with self.lock("add"):
            added = take_in(self.database, reader, paths, who)
            self.configure(**settings)
        return Added(added, reader.summary.flows - added, reader.summary, self.prune())

    def ask(self, n: int = 10, *, asker: str | None = None) -> list[Question]:
        """Up to `n` questions, best first. Each asker gets different ones."""
        asker = asker or analyst()
        with self.trained() as training, self.lock("ask"):
            avoid = self.log.skipped() + self._questions.held_by_others(asker)
            picks, doubts = training.choose(n, avoid), training.doubts()
            with self.database.writing():
                self.database.store_derived("doubts", json.dumps(doubts).encode())
                return [self._issue(training, *pick, asker) for pick in picks]

    def second_looks(self, *, asker: str | None = None) -> list[Question]:
        """Answered flows that deserve another look. Answer them as any question."""
        with self.trained() as training:
            places = training.places(training.doubts()).tolist()
            flagged = training.learner.detector.predict(training.learner.flows[places]).tolist()
            return [
                self._issue(training, place, 1, _SECOND_LOOK, verdict, asker or analyst())
                for place, verdict in zip(places, flagged, strict=True)
            ]

    def answer(
        self,
        question_id: str,
        verdict: str,
        family: str | None = None,
        *,
        note: str | None = None,
        who: str | None = None,
    ) -> int:
        """Answer `benign`, `attack` or `skip`. On return it is on disk, as the numbered action."""
        label = self.log.label(verdict, family)
        if is_audit_question(question_id):
            return Audit(self).answer(question_id, label, who, note)
        asked = self._questions.find(question_id)
        answer = Answer(asked["row"], asked["uid"], asked["ts"], label, flagged=asked["flagged"])
        return self.log.record("question", [answer], who, note=note, model=asked["model"])

    def undo(self, action: int | None = None, *, who: str | None = None) -> int:
        """Take back a whole action, by default this analyst's last. Returns its number."""
        return self.log.undo(action, who)

    def import_labels(self, path: Location, **options: Any) -> "Imported":
        """Answer stored flows from a file of labels, as one action."""
        from siftwatch.workspace.exchange import import_labels

        return import_labels(self.database, path, ReadOptions(**options))

    def export_labels(self, path: Location) -> int:
        """Write the answers in force as CSV, and return how many there are.

        This works on a damaged workspace too, which `Workspace(path)` gives where `open` refuses.
        """
        from siftwatch.workspace.exchange import export_labels

        return export_labels(self.database, path)

    def status(self) -> Status:
        return status_of(self)

    @property
    def detector(self) -> "Detector":
        """The detector in use: the pinned one, or else the one that reflects the latest answers."""
        return self.model()[1]

    def model(self, version: int | None = None) -> tuple[int, "Detector"]:
        """A version and its detector, by default the one in use."""
        pinned, latest = self.models.pinned, self.log.version
        version = (pinned or latest) if version is None else version
        if version == pinned or version != latest:
            return version, self.models.load(version)
        with suppress(SiftwatchError):  # the latest, if lost, is simply learnt again
            return version, self.models.load(version)
        from siftwatch.workspace.training import Training

        with self._training_lock, task("Learning from the answers"):
            self._training = training = self._training or Training(self.database)
            if training.has_live_candidates():
                training = self._training_to_detect or Training(self.database, asking=False)
                self._training_to_detect = training
            training.catch_up()
            learner = training.learner
            self.models.save(training.version, learner.detector, len(learner.answers.rows))
            return training.version, learner.detector

    @contextmanager
    def trained(self) -> Iterator["Training"]:
        """The up-to-date learner, for this thread alone. Answers are not held up meanwhile."""
        from siftwatch.workspace.training import Training

        with self._training_lock:
            self._training = self._training or Training(self.database)
            with task("Learning from the answers"):
                self._training.catch_up()
            yield self._training

    @contextmanager
    def lock(self, job: str) -> Iterator[None]:
        """Lets one process at a time do a job. It is released if the process dies."""
        from filelock import FileLock, Timeout

        lock = FileLock(self.path / f".{job}.lock", mode=0o600)
        try:
            held = lock.acquire(timeout=5)
        except Timeout:
            logger.info("Waiting for another siftwatch, which is busy with %s.", self.path)
            held = lock.acquire()
        with held:
            yield

    def _issue(
        self, training: "Training", place: int, size: int, reason: str, flagged: bool, asker: str
    ) -> Question:
        row, flow, standouts = training.show(place)
        question_id = self._questions.issue(row, flow, flagged, training.version, asker)
        return Question(question_id, flow, size, reason, standouts, row)


def _settings(method: str | None, home: Iterable[str] | None, seed: int | None) -> dict[str, Any]:
    """Those that were given, checked."""
    networks = [
        str(read_network(name)) for name in ([home] if isinstance(home, str) else home or ())
    ]
    given = {"method": method and check_method(method), "home": networks or None, "seed": seed}
    return {name: value for name, value in given.items() if value is not None}
