"""The only owner of stored state."""

from siftwatch.workspace.status import Status
from siftwatch.workspace.store.questions import Question
from siftwatch.workspace.workspace import Added, Workspace

__all__ = ["Added", "Question", "Status", "Workspace"]
