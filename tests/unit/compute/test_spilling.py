"""Compares each operator with plain Python, under a memory budget that forces it to spill."""

from collections import Counter
from itertools import count
from operator import add, itemgetter
from random import Random
from types import SimpleNamespace

import pytest

from sparkish.api.resultiterable import ResultIterable
from sparkish.compute.runtime import worker_state
from sparkish.compute.serialization.codec import decode_rows, encode_rows
from sparkish.compute.shuffle import aggregator, exchange, grouping, sorter
from sparkish.compute.shuffle.hashing import portable_hash
from sparkish.compute.sizing.batches import batch_pairs
from sparkish.compute.spill import SpilledRows, SpillFile, decode_stream, encode_batch, materialize_rows
from tests.grouping import group_values_by_key

KEY_GENERATORS = {
    "distinct": lambda rng: rng.getrandbits(40) * 64,
    "few": lambda rng: rng.randrange(5),
    "skewed": lambda rng: rng.choice([None, f"k{rng.randrange(3000)}"]),
    "equal hashes": lambda rng: rng.randrange(600) * (2**61 - 1),
}


@pytest.fixture(params=KEY_GENERATORS)
def pairs(request):
    rng = Random(request.param)
    return [(KEY_GENERATORS[request.param](rng), number) for number in range(6000)]


def group_pairs(*inputs):
    return grouping.group_inputs(
        None, 0, *(lambda input_pairs=input_pairs: batch_pairs(input_pairs) for input_pairs in inputs)
    )


def test_groups_keep_their_values_in_order(spill_files, pairs):
    groups = list(grouping.emit_groups(group_pairs(pairs), list))
    assert dict(groups) == group_values_by_key(pairs) and len(groups) == len(dict(groups))
    assert spill_files


@pytest.mark.parametrize("pairs", [[], [((1, 2), "a")], [(1, "a"), (1.0, "b"), (None, "c"), (True, "d")]])
def test_a_short_batch_is_grouped_under_the_first_of_equal_keys(spill_files, pairs):
    groups = list(grouping.emit_groups(group_pairs(pairs), list))
    assert repr(groups) == repr(list(group_values_by_key(pairs).items()))


def test_none_is_a_valid_combiner(spill_files):
    pairs = [("a", None), ("b", 1), ("a", 2), ("b", None)]
    [batch] = aggregator.combine_map_side(pairs, None, lambda combiner, value: (combiner, value))
    assert (batch.keys, batch.values) == (["a", "b"], [(None, 2), (1, None)])


def test_an_outer_join_spills_its_left_or_right_input(spill_files, pairs):
    small_pairs = [*pairs[:3], ("extra", -1)]
    for left, right in (pairs, small_pairs), (small_pairs, pairs):
        left_groups, right_groups = group_values_by_key(left), group_values_by_key(right)
        expected = [
            (key, (left_value, right_value))
            for key in left_groups | right_groups
            for left_value in left_groups.get(key, [None])
            for right_value in right_groups.get(key, [None])
        ]
        assert Counter(grouping.emit_joined_rows(group_pairs(left, right), True, True)) == Counter(expected)
    assert spill_files


def test_combiners_are_merged_in_order(spill_files, pairs):
    map_output = aggregator.combine_map_side(
        pairs, lambda value: [value], lambda values, value: [*values, value]
    )
    merged = list(aggregator.merge_combiners(map_output, add))
    assert dict(merged) == group_values_by_key(pairs) and len(merged) == len(dict(merged))
    assert spill_files


@pytest.mark.parametrize("ascending", [True, False])
def test_a_sort_is_stable(spill_files, pairs, ascending):
    pairs *= 2  # So that there are more runs than are merged at once.
    expected = sorted(pairs, key=lambda pair: str(pair[0]), reverse=not ascending)
    assert list(sorter.sort_pairs(batch_pairs(pairs), str, ascending)) == expected
    string_keyed_pairs = [(str(key), value) for key, value in pairs]
    expected = sorted(string_keyed_pairs, key=itemgetter(0), reverse=not ascending)
    assert list(sorter.sort_pairs(batch_pairs(string_keyed_pairs), None, ascending)) == expected
    assert spill_files


