"""The only owner of stored state."""

from siftwatch.workspace.questions import Question
from siftwatch.workspace.workspace import Added, Status, Workspace

__all__ = ["Added", "Question", "Status", "Workspace"]
