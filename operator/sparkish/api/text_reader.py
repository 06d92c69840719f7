"""`spark.read.text(...).rdd`, the one DataFrame call that works without the `sql` extra."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from sparkish.api.context import SparkContext
from sparkish.api.row import Row, build_text_row
from sparkish.api.sql_extra import raise_extra_missing

if TYPE_CHECKING:
    from sparkish.api.rdd.files import StrPath
    from sparkish.api.rdd.rdd import RDD


class _MissingSqlMembers:
    """Makes each undefined public attribute raise an `UnsupportedError` that names the extra."""

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(f"{type(self).__name__} has no attribute {name}: there is no JVM behind it.")
        raise_extra_missing(f"{type(self).__name__}.{name}")


class DataFrame(_MissingSqlMembers):
    """The result of `read.text`. It supports only `rdd`."""

    def __init__(self, rdd: RDD[Row]) -> None:
        self.rdd = rdd


class DataFrameReader(_MissingSqlMembers):
    """`spark.read`. It supports only `text`."""

    def __init__(self, context: SparkContext) -> None:
        self._context = context

    def text(
        self,
        paths: StrPath | Sequence[StrPath],
        wholetext: bool = False,
        lineSep: str | None = None,
        **options: Any,
    ) -> DataFrame:
        """Read one row per line, or per file with `wholetext`. `lineSep` replaces the line separators."""
        from sparkish.api.rdd.files import read_text_table

        if lineSep == "":
            raise ValueError("lineSep cannot be empty.")
        for name, value in options.items():
            if value is not None:
                raise_extra_missing(f"The option {name} of read.text")
        path_list: Sequence[StrPath] = [paths] if isinstance(paths, str | os.PathLike) else paths
        return DataFrame(read_text_table(self._context, path_list, wholetext, lineSep).map(build_text_row))
