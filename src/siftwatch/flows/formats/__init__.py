"""The formats. To add one, declare it in a file of its own and list it here."""

from collections.abc import Collection

from siftwatch.errors import SiftwatchError
from siftwatch.flows.formats.argus import ARGUS
from siftwatch.flows.formats.capture import CAPTURE
from siftwatch.flows.formats.converted import CONVERTED
from siftwatch.flows.formats.datasets import CICFLOWMETER, KDD, NSL_KDD, UNSW
from siftwatch.flows.formats.declaration import Sensor, Table
from siftwatch.flows.formats.nfdump import NFDUMP
from siftwatch.flows.formats.suricata import SURICATA, SURICATA_NETFLOW
from siftwatch.flows.formats.vpc import VPC
from siftwatch.flows.formats.zeek import ZEEK

Format = Sensor | Table

# The first that fits a file's columns reads it, and any columns make a table.
_IN_ORDER: tuple[Format, ...] = (
    *(CONVERTED, ZEEK, SURICATA, SURICATA_NETFLOW, NFDUMP, ARGUS, VPC, CAPTURE),
    *(NSL_KDD, KDD, UNSW, CICFLOWMETER, Table("table", "table")),
)
FORMATS = {format.name: format for format in _IN_ORDER}


def candidates(asked: str | None) -> list[Format]:
    """The formats that a file may have, given what the user said."""
    if asked is None:
        return list(FORMATS.values())
    if asked not in FORMATS:
        raise SiftwatchError(f"{asked!r} is not an input format. Choose from {', '.join(FORMATS)}.")
    return [FORMATS[asked]]


def sensor_of(names: Collection[str], asked: str | None, json: bool = False) -> Sensor | None:
    sensors = (format for format in candidates(asked) if isinstance(format, Sensor))
    return next((sensor for sensor in sensors if sensor.wrote(names, json)), None)
