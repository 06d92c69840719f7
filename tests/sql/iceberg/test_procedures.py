"""`CALL catalog.system.*`."""

import os
from pathlib import Path

import pytest
from pyiceberg.avro.file import AvroFile
from pyiceberg.types import IntegerType
from pyspark.errors import AnalysisException

from sparkish.errors import UnsupportedError
from sparkish.storage.filesystem import LocalFileSystem
from tests.sql.iceberg.delete_files import add_equality_deletes, add_position_deletes, list_data_files

FUTURE = "TIMESTAMP '9999-01-01'"


@pytest.fixture
def snapshot_ids(lake):
    """Create a table whose three snapshots have the ids 0, 1 and 2, and return the snapshots' ids."""
    lake.run(
        "CREATE TABLE lake.db.t (id INT)", *(f"INSERT OVERWRITE lake.db.t VALUES ({i})" for i in range(3))
    )
    return lake.list_snapshot_ids()


def test_rollback(lake, snapshot_ids):
    first, second, third = snapshot_ids
    call = "CALL lake.system.rollback_to_snapshot(table => 'lake.db.t', snapshot_id => :id)"
    assert tuple(lake.spark.sql(call, {"id": second}).first()) == (third, second)
    assert lake.read_ids() == lake.read_ids_independently() == [1]
    with pytest.raises(AnalysisException, match="No ancestor"):
        lake.run(f"CALL lake.system.rollback_to_snapshot('db.t', {third})")
    assert lake.run(f"CALL lake.system.set_current_snapshot('db.t', {third})") == [(second, third)]
    timestamp = f"timestamp_millis({lake.load_table().snapshots()[1].timestamp_ms})"
    assert lake.run(f"CALL lake.system.rollback_to_timestamp('db.t', {timestamp})") == [(third, first)]


def test_expiry_keeps_what_references_need(lake, tmp_path, snapshot_ids):
    first, _, third = snapshot_ids
    second_time = lake.load_table().snapshots()[1].timestamp_ms
    lake.run(f"ALTER TABLE lake.db.t CREATE TAG kept AS OF VERSION {first}")
    assert lake.run("CALL lake.system.expire_snapshots('db.t')") == [(0,) * 6]
    assert lake.run(f"CALL lake.system.expire_snapshots('db.t', {FUTURE}, 2)") == [(0,) * 6]
    assert lake.run(f"CALL lake.system.expire_snapshots('db.t', older_than => {FUTURE})") == [
        (1, 0, 0, 2, 1, 0)
    ]
    assert lake.list_snapshot_ids() == [first, third]
    assert len(list(tmp_path.rglob("*.parquet"))) == 2
    assert (lake.read_ids_independently(), lake.read_ids("lake.db.t.tag_kept")) == ([2], [0])
    with pytest.raises(AnalysisException, match="no snapshot"):
        lake.read_ids(f"lake.db.t.at_timestamp_{second_time}")
    with pytest.raises(AnalysisException, match="`kept` refers to it"):
        lake.run(f"CALL lake.system.expire_snapshots('db.t', snapshot_ids => array({first}))")
    lake.run("ALTER TABLE lake.db.t SET TBLPROPERTIES ('gc.enabled' = 'false')")
    with pytest.raises(UnsupportedError, match=r"gc\.enabled"):
        lake.run("CALL lake.system.expire_snapshots('db.t')")


def test_expiry_warns_of_files_that_it_cannot_delete(lake, snapshot_ids, monkeypatch, caplog):
    def deny_removal(filesystem, paths):
        raise PermissionError("access denied")

    monkeypatch.setattr(LocalFileSystem, "remove_files", deny_removal)
    lake.run(f"CALL lake.system.expire_snapshots('db.t', {FUTURE})")
    assert "were not deleted: access denied" in caplog.text
    assert lake.list_snapshot_ids() == snapshot_ids[-1:]


