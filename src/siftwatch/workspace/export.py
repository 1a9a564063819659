"""One file for a sensor that has no workspace: a detector, and the suppression rules in force."""

import io
import json
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from siftwatch.alerts.rules import Rule
from siftwatch.errors import SiftwatchError
from siftwatch.files import replacing
from siftwatch.learner.detector import Detector
from siftwatch.learner.packing import pack, unpack
from siftwatch.workspace.models import read_model

_RULES = "rules.json"


def export_model(detector: Detector, rules: Sequence[Rule], path: Path) -> None:
    packed = io.BytesIO(pack(detector))
    with zipfile.ZipFile(packed, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(_RULES, json.dumps([asdict(rule) for rule in rules]))
    with replacing(path) as file:
        file.write(packed.getvalue())


def load_exported(path: Path) -> tuple[Detector, list[Rule]]:
    packed = read_model(path)
    detector = unpack(packed, str(path))
    try:
        with zipfile.ZipFile(io.BytesIO(packed)) as archive:
            listed = json.loads(archive.read(_RULES)) if _RULES in archive.namelist() else []
        return detector, [Rule(**rule) for rule in listed]
    except (zipfile.BadZipFile, zlib.error, TypeError, ValueError, RecursionError):
        raise SiftwatchError(f"{path}: this model's suppression rules are damaged.") from None
