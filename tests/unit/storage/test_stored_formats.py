"""Output that earlier code wrote stays readable, wherever the classes that it names are defined today.

Release 0.1.0 wrote tests/fixtures/storage/version_1. Never regenerate a fixture: add a new version.
"""

import pickle
import pkgutil
import sys
from types import SimpleNamespace

import pytest

import sparkish
from sparkish import Row, errors
from sparkish.storage.formats.pickle_names import STORED_NAMES, import_stored_module
from sparkish.storage.formats.pickles import read_pickles, split_pickle_files
from sparkish.storage.formats.text import read_lines
from sparkish.storage.splits import split_text_files
from tests.checkout import ROOT
from tests.unit.storage.helpers import create_lister

FIXTURES = ROOT / "tests/fixtures/storage"
parametrize_versions = pytest.mark.parametrize("version", [1, 2])
requires_fixture_bytecode = pytest.mark.skipif(
    sys.version_info[:2] != (3, 11), reason="The fixtures hold bytecode of Python 3.11"
)


def list_fixture_files(version, name):
    return create_lister().list_files([str(FIXTURES / f"version_{version}" / name)])


def read_fixture_rows(version, name):
    partitions = split_pickle_files(list_fixture_files(version, name), 3, {})
    return [row for (split,) in partitions for row in read_pickles(split)]


@parametrize_versions
@requires_fixture_bytecode
def test_functions_and_instances_defined_in_a_script_are_restored(version):
    increment, point, *cached_functions = read_fixture_rows(version, "script_objects")
    assert (increment(1), point.get_double()) == (2, 42)
    assert increment.__code__.co_filename == "<stdin>"
    if version == 2:
        (square,) = cached_functions
        assert (square(3), square.cache_info().maxsize) == (9, 8)


@requires_fixture_bytecode
def test_a_function_whose_pickle_imports_a_removed_module_is_restored():
    # It returns `sparkish.Row(text=job.storage.text)`, so cloudpickle stored the submodule `storage.text`.
    (build_row,) = read_fixture_rows(1, "module_references")
    job = SimpleNamespace(storage=SimpleNamespace(text="a"))
    assert build_row(job).asDict() == {"text": "a"}


def test_a_missing_module_outside_sparkish_is_an_error():
    with pytest.raises(ModuleNotFoundError, match="sparkish_user_module"):
        import_stored_module("sparkish_user_module")


def test_methods_of_moved_classes_are_restored():
    expected = [sparkish.TaskContext.get, sparkish.TaskContext.partitionId, sparkish.Accumulator.add]
    assert read_fixture_rows(1, "methods") == expected


def test_methods_of_rdd_and_spark_context_are_restored():
    rdd_methods = [getattr(sparkish.RDD, name) for name in ("map", "take", "countApprox", "barrier")]
    context_methods = [
        getattr(sparkish.SparkContext, name) for name in ("addFile", "setJobGroup", "hadoopRDD", "getConf")
    ]
    assert read_fixture_rows(1, "driver_methods") == rdd_methods + context_methods


@parametrize_versions
def test_instances_of_api_classes_are_restored(version):
    rows = read_fixture_rows(version, "api_objects")
    named_row, unnamed_row, group, stats, level, estimate, job_info, task_info, error, conf = rows
    assert (named_row.asDict(), type(unnamed_row), unnamed_row) == ({"x": 1}, Row, (1, 2))
    assert (type(group).__name__, list(group)) == ("ResultIterable", [1, 2])
    assert (stats.count(), stats.mean(), stats.min(), stats.max(), stats.sampleVariance()) == (3, 2, 1, 3, 1)
    assert repr(level) == repr(sparkish.StorageLevel.MEMORY_AND_DISK_2)
    assert (estimate, estimate.low, estimate.high, estimate.confidence) == (3, 3, 3, 1)
    assert (job_info.jobId, job_info.stageIds, job_info.status) == (1, [2], "RUNNING")
    assert task_info.address == "host:1"
    assert (type(error), str(error)) == (errors.JobError, "failed")
    assert conf.get("spark.app.name") == "saved"


@parametrize_versions
def test_references_to_shared_variables_are_restored(version):
    accumulator, broadcast = read_fixture_rows(version, "shared_variables")
    assert isinstance(accumulator, sparkish.Accumulator) and isinstance(broadcast, sparkish.Broadcast)
    assert accumulator.accum_param.zero(5) == 0


@parametrize_versions
def test_public_classes_and_functions_resolve_to_their_present_definitions(version):
    values_by_name = dict(read_fixture_rows(version, "public_names"))
    assert {"RDD", "TaskContext", "JobError", "MarshalSerializer", "portable_hash"} <= values_by_name.keys()
    for name, value in values_by_name.items():
        assert value.__name__ == name
        assert pickle.loads(pickle.dumps(value)) is value
        if name in dir(sparkish):
            assert value is getattr(sparkish, name)


@parametrize_versions
def test_a_spilled_list_is_restored_on_disk(version, spill_files):
    ((key, values),) = read_fixture_rows(version, "long_list")
    assert (key, list(values), len(spill_files)) == ("key", list(range(100)), 1)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("rows", [1, "a", Row(x=1, y="b"), None]),
        ("blocks", ["a" * 103_000, "b" * 10, "c" * 10]),
        ("checkpoint", list("0123456789")),
        ("groups", [(0, [1, 2]), (1, [3])]),
        ("long_list", [("key", list(range(100)))]),
    ],
)
def test_version_1_rows_are_restored_from_several_splits(name, expected, spill_files):
    rows = read_fixture_rows(1, name)
    if name in ("groups", "long_list"):
        rows = [(key, list(values)) for key, values in rows]
    assert rows == expected


def test_version_1_partitioners_are_restored():
    hash_partitioner, range_partitioner = read_fixture_rows(1, "partitioners")
    assert list(map(hash_partitioner, [3, 4, 5])) == [0, 1, 2]
    assert list(map(range_partitioner, [49, 50])) == [0, 1]


def test_a_version_2_checkpoint_is_restored():
    assert [row.x for row in read_fixture_rows(2, "checkpoint")] == [0, 1, 2, 3]


@parametrize_versions
def test_text_output_is_read_with_its_success_marker(version):
    partitions = split_text_files(list_fixture_files(version, "text"), 1, {})
    assert [line for (split,) in partitions for line in read_lines(split, True)] == ["a", "b", "é"]


@pytest.mark.parametrize("path", sorted(set(STORED_NAMES.values())))
def test_each_stored_name_maps_to_a_definition_whose_present_location_is_also_a_key(path):
    value = pkgutil.resolve_name(path)
    assert STORED_NAMES.get(f"{value.__module__.removeprefix('sparkish.')}:{value.__qualname__}") == path