def test_spilled_groups_can_be_grouped_again_and_returned(spill_files):
    pairs = [(number % 3, str(number)) for number in range(9000)]
    groups = grouping.emit_groups(group_pairs(pairs), ResultIterable)
    repeated_groups = ((0, group) for _, group in groups for _ in range(40))
    result = encode_rows(grouping.emit_groups(group_pairs(repeated_groups), ResultIterable))
    [(_, regrouped)] = decode_rows(result)
    assert [group.data for group in regrouped][::40] == list(group_values_by_key(pairs).values())
    assert len(spill_files) > 1


@pytest.mark.parametrize("failing_call_index", range(8000, 20_000, 3000))
def test_stop_iteration_from_a_key_function_does_not_drop_a_run(spill_files, failing_call_index):
    call_counter = count()

    def get_key(key):
        if next(call_counter) == failing_call_index:
            raise StopIteration
        return key

    pairs = [(number * 7919 % 6000, number) for number in range(6000)]
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(sorter.sort_pairs(batch_pairs(pairs), get_key, True))


def test_a_truncated_spill_file_is_an_error(spill_files):
    file = SpillFile()
    extent = file.write(b"attachment")
    spill_files[0].truncate(4)
    with pytest.raises(OSError, match="read 4 of 10 bytes"):
        list(file.read([extent]))


def test_a_block_that_ends_before_the_rows_of_its_attachments_is_an_error(spill_files):
    *attachment_chunks, _ = encode_batch([SpilledRows(SpillFile(), range(10))])
    with pytest.raises(OSError, match="truncated"):
        list(decode_stream(attachment_chunks))


def test_interleaved_readers_each_restore_their_own_attachments(spill_files):
    def encode_groups(*groups):
        return [chunk for group in groups for chunk in encode_batch([SpilledRows(SpillFile(), group)])]

    readers = decode_stream(encode_groups("ab", "")), decode_stream(encode_groups("c", "de"))
    restored = [(list(left), list(right)) for left, right in zip(*readers, strict=True)]
    assert restored == [(["a", "b"], ["c"]), ([], ["d", "e"])]


def test_materialized_rows_can_be_read_twice(spill_files):
    rows = materialize_rows(map(str, range(5000)))
    assert list(rows) == list(rows) == [str(number) for number in range(5000)]
    assert spill_files


def test_map_output_does_not_depend_on_object_identity(spill_files):
    def write_map_output(make_text):
        written_chunks = []
        writer = SimpleNamespace(
            write=lambda *arguments: written_chunks.append(arguments), commit=lambda: None
        )
        worker_state.task.create_shuffle_writer = lambda _: writer
        rows = [((make_text(), number % 9), make_text()) for number in range(5000)]
        exchange.write_pair_batches(batch_pairs(rows), 0, 4, portable_hash)
        return written_chunks

    assert write_map_output(lambda: "some text") == write_map_output(lambda: " ".join(["some", "text"])) != []


@pytest.mark.parametrize("value", [(1,) * 91, (1,) * 96, ((1,) * 60, (1.0,) * 60), ((1,),) * 96])
def test_wide_tuples_are_combined(spill_files, value):
    batches = aggregator.combine_map_side([(0, value)] * 3, None, max)
    assert list(aggregator.merge_combiners(batches, max)) == [(0, value)]


class MeasurementCounter:
    call_count = 0

    def __sizeof__(self):
        self.call_count += 1
        return 4096


def test_a_container_that_merged_values_share_is_not_measured_for_each_merge(spill_files):
    worker_state.task.memory_budget = 64 << 20
    counter = MeasurementCounter()
    shared_items = [counter] + [0] * 30
    pairs = ((0, (index, shared_items)) for index in range(1000))
    batches = aggregator.combine_map_side(pairs, lambda _: (1, []), lambda total, _: (total[0] + 1, []))
    assert list(exchange.flatten_pair_batches(batches)) == [(0, (1000, []))]
    # Inferring the shapes of the first pair takes a few calls.
    assert counter.call_count < 10
