"""What a user can tell the readers. Free of heavy imports, so the command line can load it."""

from dataclasses import dataclass
from zoneinfo import ZoneInfo

from siftwatch.errors import SiftwatchError


@dataclass(frozen=True)
class ReadOptions:
    """Every field is optional: files are recognised by their content."""

    input_format: str | None = None
    timezone: str | None = None  # Of times written without a zone, such as "Europe/Prague".
    label: str | None = None  # The column that holds labels.
    ignore: tuple[str, ...] = ()  # Columns to drop.
    address: tuple[str, ...] = ()  # Columns that hold addresses, and so are never features.
    benign: str | None = None  # The label that means benign.

    def __post_init__(self) -> None:
        for field in ("ignore", "address"):  # JSON brings lists, and people bring one name.
            names = getattr(self, field) or ()
            object.__setattr__(self, field, (names,) if isinstance(names, str) else tuple(names))
        if self.timezone is not None:
            try:
                ZoneInfo(self.timezone)
            except (KeyError, ValueError, OSError):
                raise SiftwatchError(
                    f"{self.timezone!r} is not a time zone. Give a name such as Europe/Prague."
                ) from None
