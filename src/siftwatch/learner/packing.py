"""A detector as bytes: a zip of NumPy arrays and one JSON document. Nothing in it is code."""

import io
import json
import zipfile
import zlib
from dataclasses import fields, is_dataclass
from typing import Any, get_args, get_type_hints

import numpy as np

from siftwatch.errors import SiftwatchError
from siftwatch.learner.detector import Detector
from siftwatch.learner.methods import find_method

FORMAT = 1
MOST_BYTES = 1 << 30  # unpacked


def pack(detector: Detector) -> bytes:
    arrays: dict[str, Any] = {}

    def flatten(value: Any) -> Any:
        if is_dataclass(value):
            return {field.name: getattr(value, field.name) for field in fields(value) if field.init}
        if isinstance(value, np.generic):
            return value.item()
        arrays[name := f"array{len(arrays)}"] = value
        return {"$array": name}

    document = json.dumps({"format": FORMAT, "detector": detector}, default=flatten)
    packed = io.BytesIO()
    np.savez_compressed(packed, allow_pickle=False, **arrays)
    with zipfile.ZipFile(packed, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("detector.json", document)
    return packed.getvalue()


def unpack(packed: bytes, name: str) -> Detector:
    """The detector in `packed`. Errors call it `name`."""
    try:
        with zipfile.ZipFile(io.BytesIO(packed)) as archive:
            if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
                raise SiftwatchError("it unpacks to more than 1 GB")
            document = json.loads(archive.read("detector.json"))
        if document["format"] > FORMAT:
            raise SiftwatchError("a newer siftwatch wrote it; upgrade to use it")
        stored = document["detector"]
        hints = get_type_hints(Detector) | {"model": find_method(stored["method"]).model_type}
        with np.load(io.BytesIO(packed), allow_pickle=False) as arrays:
            return Detector(**{key: _restore(stored[key], hints[key], arrays) for key in hints})
    except SiftwatchError as error:
        raise SiftwatchError(f"{name}: cannot use this model: {error}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError):
        raise SiftwatchError(f"{name}: not a siftwatch model, or a damaged one.") from None


def _restore(value: Any, hint: Any, arrays: Any) -> Any:
    """Only classes named in the source's own annotations are ever built."""
    kind: Any = next((option for option in (hint, *get_args(hint)) if is_dataclass(option)), None)
    if isinstance(value, list):
        return tuple(_restore(item, kind, arrays) for item in value)
    if not isinstance(value, dict):
        return value
    if isinstance(value.get("$array"), str):
        return arrays[value["$array"]]
    if kind is None:
        return {key: _restore(item, None, arrays) for key, item in value.items()}
    hints = get_type_hints(kind)
    return kind(**{key: _restore(item, hints[key], arrays) for key, item in value.items()})
