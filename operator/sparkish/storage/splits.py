"""Divides input files among partitions, with the same boundaries as Hadoop's input formats."""

import logging
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from types import MappingProxyType
from typing import NamedTuple

from sparkish.settings import storage as settings
from sparkish.storage.compression import is_compressed
from sparkish.storage.input_file import InputFile

# A file's last split may be this factor longer than the others, so that it is never tiny.
_SPLIT_SLOP = 1.1


class Split(NamedTuple):
    """The byte range `[start, end)` of `file`. Each format defines which records belong to a range."""

    file: InputFile
    start: int
    end: int


# The splits of each partition of an RDD.
Partitions = Sequence[Sequence[Split]]


def skip_empty_files(files: Sequence[InputFile]) -> Iterator[InputFile]:
    """Yield `files` without the empty ones.

    An empty `part-*` file or sole input is kept: if its format has a header, it is reported as truncated.
    """
    for file in files:
        if file.size or len(files) == 1 or posixpath.basename(file.path).startswith("part-"):
            yield file
        elif is_compressed(file.url):
            logging.getLogger("sparkish").warning("Skipped %s, which has 0 bytes.", file.url)


def split_text_files(files: Sequence[InputFile], min_partitions: int, conf: Mapping[str, str]) -> Partitions:
    """Return the partitions of `textFile`, with one split each."""
    files = [file.add_tail_checksum() for file in skip_empty_files(files)]
    return [[split] for split in split_files(files, min_partitions, settings.MIN_SPLIT_SIZE.read(conf))]


def split_record_files(files: Sequence[InputFile], length: int, conf: Mapping[str, str]) -> Partitions:
    """Return the partitions of `binaryRecords`, with each split size a multiple of the record `length`."""
    min_size, max_size = settings.MIN_SPLIT_SIZE.read(conf), settings.MAX_SPLIT_SIZE.read(conf)
    splits = []
    for file in skip_empty_files(files):
        size = max(min_size, min(file.filesystem.block_size, max_size or file.filesystem.block_size))
        splits += split_by_size(max(1, size // length) * length, [file.add_tail_checksum()])
    return [[split] for split in splits]


def split_files(files: Sequence[InputFile], min_partitions: int, min_size: int = 1) -> list[Split]:
    """Split `files` as Hadoop does: every total size / `min_partitions` bytes.

    That split size is capped at the file system's block size, and then raised to at least `min_size`.
    """
    goal_size = sum(file.size for file in files) // max(int(min_partitions), 1)
    return [
        split
        for file in files
        for split in split_by_size(max(1, min_size, min(goal_size, file.filesystem.block_size)), [file])
    ]


def split_by_size(size: int, files: Sequence[InputFile]) -> list[Split]:
    """Divide each of `files` into splits of `size` bytes.

    An empty file has no split. A compressed file has exactly one, even if it is empty, which is corruption.
    """
    splits = []
    for file in files:
        if is_compressed(file.url):
            splits.append(Split(file, 0, file.size))
            continue
        start = 0
        while (file.size - start) / size > _SPLIT_SLOP:
            splits.append(Split(file, start, start + size))
            start += size
        if start < file.size:
            splits.append(Split(file, start, file.size))
    return splits


def group_text_files(files: Sequence[InputFile], min_partitions: int) -> Partitions:
    """Return the partitions of `wholeTextFiles`: about `min_partitions` groups of whole files."""
    total_size = sum(file.size for file in files)
    return list(_group_files(files, -(-total_size // max(min_partitions, 1))))


def group_binary_files(
    files: Sequence[InputFile], parallelism: int, conf: Mapping[str, str] = MappingProxyType({})
) -> Partitions:
    """Return the partitions of `binaryFiles`: groups of whole files, sized by Spark's formula."""
    open_cost, max_size = settings.OPEN_COST_BYTES.read(conf), settings.MAX_PARTITION_BYTES.read(conf)
    total_cost = sum(file.size + open_cost for file in files)
    return list(_group_files(files, min(max_size, max(open_cost, total_cost // parallelism))))


def _group_files(files: Sequence[InputFile], target_size: int) -> Iterator[list[Split]]:
    """Yield groups of consecutive whole files. A group ends when it reaches `target_size` bytes.

    All files of a group are on one host, so that its task can run there.
    """
    for _, host_files in groupby(files, lambda file: file.filesystem.host):
        group: list[Split] = []
        size = 0
        for file in host_files:
            group.append(Split(file, 0, file.size))
            size += file.size
            if size >= target_size > 0:
                yield group
                group, size = [], 0
        if group:
            yield group
