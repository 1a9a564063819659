"""Progress of long work. Silent in a library call; the command line turns it on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_display: "Progress | None" = None


def show_on(display: "Progress | None") -> None:
    global _display
    _display = display


@contextmanager
def task(description: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
    """Show a bar while the block runs. Yields the function that advances it."""
    display = _display
    if display is None:
        yield lambda amount: None
        return
    bar = display.add_task(description, total=total)
    display.start()
    try:
        yield lambda amount: display.advance(bar, amount)
    finally:
        display.remove_task(bar)
        if not display.tasks:
            display.stop()
