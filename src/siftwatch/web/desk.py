"""Keeps each browser tab's next questions ready, so that no key waits for training."""

import threading
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from siftwatch.workspace import Question, Workspace
from siftwatch.workspace.auditing.audit import Audit
from siftwatch.workspace.lookup.dossier import Snapshot
from siftwatch.workspace.lookup.history import History
from siftwatch.workspace.questions import LEASE, Questions

Mode = Literal["questions", "second-looks", "audit"]
_ASKER = "tab "
_BATCH = 10
_REMEMBERED = 200  # questions shown in one tab that an undo brings back
_MOST_SEATS = 64


class _Offer(NamedTuple):
    question: Question
    since: int  # the last action before it was chosen; an answer after that settles it


@dataclass
class _Seat:
    """One tab, working through one kind of question."""

    asker: str
    mode: Mode
    shown: deque[_Offer] = field(default_factory=lambda: deque(maxlen=_REMEMBERED))
    waiting: list[_Offer] = field(default_factory=list)
    refills: deque[Future[None]] = field(default_factory=deque)
    refilled_for: int | None = None  # the last action when a refill was last ordered
    current: Question | None = None
    seen: float = 0.0  # zero once the tab has left


class Desk:
    """Every answer starts a retraining, whose questions replace those waiting when it ends."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._history = History(workspace)
        self._questions = Questions(workspace.database)
        self._seats: dict[tuple[str, Mode], _Seat] = {}
        self._lock = threading.Lock()
        self._trainer = ThreadPoolExecutor(1, "training")
        self.snapshot: Snapshot | None = None
        self.warm = False  # until questions have been chosen once, kernels may be compiling
        # The tabs of a server that was killed would keep the best questions from everyone.
        self._questions.release(_ASKER)
        self._renewing = self._trainer.submit(self._take_snapshot)

    def current(self, tab: str, mode: Mode, patience: float) -> Question | None:
        """The question to show, or None if none is left. `TimeoutError` while it is on its way."""
        with self._lock:
            seat = self._seat(tab, mode)
            question = self._advance(seat)
            self._order_refill(seat)
            refills = list(seat.refills)
        for refill in () if question else refills:
            error = refill.exception(patience)
            with self._lock:
                if question := self._advance(seat):
                    return question
                if not seat.seen:  # word of a reload's leaving came after its return
                    raise TimeoutError
                if refill is refills[-1]:
                    seat.refilled_for = None  # so that a reload tries again
                    if error:
                        raise error
        return question

    def renew_snapshot(self, patience: float | None = None) -> None:
        """Bring `snapshot` up to date, but wait no longer than this for it."""
        with self._lock:
            if self._renewing.done():
                self._renewing = self._trainer.submit(self._take_snapshot)
        with suppress(TimeoutError):
            self._renewing.result(patience)

    def leave(self, tab: str) -> None:
        """Let others have a tab's questions. If it comes back, it carries on where it was."""
        with self._lock:
            for key in [key for key in self._seats if key[0] == tab]:
                self._vacate(self._seats[key])

    def close(self) -> None:
        self._trainer.shutdown(wait=False, cancel_futures=True)
        self._questions.release(_ASKER)

    def _seat(self, tab: str, mode: Mode) -> _Seat:
        if (tab, mode) not in self._seats and len(self._seats) >= _MOST_SEATS:
            self._vacate(self._seats.pop(min(self._seats, key=lambda key: self._seats[key].seen)))
        seat = self._seats.setdefault((tab, mode), _Seat(f"{_ASKER}{tab} {mode}", mode))
        seat.seen = time.time()
        return seat

    def _vacate(self, seat: _Seat) -> None:
        seat.seen, seat.waiting, seat.refilled_for = 0.0, [], None
        self._questions.release(seat.asker)

    def _advance(self, seat: _Seat) -> Question | None:
        """The first question shown and still open, which an undo reopens; or else the next."""
        offers = [*seat.shown, *seat.waiting]
        answered = self._history.last_answered([offer.question.row for offer in offers])
        recently = time.time() - LEASE.total_seconds()
        elsewhere = {
            other.current.row
            for other in self._seats.values()
            if other is not seat and other.mode == seat.mode
            if other.current and other.seen > recently
        }
        seat.current = None
        for place, (question, since) in enumerate(offers):
            if answered.get(question.row, 0) <= since and question.row not in elsewhere:
                if place >= len(seat.shown):
                    seat.shown.append(seat.waiting.pop(place - len(seat.shown)))
                seat.current = question
                break
        return seat.current

    def _order_refill(self, seat: _Seat) -> None:
        if seat.refilled_for == (latest := self._history.last_action):
            return
        seat.refilled_for = latest
        seat.refills = deque(refill for refill in seat.refills if not refill.done())
        # One that has not started yet will see this answer too.
        if all(refill.running() or refill.done() for refill in seat.refills):
            seat.refills.append(self._trainer.submit(self._refill, seat))

    def _refill(self, seat: _Seat) -> None:
        since = self._history.last_action
        with self._workspace.trained():
            snapshot, questions = self._take_snapshot(), self._ask(seat)
        with self._lock:
            # The analyst has moved on meanwhile. Nothing like what they saw is worth asking yet.
            recent = list(seat.shown)[-_BATCH - 1 :]
            answered = self._history.last_answered([offer.question.row for offer in recent])
            unlearnt = [
                question.row
                for question, shown_since in recent
                if not shown_since < answered.get(question.row, 0) <= since
            ]
            if seat.mode == "questions":
                groups = set(map(snapshot.group, unlearnt))
                questions = [q for q in questions if snapshot.group(q.row) not in groups]
            seat.waiting = [_Offer(q, since) for q in questions if seat.seen]
            held = [offer.question.row for offer in seat.waiting]
            held += [seat.current.row] if seat.current and seat.seen else []
        self._questions.hold_only(seat.asker, held)
        self.warm = True

    def _ask(self, seat: _Seat) -> list[Question]:
        if seat.mode == "audit":
            return Audit(self._workspace).pending(_BATCH)
        if seat.mode == "second-looks":
            return self._workspace.second_looks(asker=seat.asker)
        return self._workspace.ask(_BATCH, asker=seat.asker)

    def _take_snapshot(self) -> Snapshot:
        with self._workspace.trained() as training:
            self.snapshot = Snapshot.of(training)
        return self.snapshot
