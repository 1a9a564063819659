"""Stored detectors, one file for each version that has been used to detect."""

from pathlib import Path
from typing import TYPE_CHECKING

from siftwatch.files import replacing

if TYPE_CHECKING:
    from siftwatch.learner.detector import Detector


class ModelStore:
    def __init__(self, workspace: Path) -> None:
        self.folder = workspace / "models"

    def path(self, version: int) -> Path:
        return self.folder / f"{version}.model"

    def save(self, version: int, detector: "Detector") -> None:
        from siftwatch.learner.packing import pack

        self.folder.mkdir(mode=0o700, exist_ok=True)
        with replacing(self.path(version)) as file:
            file.write(pack(detector))


def load_model(path: Path) -> "Detector":
    from siftwatch.learner.packing import unpack

    return unpack(path.read_bytes(), str(path))
