"""Connects RDDs to the storage layer: RDDs that read files, saves, and checkpoint files."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from sparkish.api.jobs import run_job
from sparkish.api.rdd.planning import build_compute_function, get_call_site
from sparkish.api.rdd.rdd import RDD
from sparkish.compute.plan.dataset import Dataset
from sparkish.errors import CorruptFileError, MissingFileError
from sparkish.settings import storage as settings
from sparkish.storage import splits
from sparkish.storage.committer import OutputCommitter
from sparkish.storage.compression import Codec, get_codec
from sparkish.storage.filesystem import resolve_url
from sparkish.storage.formats import binary, pickles, text
from sparkish.storage.input_file import InputFile
from sparkish.storage.listing import InputLister, SubdirectoryPolicy
from sparkish.storage.output_layout import AppAttempt
from sparkish.storage.splits import Partitions, Split
from sparkish.storage.task_io import (
    RowEncoder,
    SplitReader,
    read_partition,
    read_skipping_errors,
    save_partition,
)
from sparkish.storage.urls import qualify_url, redact_url

if TYPE_CHECKING:
    from sparkish.api.context import SparkContext

StrPath = str | os.PathLike[str]


def read_text_lines(context: SparkContext, path: StrPath, min_partitions: int, use_unicode: bool) -> RDD[Any]:
    """Return the RDD of `SparkContext.textFile`."""
    conf = context._driver.conf
    split_files = partial(splits.split_text_files, min_partitions=min_partitions, conf=conf)
    delimiter = settings.read_record_delimiter(conf)
    read_split = partial(text.read_lines, use_unicode=use_unicode, delimiter=delimiter)
    return _create_lazy_rdd(context, path, split_files, read_split)


def read_text_table(
    context: SparkContext, paths: Sequence[StrPath], is_whole_text: bool, delimiter: str | None
) -> RDD[str]:
    """Return the values of `spark.read.text`: one per line, or one per file if `is_whole_text`.

    Unlike in `textFile`, the files are listed at once, a comma is a literal character of a path, and
    `key=value` partition directories are searched.
    """
    conf, locations = context._driver.conf, [os.fspath(path) for path in paths]
    files = create_lister(context).list_files(locations, "partitions")
    read_split: SplitReader
    if is_whole_text:
        partitions = splits.group_text_files(files, context.defaultParallelism)
        read_split = partial(text.read_whole_text_row, use_unicode=True)
    else:
        partitions = splits.split_text_files(files, context.defaultParallelism, conf)
        read_split = partial(text.read_lines, use_unicode=True, delimiter=delimiter)
    read_split = _skip_ignored_errors(
        read_split, settings.SQL_IGNORE_CORRUPT_FILES.read(conf), settings.SQL_IGNORE_MISSING_FILES.read(conf)
    )
    name = ",".join(map(redact_url, locations))
    rdd = RDD._from_dataset(
        context, build_input_dataset(context, name, partitions, read_split, [get_call_site()])
    )
    return rdd.values() if is_whole_text else rdd


def read_whole_text_files(
    context: SparkContext, path: StrPath, min_partitions: int, use_unicode: bool
) -> RDD[Any]:
    """Return the RDD of `SparkContext.wholeTextFiles`."""
    group_files = partial(splits.group_text_files, min_partitions=min_partitions)
    read_split = partial(text.read_whole_text_row, use_unicode=use_unicode)
    return _create_lazy_rdd(context, path, group_files, read_split, "skip")


def read_binary_files(context: SparkContext, path: StrPath, min_partitions: int) -> RDD[Any]:
    """Return the RDD of `SparkContext.binaryFiles`."""
    parallelism = max(min_partitions, context.defaultParallelism)
    group_files = partial(splits.group_binary_files, parallelism=parallelism, conf=context._driver.conf)
    return _create_lazy_rdd(context, path, group_files, binary.read_whole_file, "skip")


def read_binary_records(context: SparkContext, path: StrPath, record_length: int) -> RDD[Any]:
    """Return the RDD of `SparkContext.binaryRecords`."""
    if not isinstance(record_length, int) or record_length < 1:
        raise ValueError(f"recordLength must be a positive integer number of bytes, not {record_length!r}.")
    split_files = partial(splits.split_record_files, length=record_length, conf=context._driver.conf)
    return _create_lazy_rdd(context, path, split_files, partial(binary.read_records, length=record_length))


def read_pickle_files(context: SparkContext, path: StrPath, min_partitions: int) -> RDD[Any]:
    """Return the RDD of `SparkContext.pickleFile`."""
    split_files = partial(
        pickles.split_pickle_files, min_partitions=min_partitions, conf=context._driver.conf
    )
    return _create_lazy_rdd(context, path, split_files, pickles.read_pickles)


def save_text(rdd: RDD[Any], path: StrPath, codec_class: str | None) -> None:
    """Save one line per row, compressed with `codec_class` or else as the settings specify."""
    conf = rdd.context._driver.conf
    if not codec_class and settings.COMPRESS_OUTPUT.read(conf):
        codec_class = settings.OUTPUT_CODEC.read(conf)
    _save_partitions(rdd, path, text.encode_lines, get_codec(codec_class) if codec_class else None)


def save_pickles(rdd: RDD[Any], path: StrPath, batch_size: int) -> None:
    """Save the rows as pickle files. A `batch_size` of 0 or less lets the encoder size the batches."""
    _save_partitions(rdd, path, partial(pickles.encode_pickles, batch_size=max(batch_size, 0)))


def create_checkpoint_directory(context: SparkContext, parent_directory: StrPath) -> str:
    """Create a uniquely named subdirectory of `parent_directory`, and return its URL."""
    from uuid import uuid4

    conf = context._driver.conf
    filesystem, parent_path = resolve_url(qualify_url(os.fspath(parent_directory), conf), conf)
    directory = posixpath.join(parent_path, str(uuid4()))
    filesystem.make_directory(directory)
    return filesystem.get_url(directory)


def write_checkpoint(rdd: RDD[Any], path: str) -> Dataset:
    """Save `rdd` in the directory `path`, and return a dataset that reads the same partitions from there."""
    files = _save_partitions(rdd, path, partial(pickles.encode_pickles, batch_size=0), is_checkpoint=True)
    partitions = [[Split(file, 0, file.size)] for file in files]
    return build_input_dataset(rdd.context, path, partitions, pickles.read_pickles)


def create_lister(context: SparkContext, ignore_missing: bool = False) -> InputLister:
    driver = context._driver
    return InputLister(
        driver.conf, driver.node_data_path, driver.list_node_files, ignore_missing=ignore_missing
    )


def _skip_ignored_errors(read_split: SplitReader, ignore_corrupt: bool, ignore_missing: bool) -> SplitReader:
    """Return `read_split`, wrapped to skip corrupt or missing files if those are to be ignored."""
    options = {CorruptFileError: ignore_corrupt, MissingFileError: ignore_missing}
    skipped_errors = tuple(error_type for error_type, is_skipped in options.items() if is_skipped)
    return partial(read_skipping_errors, read_split, skipped_errors) if skipped_errors else read_split


def _create_lazy_rdd(
    context: SparkContext,
    path: StrPath,
    build_partitions: Callable[[Sequence[InputFile]], Partitions],
    read_split: SplitReader,
    subdirectory_policy: SubdirectoryPolicy = "reject",
) -> RDD[Any]:
    """Return an RDD of the files at `path`. As in PySpark, they are listed when its partitions are needed."""
    conf, location = context._driver.conf, os.fspath(path)
    ignore_missing = settings.IGNORE_MISSING_FILES.read(conf)
    name, lister = redact_url(location), create_lister(context, ignore_missing)
    read_split = _skip_ignored_errors(read_split, settings.IGNORE_CORRUPT_FILES.read(conf), ignore_missing)
    call_site = get_call_site()

    def list_input() -> Dataset:
        partitions = build_partitions(lister.list_files(location, subdirectory_policy))
        return build_input_dataset(context, name, partitions, read_split, [call_site])

    return RDD._from_unlisted_input(context, name, list_input)


def build_input_dataset(
    context: SparkContext,
    name: str,
    partitions: Partitions,
    read_split: SplitReader,
    call_sites: Sequence[str] = (),
) -> Dataset:
    """Return a dataset that reads `partitions`. A partition of node-local files prefers their node."""
    locations = [[host] if (host := partition[0].file.filesystem.host) else () for partition in partitions]
    compute_function = build_compute_function(context, partial(read_partition, partitions, read_split))
    return Dataset(
        name, len(partitions), compute_function, preferred_locations=locations, call_sites=call_sites
    )


def _save_partitions(
    rdd: RDD[Any], path: StrPath, encode: RowEncoder, codec: Codec | None = None, is_checkpoint: bool = False
) -> list[InputFile]:
    """Run a job that writes one file per partition to the directory `path`. Return the committed files."""
    driver = rdd.context._driver
    filesystem, directory = resolve_url(qualify_url(os.fspath(path), driver.conf), driver.conf)
    committer = OutputCommitter(
        filesystem,
        directory,
        AppAttempt(driver.app_uid, driver.attempt),
        "create" if is_checkpoint or settings.VALIDATE_OUTPUT.read(driver.conf) else "overwrite",
        mark_success=is_checkpoint or settings.WRITE_SUCCESS_MARKER.read(driver.conf),
    )
    with committer.abort_on_error():
        committer.setup_job()
        task_outputs = run_job(
            rdd,
            partial(save_partition, committer, encode, codec),
            checkpoint_dataset=rdd._get_dataset() if is_checkpoint else None,
        )
        return committer.commit_job(task_outputs)
