"""The interface of a file format: how to read any list of files, and how to encode one file."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Protocol, TypeVar

import msgspec
import pyarrow as pa
from pyspark.sql.types import StructType

from sparkish.errors import CorruptFileError, MissingFileError
from sparkish.sql.errors import EvaluationError
from sparkish.sql.execution.stage import TaskSession
from sparkish.sql.logical.expressions import Expression
from sparkish.storage.input_file import InputFile
from sparkish.storage.splits import Split

T = TypeVar("T")


class ColumnStatistics(NamedTuple):
    """Estimates for one column of some files."""

    # The average size of a value in memory.
    value_bytes: float
    distinct_count: float | None = None
    value_range: tuple[float, float] | None = None


class SplitReader(Protocol):
    """Reads chosen columns in a task. It is picklable."""

    def __call__(self, session: TaskSession, splits: Sequence[Split]) -> str:
        """Return a `SELECT` of the rows of `splits`, in order.

        It has the chosen columns as `c0`, `c1`, ..., and then the row's index into `splits` as an integer.
        """


class FilePartitionReader(msgspec.Struct, frozen=True):
    """A `PartitionReader`. In `select_list`, the columns are named `d0`, `d1`, ... and `split_index`."""

    read_splits: SplitReader
    splits: Sequence[Split]
    data_column_count: int
    select_list: str

    def __call__(self, session: TaskSession) -> str:
        names = ", ".join([*(f"d{index}" for index in range(self.data_column_count)), "split_index"])
        return f"SELECT {self.select_list} FROM ({self.read_splits(session, self.splits)}) AS files({names})"


class FileFormat(Protocol):
    """A format with its options. Only the driver uses it."""

    @property
    def name(self) -> str: ...

    def has_parallel_reader(self, files: Sequence[InputFile]) -> bool:
        """Return whether DuckDB scans `files` with several threads."""

    def infer_schema(self, files: Sequence[InputFile]) -> StructType | None:
        """Return the schema of `files`, or None if they have none. This may run a job."""

    def check_schema(self, schema: StructType) -> None:
        """Raise if the format cannot read `schema`."""

    def split_file(self, file: InputFile, max_bytes: int) -> Sequence[Split]:
        """Return consecutive splits that cover `file`, of at most `max_bytes` where the format allows."""

    def estimate_rows(
        self, files: Sequence[InputFile], schema: StructType, column_indexes: Sequence[int]
    ) -> tuple[float, Sequence[ColumnStatistics]]:
        """Return the row count of `files`, and statistics for each of `column_indexes`, without a job."""

    def build_reader(self, schema: StructType, column_indexes: Sequence[int]) -> SplitReader: ...


class FileEncoder(NamedTuple):
    """How a format writes rows: the expressions to compute, and the conversion of their values to a file."""

    # The end of each file's name, such as `.snappy.parquet`.
    extension: str
    columns: Sequence[Expression]
    # Picklable. It takes the batches of one file, which may be none, and yields the file's bytes.
    encode: Callable[[Iterator[pa.RecordBatch]], Iterable[bytes]]


class FileErrorPolicy(NamedTuple):
    """Whether the rest of a corrupt or missing file is skipped with a warning."""

    ignores_corrupt: bool = False
    ignores_missing: bool = False

    def call(self, function: Callable[[Split], T], split: Split) -> T | None:
        """Return `function(split)`, or None if its error is ignored."""
        with self.handle_errors():
            return function(split)
        return None

    @contextmanager
    def handle_errors(self) -> Iterator[None]:
        """Suppress the ignored errors of reading one file, and give the others Spark's conditions."""
        try:
            yield
        except (CorruptFileError, MissingFileError) as error:
            is_missing = isinstance(error, MissingFileError)
            if not (self.ignores_missing if is_missing else self.ignores_corrupt):
                subcondition = "FILE_NOT_EXIST" if is_missing else "NO_HINT"
                raise EvaluationError(f"FAILED_READ_FILE.{subcondition}", str(error)) from None
            logging.getLogger("sparkish").warning("Skipped the rest of an input file: %s", error)
