"""PySpark's storage levels.

At every level a cached block is one file on its executor, which the page cache keeps in memory if it fits.
"""

from dataclasses import astuple, dataclass
from typing import ClassVar

from sparkish.api.library_helpers import PySparkReplacement


@dataclass(frozen=True, repr=False)
class StorageLevel(PySparkReplacement):
    """The argument of `RDD.persist`. The flags are recorded, and do not affect how blocks are stored."""

    useDisk: bool
    useMemory: bool
    useOffHeap: bool
    deserialized: bool
    replication: int = 1

    NONE: ClassVar["StorageLevel"]
    DISK_ONLY: ClassVar["StorageLevel"]
    DISK_ONLY_2: ClassVar["StorageLevel"]
    DISK_ONLY_3: ClassVar["StorageLevel"]
    MEMORY_ONLY: ClassVar["StorageLevel"]
    MEMORY_ONLY_2: ClassVar["StorageLevel"]
    MEMORY_AND_DISK: ClassVar["StorageLevel"]
    MEMORY_AND_DISK_2: ClassVar["StorageLevel"]
    MEMORY_AND_DISK_DESER: ClassVar["StorageLevel"]
    OFF_HEAP: ClassVar["StorageLevel"]

    def __repr__(self) -> str:
        return f"StorageLevel{astuple(self)}"

    def __str__(self) -> str:
        media = {"Disk": self.useDisk, "Memory": self.useMemory, "OffHeap": self.useOffHeap}
        encoding = "Deserialized" if self.deserialized else "Serialized"
        return " ".join([*filter(media.get, media), encoding, f"{self.replication}x Replicated"])


StorageLevel.NONE = StorageLevel(False, False, False, False)
StorageLevel.DISK_ONLY = StorageLevel(True, False, False, False)
StorageLevel.DISK_ONLY_2 = StorageLevel(True, False, False, False, 2)
StorageLevel.DISK_ONLY_3 = StorageLevel(True, False, False, False, 3)
StorageLevel.MEMORY_ONLY = StorageLevel(False, True, False, False)
StorageLevel.MEMORY_ONLY_2 = StorageLevel(False, True, False, False, 2)
StorageLevel.MEMORY_AND_DISK = StorageLevel(True, True, False, False)
StorageLevel.MEMORY_AND_DISK_2 = StorageLevel(True, True, False, False, 2)
StorageLevel.MEMORY_AND_DISK_DESER = StorageLevel(True, True, False, True)
StorageLevel.OFF_HEAP = StorageLevel(True, True, True, False)
