"""Groups of rows for users' functions: the column that identifies a group, and the splitting of a stream."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from operator import itemgetter

import pyarrow as pa

from sparkish.sql.codegen.expressions import build_sort_key
from sparkish.sql.logical.expressions import Alias, Expression, SortOrder, create_alias


def create_group_id(keys: Sequence[Expression]) -> Alias:
    """Return a binary column that is equal in the rows where all `keys` are."""
    return create_alias(build_sort_key([SortOrder(key) for key in keys]), "group_id")


def split_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[Iterator[pa.RecordBatch]]:
    """Yield the batches of each run of rows with the same group id, which is the last column."""
    for _, pieces in groupby(_split_batches(batches), itemgetter(0)):
        yield map(itemgetter(1), pieces)


def _split_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[bytes, pa.RecordBatch]]:
    # Slow to import.
    import pyarrow.compute as pc

    for batch in batches:
        group_ids = batch.column(batch.num_columns - 1)
        last_indexes = pc.indices_nonzero(pc.not_equal(group_ids[1:], group_ids[:-1])).to_pylist()
        for start, end in pairwise([0, *(index + 1 for index in last_indexes), len(batch)]):
            yield group_ids[start].as_py(), batch[start:end]