def test_only_old_orphan_files_are_removed(lake, snapshot_ids):
    directory = Path(lake.load_table().location())
    (orphan_path := directory / "data/orphan.parquet").touch()
    for path in directory.rglob("*"):
        os.utime(path, (1, 1))
    (directory / "data/new.parquet").touch()
    paths = set(directory.rglob("*"))
    for is_dry_run in (True, False):
        rows = lake.run(f"CALL lake.system.remove_orphan_files('db.t', dry_run => {is_dry_run})")
        assert rows == [(f"file:{orphan_path}",)]
    assert paths - set(directory.rglob("*")) == {orphan_path}
    with pytest.raises(AnalysisException, match="24 hours"):
        lake.run("CALL lake.system.remove_orphan_files('db.t', current_timestamp())")
    lake.run("ALTER TABLE lake.db.t RENAME TO lake.db.u", "CREATE TABLE lake.db.t (id INT)")
    with pytest.raises(UnsupportedError, match="another table"):
        lake.run("CALL lake.system.remove_orphan_files('db.t')")


def test_rewrite_compacts_each_partition(lake):
    lake.run("CREATE TABLE lake.db.t (id BIGINT, p BIGINT) PARTITIONED BY (truncate(10, p))")
    lake.run(*(f"INSERT INTO lake.db.t SELECT id, id % 3 * 10 FROM range({i}, {i + 3})" for i in (0, 3)))
    table = lake.load_table()
    add_position_deletes(table, {list_data_files(table)[0]: [0]})

    def rewrite_files(arguments=""):
        return lake.run(f"CALL lake.system.rewrite_data_files('db.t'{arguments})")[0][:2]

    assert rewrite_files() == (2, 1)
    assert rewrite_files(", options => map('min-input-files', '2'), where => 'p = 10'") == (2, 1)
    assert rewrite_files() == (0, 0)
    lake.run("ALTER TABLE lake.db.t WRITE ORDERED BY id")
    assert rewrite_files(", 'sort', options => map('rewrite-all', 'true')") == (4, 3)
    assert lake.read_ids() == lake.read_ids_independently() == [1, 2, 3, 4, 5]
    assert lake.run("SELECT content, count(*) FROM lake.db.t.files GROUP BY 1") == [(0, 3)]
    assert lake.load_table().current_snapshot().summary.operation.value == "replace"


def test_rewritten_manifests_keep_sequence_numbers_and_delete_files(lake):
    lake.run("CREATE TABLE lake.db.t (id BIGINT)")
    assert lake.run("CALL lake.system.rewrite_manifests('db.t')") == [(0, 0)]
    for start in (0, 2):
        lake.run(f"INSERT INTO lake.db.t SELECT * FROM range({start}, {start + 2}, 1, 1)")
        table = lake.load_table()
        add_position_deletes(table, {list_data_files(table)[-1]: [0]})
    assert lake.run("CALL lake.system.rewrite_manifests('db.t')") == [(4, 2)]
    assert lake.run("CALL lake.system.rewrite_manifests('db.t')") == [(0, 0)]
    assert lake.read_ids() == lake.read_ids_independently() == [1, 3]

    table = lake.load_table()
    add_equality_deletes(table, list_data_files(table)[0], [1])
    assert lake.run("CALL lake.system.rewrite_manifests('db.t')") == [(2, 1)]
    table = lake.load_table()
    assert table.current_snapshot().summary.operation.value == "replace"
    manifests = {item.content: item for item in table.current_snapshot().manifests(table.io)}
    data_entries, delete_entries = (manifests[content].fetch_manifest_entry(table.io) for content in (0, 1))
    assert sorted(entry.sequence_number for entry in data_entries) == [1, 3]
    equality_ids = {entry.sequence_number: entry.data_file.equality_ids for entry in delete_entries}
    assert equality_ids == {2: None, 4: None, 6: [1]}
    with AvroFile(table.io.new_input(manifests[1].manifest_path)) as reader:
        assert reader.schema.find_type("data_file.equality_ids.element") == IntegerType()


@pytest.mark.parametrize(
    ("call", "error_class", "expected"),
    [
        ("migrate('db.t')", UnsupportedError, "system.migrate"),
        ("rewrite_data_files('db.t', sort_order => 'zorder(id)')", UnsupportedError, "sort_order"),
        ("expire_snapshots('db.t', newer_than => 1)", AnalysisException, "newer_than"),
        ("rollback_to_snapshot('db.t')", AnalysisException, "snapshot_id"),
        ("expire_snapshots()", AnalysisException, "argument table"),
    ],
)
def test_invalid_calls(lake, call, error_class, expected):
    with pytest.raises(error_class, match=expected):
        lake.run(f"CALL lake.system.{call}")
