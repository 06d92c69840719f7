"""Spark's task locality levels."""

from enum import IntEnum


class Locality(IntEnum):
    """The distance between a task and its input, best first. A host is a node, and a rack is a zone."""

    PROCESS_LOCAL = 0
    NODE_LOCAL = 1
    NO_PREF = 2
    RACK_LOCAL = 3
    ANY = 4


# Module constants for per-task code, in which an attribute lookup on an enum class is slow.
PROCESS_LOCAL, NODE_LOCAL, NO_PREF, RACK_LOCAL, ANY = Locality
