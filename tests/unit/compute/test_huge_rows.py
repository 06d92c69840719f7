"""Each operator's traced memory stays within its budget when a few rows, at any position, are huge."""

import tracemalloc
from itertools import islice
from operator import add
from random import Random
from types import SimpleNamespace

import numpy
import pytest

from sparkish.compute.runtime import worker_state
from sparkish.compute.serialization.codec import encode_rows
from sparkish.compute.shuffle import aggregator, exchange, grouping, sorter
from sparkish.compute.shuffle.hashing import portable_hash
from sparkish.compute.shuffle.partition_buffer import decode_pair_batches
from sparkish.compute.sizing.batches import batch_first_two_fields, batch_pairs
from sparkish.compute.spill import SpillFile, decode_stream, encode_stream, materialize_rows
from sparkish.storage.formats.pickles import encode_pickles

BUDGET_BYTES = 2 << 20
HUGE_BYTES = 128 << 10
ROW_COUNT = 4000
# The huge rows together take six times the budget.
HUGE_ROW_INDEXES = {
    "random": set(Random(1).sample(range(ROW_COUNT), 96)),
    "periodic": set(range(7, ROW_COUNT, 41)),
    "run": set(range(2000, 2096)),
}
NESTINGS = {
    "list": lambda data: [0] * 13 + [data] + [0] * 16,
    "dict": lambda data: {**dict.fromkeys(range(30)), "data": data},
    "object": lambda data: SimpleNamespace(parts=[[[[[[[(1, data)]]]]]]]),
    "array": lambda data: numpy.frombuffer(data, numpy.uint8),
    "integer": int.from_bytes,
    "text": lambda data: data.decode("latin-1"),
}


@pytest.fixture(autouse=True)
def set_budget(spill_files):
    worker_state.task.memory_budget = BUDGET_BYTES


def generate_payloads(distribution):
    """Yield distinct byte strings that do not compress."""
    rng = Random(0)
    huge_payload = rng.randbytes(HUGE_BYTES)
    for index in range(ROW_COUNT):
        yield rng.randbytes(8) + (huge_payload if index in HUGE_ROW_INDEXES[distribution] else b"")


def shuffle_batches(batches):
    file, extents = SpillFile(), []
    writer = SimpleNamespace(write=lambda _, chunk: extents.append(file.write(chunk)), commit=lambda: None)
    worker_state.task.create_shuffle_writer = lambda _: writer
    exchange.write_pair_batches(batches, 0, 1, portable_hash)
    return decode_pair_batches(file.read(extents))


def combine_pairs(pairs, create=None, merge_value=aggregator.keep_first, merge=aggregator.keep_first):
    return aggregator.merge_combiners(
        shuffle_batches(aggregator.combine_map_side(pairs, create, merge_value)), merge
    )


def group_pairs(*inputs):
    openers = [lambda pairs=pairs: shuffle_batches(batch_first_two_fields(pairs)) for pairs in inputs]
    return grouping.group_inputs(None, 0, *openers)


def key_by_remainder(values):
    return ((index % 300, value) for index, value in enumerate(values))


def append_item(items, item):
    items.append(item)
    return items


def add_item(items, item):
    items.add(item)
    return items


def count_items(groups):
    return sum(len(items) for _, items in groups)


def count_rows(rows):
    return sum(1 for _ in rows)


def count_cached_rows(rows):
    file = SpillFile()
    return count_rows(decode_stream(file.read([file.write(chunk) for chunk in encode_stream(rows)])))


def count_merged_payloads(payloads, zero, fold, merge):
    """The values are None: the combiners get their data from `fold`."""
    pairs = key_by_remainder([None] * ROW_COUNT)

    def fold_payload(combiner, _):
        return fold(combiner, next(payloads))

    return count_items(
        combine_pairs(pairs, aggregator.build_combiner_factory(zero, fold_payload), fold_payload, merge)
    )


