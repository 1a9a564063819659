"""Package exports that load on first use, so a quick command never pays for numba or polars."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def exports(package: str, **modules: list[str]) -> Callable[[str], Any]:
    """A module `__getattr__` that finds each name in the submodule that lists it."""
    homes = {name: module for module, names in modules.items() for name in names}

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"{package}.{homes[name]}"), name)

    return find
