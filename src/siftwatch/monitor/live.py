"""Detection on a growing log: the steps of `detect`, a piece at a time, with a checkpoint.

Alerts go out before the checkpoint that covers them is saved. So a crash can repeat a notice but
never lose one, and the repeat has the same id, because the state it comes from is the same.
"""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import polars as pl

from siftwatch.alerts.alert import Alert
from siftwatch.alerts.screening import ScreenedIncidents
from siftwatch.flows import ReadOptions, ReadSummary, is_pipe
from siftwatch.monitor.batch import Tally, judge_batch
from siftwatch.monitor.checkpoint import Checkpoint
from siftwatch.monitor.health import Drift, Silence
from siftwatch.monitor.stream import LiveLog
from siftwatch.monitor.supply import Supply, WorkspaceSupply, require_sensor
from siftwatch.workspace.alerting.recording import Recording

_SKIPS_EVERY = 600  # seconds between reports of unreadable rows
_RECOVERIES = {"drift": "Traffic is like what was taught again.", "silence": "Flows are back."}

log = logging.getLogger(__name__)


class Watch:
    """Hands `emit` each alert when it opens and when it ends. `state` holds checkpoints."""

    def __init__(
        self,
        path: Path,
        supply: Supply,
        emit: Callable[[list[Alert]], None],
        state: Path,
        options: ReadOptions | None = None,
        silence: float = 600,
    ) -> None:
        require_sensor(supply.detector, supply.name)
        self._path, self._supply, self._emit = path, supply, emit
        self._name = "standard input" if str(path) == "-" else str(path)
        self._options = options or ReadOptions()
        self._checkpoint = None if is_pipe(path) else Checkpoint(state, path)
        self._recording = None
        if isinstance(supply, WorkspaceSupply):
            name = self._name if str(path) == "-" else str(path.absolute())
            self._recording = Recording(supply.workspace, name)
        self._drift, self._silence = Drift(), Silence(self._name, silence)
        self._warnings: dict[str, str] = {}
        self._skips_due, self._skips_told = 0.0, 0
        self.tally = Tally()
        self.suppressed = 0

    @property
    def summary(self) -> ReadSummary:
        return self._reading.summary

    def run(
        self, stopped: Callable[[], bool], *, once: bool = False, from_start: bool = False
    ) -> None:
        """Until `stopped()`, the end of a pipe or, with `once`, the present end of a file."""
        with ExitStack() as stack:
            if self._checkpoint:
                stack.enter_context(self._checkpoint.claimed())
            stream = self._resume(from_start)
            stack.callback(stream.close)
            unsaved = urgent = False
            for self._reading in stream.readings(stopped, once):
                if self._reading.flows.height:
                    urgent |= self._detect(self._reading.flows)
                urgent |= self._supply.refresh()
                unsaved |= self._reading.size > 0
                due = not self._checkpoint or self._reading.rotated or self._checkpoint.due(urgent)
                if unsaved and due:
                    self._save()
                    unsaved = urgent = False
                self._tend()
            self._finish()

    def _resume(self, from_start: bool) -> LiveLog:
        checkpoint = self._checkpoint
        state, trail = checkpoint.load() if checkpoint and not from_start else ({}, None)
        self._incidents = ScreenedIncidents(state.get("incidents"))
        # Alerts that an earlier stop reported as ended, and that have gained no flow since.
        self._reported = set(state.get("reported", ()))
        stream = LiveLog(self._path, self._name, self._options, state.get("stream", {}), trail)
        self._reading = stream.opening()
        self._save()
        where = ", from where it was left" if state else ""
        where += " (it does not exist yet)" if checkpoint and not self._path.exists() else ""
        log.info("Watching %s with %s%s.", self._name, self._supply.title, where)
        return stream

    def _detect(self, flows: pl.DataFrame) -> bool:
        """True if a notice went out."""
        detector, version = self._supply.detector, self._supply.version
        judged = judge_batch(detector, self._name, flows)[1]
        found = self._incidents.update(judged, detector.baseline, self._supply.rules())
        self._reported.difference_update(alert.id for alert in found.shown.grown)
        if self._recording:
            self._recording.record(flows, judged, found, detector.model.threshold, version)
        opened = [alert for alert in found.shown.opened if alert.ongoing]
        told = self._notify([*found.shown.closed, *opened])
        self._reported.difference_update(alert.id for alert in found.shown.closed)
        self._silence.hear()
        self._drift.observe(flows, judged, detector.model.threshold, detector.baseline)
        self.tally.flows += flows.height
        self.tally.flagged += found.shown.alert_ids.count()
        self.tally.alerts += len(found.shown.opened)
        self.suppressed += len(found.hidden.alert_ids)
        return told

    def _notify(self, alerts: list[Alert]) -> bool:
        # A rule may have come since an alert opened.
        rules = self._supply.rules() if alerts else ()
        news = [
            alert
            for alert in alerts
            if alert.id not in self._reported and not any(rule.covers(alert) for rule in rules)
        ]
        if news:
            self._emit(news)
        return bool(news)

    def _save(self, incidents: dict | None = None) -> None:
        if self._checkpoint:
            state = {
                "stream": self._reading.state,
                "incidents": incidents or self._incidents.state,
                "reported": sorted(self._reported),
            }
            self._checkpoint.save(state, self._reading.trail())
        if self._recording:
            self._recording.count_activity()

    def _tend(self) -> None:
        """Say each warning once when it begins, and once when it is over."""
        said = {"drift": self._drift.warning, "silence": self._silence.warning}
        warnings = {k: text for k, text in (said | {"model": self._supply.warning}).items() if text}
        for kind in warnings.keys() - self._warnings.keys():
            log.warning("%s", warnings[kind])
        for kind in (self._warnings.keys() - warnings.keys()) & _RECOVERIES.keys():
            log.info("%s", _RECOVERIES[kind])
        self._warnings = warnings
        if time.monotonic() >= self._skips_due and self.summary.rows_skipped > self._skips_told:
            for line in self.summary.skipped_lines():
                log.warning("%s", line)
            self._skips_due = time.monotonic() + _SKIPS_EVERY
            self._skips_told = self.summary.rows_skipped
        if self._recording:
            self._recording.tend(self.tally.flows, list(warnings.values()))

    def _finish(self) -> None:
        """Report open incidents as ended, yet save them open: a restart carries them on."""
        still_open = self._incidents.state
        shown, hidden = self._incidents.finish()
        self._notify(shown)
        self._reported = {alert.id for alert in shown}
        self._drift.conclude()
        self._tend()
        self._save(still_open)
        if self._recording:
            warnings = list(self._warnings.values())
            self._recording.finish(shown + hidden, self._supply.version, self.tally.flows, warnings)
