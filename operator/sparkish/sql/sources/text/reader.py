"""The `SplitReader` of all text formats, which streams parsed records into DuckDB."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple, Protocol

import numpy as np
import numpy.typing as npt
import pyarrow as pa
from pyspark.sql.types import StructType

from sparkish.compute.runtime import record_input
from sparkish.errors import UnsupportedError
from sparkish.sql.errors import EvaluationError
from sparkish.sql.execution.stage import TaskSession
from sparkish.sql.functions.records.parsed_records import ParsedRecords
from sparkish.sql.sources.file_format import FileErrorPolicy
from sparkish.sql.sources.text.chunks import ChunkGroup, TextLayout, group_chunks
from sparkish.sql.types.constants import INT
from sparkish.sql.types.engine import build_engine_schema
from sparkish.storage.splits import Split

# The index of the split of all rows of a batch, or an array with that of each row.
_SplitIndexes = int | npt.NDArray[np.int64]


class RecordParser(Protocol):
    """Reads the chosen columns of a format's records. It is picklable."""

    @property
    def layout(self) -> TextLayout: ...

    def read_chunks(self, split: Split) -> Iterable[bytes]:
        """Return the text of the records of `split`, without a header."""

    def parse_chunks(self, chunks: Iterable[bytes]) -> Iterable[ParsedRecords]:
        """Return the records in `chunks`, which are all chunks of a file if `layout.is_whole_file`."""

    def may_expand_lines(self, chunk: bytes) -> bool:
        """Return whether one of the lines of `chunk` may have several records."""


class RecordReader(NamedTuple):
    schema: StructType
    parser: RecordParser
    error_policy: FileErrorPolicy

    def __call__(self, session: TaskSession, splits: Sequence[Split]) -> str:
        arrow_schema = build_engine_schema([*(field.dataType for field in self.schema), INT])
        return session.register_batches(self._read_batches(splits, arrow_schema), arrow_schema)

    def _read_batches(self, splits: Sequence[Split], arrow_schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        for (columns, row_count, _), split_indexes in self._parse_splits(splits):
            if row_count:
                record_input(row_count=row_count)
                index_array = pa.array(np.full(row_count, split_indexes, np.int32))
                yield pa.record_batch([*columns, index_array], schema=arrow_schema)

    def _parse_splits(self, splits: Sequence[Split]) -> Iterator[tuple[ParsedRecords, _SplitIndexes]]:
        def read_chunks(split: Split) -> Iterator[bytes]:
            with self._handle_errors(split):
                yield from self.parser.read_chunks(split)

        def parse_chunks(index: int, chunks: Iterable[bytes]) -> Iterator[tuple[ParsedRecords, int]]:
            with self._handle_errors(splits[index]):
                yield from ((records, index) for records in self.parser.parse_chunks(chunks))

        if self.parser.layout.is_whole_file:
            for index, split in enumerate(splits):
                yield from parse_chunks(index, self.parser.read_chunks(split))
            return
        for group in group_chunks(self.parser.layout, splits, read_chunks):
            if len(group) > 1 and (results := self._parse_group(group)):
                yield from results
            else:
                for index, chunk in group:
                    yield from parse_chunks(index, [chunk])

    def _parse_group(self, group: ChunkGroup) -> list[tuple[ParsedRecords, _SplitIndexes]] | None:
        """Parse several chunks at once. Return None unless each line is one row, so its split is known."""
        indexes, chunks = zip(*group, strict=True)
        text = b"\n".join(chunks)
        if self.parser.may_expand_lines(text):
            return None
        row_indexes = np.repeat(indexes, [chunk.count(b"\n") + 1 for chunk in chunks])
        # The caller raises the error again, after the rows before it, and with the name of its file.
        with suppress(EvaluationError, UnsupportedError):
            pieces = list(self.parser.parse_chunks([text]))
            ends = np.cumsum([0, *(piece.row_count for piece in pieces)])
            if ends[-1] == len(row_indexes):
                return list(zip(pieces, np.split(row_indexes, ends[1:-1]), strict=True))
        return None

    @contextmanager
    def _handle_errors(self, split: Split) -> Iterator[None]:
        try:
            with self.error_policy.handle_errors():
                yield
        except EvaluationError as error:
            if error.condition.startswith("FAILED_READ_FILE"):
                raise
            raise EvaluationError(
                "FAILED_READ_FILE.NO_HINT", f"Cannot read {split.file.url}: {error}"
            ) from None