# Each operator returns its number of output rows.
VALUE_OPERATORS = {
    "reduce": lambda values: count_rows(combine_pairs(enumerate(values))),
    "aggregate": lambda values: count_items(
        combine_pairs(key_by_remainder(values), lambda value: [value], append_item, add)
    ),
    "group": lambda values: count_items(
        grouping.emit_groups(group_pairs(key_by_remainder(values)), lambda group: group)
    ),
    "join": lambda values: count_rows(
        grouping.emit_joined_rows(
            group_pairs(key_by_remainder(range(300)), key_by_remainder(values)), False, False
        )
    ),
    "sort": lambda values: count_rows(
        sorter.sort_pairs(shuffle_batches(batch_pairs(key_by_remainder(values))), None, True)
    ),
    "materialize": lambda values: count_rows(materialize_rows(values)),
    "cache": count_cached_rows,
}
OTHER_OPERATORS = {
    "distinct": lambda keys: count_rows(combine_pairs((key, None) for key in keys)),
    "distinct tuples": lambda keys: count_rows(combine_pairs(((1, key), None) for key in keys)),
    "group by key": lambda keys: count_items(
        grouping.emit_groups(group_pairs((key, 1) for key in keys), list)
    ),
    "sort by key": lambda keys: count_rows(
        sorter.sort_pairs(batch_pairs((key, 1) for key in keys), None, False)
    ),
    "created combiners": lambda payloads: count_rows(
        combine_pairs(enumerate(range(ROW_COUNT)), lambda _: next(payloads))
    ),
    "growing lists": lambda payloads: count_merged_payloads(payloads, [], append_item, add),
    "growing bytes": lambda payloads: count_merged_payloads(payloads, b"", add, add) % HUGE_BYTES // 8,
}


def assert_within_budget(function, expected):
    tracemalloc.start()
    try:
        assert function() == expected
        assert tracemalloc.get_traced_memory()[1] < 2 * BUDGET_BYTES
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("distribution", HUGE_ROW_INDEXES)
@pytest.mark.parametrize("operator", VALUE_OPERATORS | OTHER_OPERATORS)
def test_an_operator_stays_within_its_budget(operator, distribution):
    count_output = (VALUE_OPERATORS | OTHER_OPERATORS)[operator]
    assert_within_budget(lambda: count_output(generate_payloads(distribution)), ROW_COUNT)


@pytest.mark.parametrize("nesting", NESTINGS)
@pytest.mark.parametrize("operator", ["aggregate", "sort", "cache"])
def test_a_nested_huge_field_is_counted(operator, nesting):
    def count_output():
        return VALUE_OPERATORS[operator](map(NESTINGS[nesting], islice(generate_payloads("run"), 1850, 2150)))

    # Compiling the loop for a wide row takes as much memory as this test's budget, once per process.
    count_output()
    assert_within_budget(count_output, 300)


def test_data_that_a_merge_function_allocates_into_sets_is_counted():
    payloads = generate_payloads("periodic")
    assert_within_budget(lambda: count_merged_payloads(payloads, set(), add_item, set.union), ROW_COUNT)


def test_a_few_huge_keys_are_split_into_buckets():
    keys = (key for key in generate_payloads("run") if len(key) > HUGE_BYTES)
    assert_within_budget(lambda: OTHER_OPERATORS["group by key"](keys), 96)


@pytest.mark.parametrize("batch_size", [0, 10, 1000])
def test_a_pickle_file_is_written_a_few_huge_rows_at_a_time(batch_size):
    chunks = encode_pickles(([payload] for payload in generate_payloads("run")), batch_size)
    assert_within_budget(lambda: max(map(len, chunks)) < 5 * HUGE_BYTES, True)


def test_a_task_result_is_buffered_only_in_encoded_form():
    rows = ([number + 0.5 for number in range(20_000)] if index >= 1000 else 0 for index in range(1010))
    assert_within_budget(lambda: len(encode_rows(rows)) // (9 * 20_000), 10)


def test_spill_points_do_not_depend_on_the_allocator():
    """A list that was longer keeps its capacity, and a string that was pickled keeps its UTF-8 form."""

    def list_batch_sizes(is_overallocated):
        text = "é".join("abc" * 1000)
        if is_overallocated:
            encode_rows([text])

        def make_value(_):
            items = [text] * (3 if is_overallocated else 2)
            del items[2:]
            return items

        pairs = enumerate(range(500))
        return [
            (len(batch.keys), batch.size_bytes)
            for batch in aggregator.combine_map_side(pairs, make_value, add)
        ]

    assert list_batch_sizes(True) == list_batch_sizes(False)
