"""Which files a table consists of: the listing of input paths, and the options that filter it."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote

import pyarrow as pa
from pyspark.sql.types import StructType

from sparkish.api.rdd.files import create_lister
from sparkish.errors import MissingFileError, UnsupportedError
from sparkish.sql.codegen.evaluation import evaluate_constant
from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.casts.explicit import build_cast
from sparkish.sql.functions.records.options import Options
from sparkish.sql.logical.builders import build_literal
from sparkish.sql.settings import SqlSettings
from sparkish.sql.sources.partition_discovery import discover_partitions
from sparkish.sql.types.constants import STRING, TIMESTAMP
from sparkish.storage.filesystem import resolve_url
from sparkish.storage.globs import matches_name
from sparkish.storage.input_file import InputFile
from sparkish.storage.listing import InputTree
from sparkish.storage.urls import is_inside, qualify_url, redact_url

if TYPE_CHECKING:
    from sparkish.api.context import SparkContext

# Hadoop's shell appends this to a file's name until it is complete.
_COPYING_SUFFIX = "._COPYING_"


class FileIndex(NamedTuple):
    """Files, and for each partition column an array in the engine representation with a value per file."""

    # The description in `explain`.
    location: str
    files: Sequence[InputFile]
    partition_schema: StructType
    partition_values: Sequence[pa.Array]

    def select_files(self, indexes: Sequence[int]) -> FileIndex:
        # `pa.array` imports pandas, which a query of unpartitioned files does not need.
        index_array = pa.array(indexes, pa.int64()) if self.partition_values else None
        return self._replace(
            files=[self.files[index] for index in indexes],
            partition_values=[values.take(index_array) for values in self.partition_values],
        )


def list_file_index(
    context: SparkContext,
    settings: SqlSettings,
    paths: Sequence[str],
    user_schema: StructType | None,
    options: Options,
) -> FileIndex:
    """List `paths`. A partition column has its type in `user_schema`, if it is there."""
    try:
        trees = list(create_lister(context).list_trees(paths, "recurse"))
    except MissingFileError as error:
        # Programs test for the text "Path does not exist".
        raise AnalysisError("PATH_NOT_FOUND", str(error).replace("Input path", "Path", 1)) from None
    trees = [InputTree(root, _filter_files(files, options, settings)) for root, files in trees]
    location = ", ".join(map(redact_url, paths[:3])) + (", ..." if len(paths) > 3 else "")
    files = [file for tree in trees for file in tree.files]
    if options.get_boolean("recursiveFileLookup", False):
        return FileIndex(location, files, StructType(), [])
    base_directories = _find_base_directories(context, trees, options.find("basePath"))
    directories = [posixpath.dirname(file.path) for file in files]
    partitions = discover_partitions(
        list(dict.fromkeys(directories)), base_directories, user_schema, settings
    )
    if not partitions.schema:
        # As in Spark, a subdirectory that is not a partition is not read.
        files = [
            file
            for root, tree_files in trees
            for file in tree_files
            if not root.is_directory or posixpath.dirname(file.path) == root.path
        ]
        return FileIndex(location, files, StructType(), [])
    row_indexes = {directory: index for index, directory in enumerate(partitions.directories)}
    files = [file for file, directory in zip(files, directories, strict=True) if directory in row_indexes]
    indexes = pa.array([row_indexes[directory] for directory in directories if directory in row_indexes])
    return FileIndex(location, files, partitions.schema, [array.take(indexes) for array in partitions.values])


def format_file_uri(file: InputFile) -> str:
    """Return the URL of `file` as Spark reports it: percent-encoded, with three slashes for a local file."""
    url = file.url
    if url.startswith("file:") and not url.startswith("file://"):
        url = f"file://{url.removeprefix('file:')}"
    return "".join(
        quote(character, safe="/:@!$&'()*+,;=~") if character.isascii() else character for character in url
    )


def _filter_files(files: Sequence[InputFile], options: Options, settings: SqlSettings) -> list[InputFile]:
    selected = [file for file in files if not file.path.endswith(_COPYING_SUFFIX)]
    if pattern := options.find("pathGlobFilter"):
        selected = [file for file in selected if matches_name(posixpath.basename(file.path), pattern)]
    for name, sign in (("modifiedAfter", 1), ("modifiedBefore", -1)):
        if options.find(name) is not None:
            threshold = _parse_time_option(name, options, settings)
            selected = [file for file in selected if sign * (_get_modification_time(file) - threshold) > 0]
    return selected


def _parse_time_option(name: str, options: Options, settings: SqlSettings) -> float:
    """Return the value of a timestamp option in seconds since the epoch."""
    text = build_literal(options.find(name), STRING)
    microseconds: int | None = evaluate_constant(build_cast(text, TIMESTAMP, settings, "try"))
    if microseconds is None:
        raise options.build_error(name, "a timestamp such as 2024-01-31T08:30:00")
    return microseconds / 1e6


def _get_modification_time(file: InputFile) -> float:
    if file.modification_time is None:
        raise UnsupportedError(
            f"modifiedBefore and modifiedAfter are not supported for {file.url}: it has no modification time."
        )
    return file.modification_time


def _find_base_directories(
    context: SparkContext, trees: Sequence[InputTree], base_url: str | None
) -> set[str]:
    """Return the directories at which partition discovery stops."""
    if base_url is None:
        return {root.path if root.is_directory else posixpath.dirname(root.path) for root, _ in trees}
    conf = context._driver.conf
    _, base_directory = resolve_url(qualify_url(base_url, conf), conf)
    for root, _ in trees:
        if not is_inside(root.path, base_directory):
            raise AnalysisError(
                "INVALID_OPTION_VALUE",
                f"The option basePath={redact_url(base_url)} is not a parent of {root.path}.",
            )
    return {base_directory}
