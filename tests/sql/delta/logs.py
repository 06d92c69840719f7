"""Reads Delta tables without Sparkish, and writes the logs of tables that only other engines can create."""

import base64
import json
import os
import struct
import uuid
import zlib
from pathlib import Path

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
import pyroaring

Z85 = bytes.maketrans(
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~",
    b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#",
)


def read_delta(spark, path, **options):
    return spark.read.format("delta").options(**options).load(path)


def write_delta(frame, path, mode="append", partition_by=(), **options):
    frame.write.format("delta").mode(mode).partitionBy(*partition_by).options(**options).save(path)


def collect_sorted(frame):
    return sorted(map(tuple, frame.collect()), key=repr)


def scan_with_delta_rs(path, **arguments):
    return pa.table(deltalake.DeltaTable(path).scan(**arguments))


def read_both(spark, path):
    """Return the sorted rows of a table with simple types, after checking that delta-rs reads the same."""
    rows = collect_sorted(read_delta(spark, path))
    assert sorted((tuple(row.values()) for row in scan_with_delta_rs(path).to_pylist()), key=repr) == rows
    return rows


def get_commit_path(path, version):
    return Path(path, "_delta_log", f"{version:020}.json")


def read_actions(path, version, kind):
    actions = map(json.loads, get_commit_path(path, version).read_text().splitlines())
    return [action[kind] for action in actions if kind in action]


def list_files(path):
    return sorted(file for file in Path(path).rglob("*") if file.is_file())


def write_commit(path, version, actions):
    os.makedirs(Path(path, "_delta_log"), exist_ok=True)
    get_commit_path(path, version).write_text("".join(f"{json.dumps(action)}\n" for action in actions))


def build_field(name, data_type="long", **metadata):
    return {"name": name, "type": data_type, "nullable": True, "metadata": metadata}


def build_table_actions(
    fields, reader_features=(), writer_features=(), partition_columns=(), properties=None
):
    """Return the `protocol` and `metaData` actions of a table with the given features."""
    protocol = {
        "minReaderVersion": 3,
        "minWriterVersion": 7,
        "readerFeatures": list(reader_features),
        "writerFeatures": [*reader_features, *writer_features],
    }
    metadata = {
        "id": "5d6e4326-8e11-4e3c-bf5b-d441933776ef",
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps({"type": "struct", "fields": fields}),
        "partitionColumns": list(partition_columns),
        "configuration": properties or {},
    }
    return [{"protocol": protocol}, {"metaData": metadata}]


def write_data_file(directory, name, table, **fields):
    """Write `table` as a Parquet file, and return its `add` action, with `fields` in place of defaults."""
    file = Path(directory, name)
    file.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, file)
    defaults = {"path": name, "partitionValues": {}, "modificationTime": 0, "dataChange": True}
    return {"add": {**defaults, "size": file.stat().st_size, **fields}}


def encode_z85(content):
    return base64.b85encode(content, pad=True).translate(Z85).decode()


def write_deletion_vector(path, storage_type, row_indexes):
    bitmap = struct.pack("<I", 1681511377) + pyroaring.BitMap64(row_indexes).serialize()
    vector = {"storageType": storage_type, "sizeInBytes": len(bitmap), "cardinality": len(row_indexes)}
    if storage_type == "i":
        return vector | {"pathOrInlineDv": encode_z85(bitmap)}
    file_id = uuid.uuid4()
    file = Path(path, "ab", f"deletion_vector_{file_id}.bin")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(b"\1" + struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap)))
    location = file.as_uri() if storage_type == "p" else f"ab{encode_z85(file_id.bytes)}"
    return vector | {"pathOrInlineDv": location, "offset": 1}
