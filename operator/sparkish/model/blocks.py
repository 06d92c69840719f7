"""Identifiers of the shuffle outputs and cached partitions that executors store."""

from typing import Literal

StorageKind = Literal["shuffle", "cache"]
# (kind, shuffle id or cache id): all map outputs of one shuffle, or all blocks of one cached RDD.
StorageKey = tuple[StorageKind, int]
# (cache id, partition)
CacheBlock = tuple[int, int]
# (shuffle id, id of the map task that wrote the file)
ShuffleFile = tuple[int, int]
