"""A detector as bytes: a zip of NumPy arrays and one JSON document. Nothing in it is code."""

import io
import json
import zipfile
from dataclasses import fields, is_dataclass
from types import NoneType
from typing import Any, get_args, get_origin, get_type_hints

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
        stored.setdefault("baseline", stored.get("norms"))
        hints = get_type_hints(Detector) | {"model": find_method(stored["method"]).model_type}
        with np.load(io.BytesIO(packed), allow_pickle=False) as arrays:
            return Detector(**{key: _restore(stored[key], hints[key], arrays) for key in hints})
    except SiftwatchError as error:
        raise SiftwatchError(f"{name}: cannot use this model: {error}") from None
    except Exception:  # damage to a zip's index or an array's header can raise nearly anything
        raise SiftwatchError(f"{name}: not a siftwatch model, or a damaged one.") from None


def _restore(value: Any, hint: Any, arrays: Any) -> Any:
    """The value as the type that the source's own annotation names. Nothing else is ever built."""
    origin, parts = get_origin(hint), get_args(hint)
    if NoneType in parts:
        return None if value is None else _restore(value, parts[0], arrays)
    if isinstance(hint, type) and is_dataclass(hint):
        hints = get_type_hints(hint)
        return hint(**{key: _restore(item, hints[key], arrays) for key, item in value.items()})
    if origin is dict:
        return {key: _restore(item, parts[1], arrays) for key, item in value.items()}
    if origin is tuple and isinstance(value, list):
        kinds = parts[:1] * len(value) if parts[-1] is ... else parts
        return tuple(_restore(item, kind, arrays) for item, kind in zip(value, kinds, strict=True))
    if hint not in (bool, int, float, str):
        return arrays[value["$array"]]
    if hint(value) != value:
        raise TypeError(f"{value!r} is no {hint}")
    return hint(value)
