"""The cases of the DataFrame suite that read and write files and tables.

Arrow and pandas write the input files, so that neither engine reads its own output.
"""

import gzip
import json
import os
import shutil
import tempfile
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from dataframe_data import WIDE_COLUMN_COUNT, Case, create_table
from inputs import PARTITION_COUNT

_ORDER_SCHEMA = (
    "id BIGINT, customer_id BIGINT, product_id INT, quantity INT, price DOUBLE, amount DECIMAL(12, 2), "
    "discount DOUBLE, ordered_at TIMESTAMP, order_date DATE, status STRING, country STRING"
)
_COMMENT_SCHEMA = "id BIGINT, user_id INT, email STRING, time_text TIMESTAMP, message STRING"
_EVENT_SCHEMA = (
    "id BIGINT, user STRUCT<id: INT, email: STRING>, url STRING, message STRING, time TIMESTAMP, "
    "tags ARRAY<STRING>, scores ARRAY<INT>"
)
_FEATURE_SCHEMA = ", ".join(f"c{index} DOUBLE" for index in range(WIDE_COLUMN_COUNT))
_SMALL_FILE_ROW_COUNT = 20


def _format_csv(table):
    """Return a header and records in which only the fields that need quotes have them."""
    fields = []
    for column in table.columns:
        is_timestamp = pa.types.is_timestamp(column.type)
        text = (column.cast(pa.timestamp("s")) if is_timestamp else column).cast(pa.string())
        if pa.types.is_string(column.type):
            quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', r"\""), '"', "")
            text = pc.if_else(pc.match_substring_regex(text, '[,"\n]'), quoted, text)
        fields.append(text.fill_null(""))
    records = pc.binary_join_element_wise(*fields, ",").to_pylist()
    return "\n".join([",".join(table.column_names), *records, ""])


def _format_comments(table, *, has_line_breaks=False):
    """Return CSV whose last field is prose with commas and quotes."""
    message = pc.replace_substring_regex(table["message"], r"(\w+) ([a-c]\w+)", r'\1, "\2"')
    if has_line_breaks:
        message = pc.replace_substring(message, " d", "\nd")
    return _format_csv(
        table.select(["id", "user_id", "email", "time_text"]).append_column("message", message)
    )


def _format_malformed_csv(table):
    """Return CSV in which one record in 1,000 is cut short, and one has text in place of a number."""
    lines = _format_csv(table).split("\n")
    lines[100:-1:1000] = [line[:10] for line in lines[100:-1:1000]]
    lines[200:-1:1000] = [f"n/a{line}" for line in lines[200:-1:1000]]
    return "\n".join(lines)


def _format_orders_json(table):
    amounts = table["amount"].cast(pa.float64())
    table = table.set_column(table.column_names.index("amount"), "amount", amounts)
    table = table.set_column(
        table.column_names.index("order_date"), "order_date", table["order_date"].cast(pa.string())
    )
    return table.to_pandas().to_json(orient="records", lines=True, date_format="iso", double_precision=2)


def _format_events_json(table, *, is_array=False):
    user = pc.make_struct(table["user_id"], table["email"], field_names=["id", "email"])
    events = table.select(["id", "url", "message", "tags", "scores"]).append_column("user", user)
    frame = events.append_column("time", table["time_text"]).to_pandas()
    return frame.to_json(orient="records", lines=not is_array, indent=2 * is_array, force_ascii=False)


def _format_labels_json(table):
    """Return JSON lines with an object whose keys vary."""
    rows = table.select(["id", "tags", "email"]).to_pylist()
    records = ({"id": row["id"], "labels": dict.fromkeys(row["tags"], row["email"])} for row in rows)
    return "".join(f"{json.dumps(record)}\n" for record in records)


def _format_malformed_json(table):
    """Return JSON lines of which one in 1,000 is cut short."""
    lines = _format_orders_json(table).split("\n")
    lines[100:-1:1000] = [line[:20] for line in lines[100:-1:1000]]
    return "\n".join(lines)


def _write_text(format_table, extension, table, path):
    data = format_table(table).encode()
    Path(f"{path}.{extension}").write_bytes(gzip.compress(data, 6) if extension.endswith(".gz") else data)


def _write_small_parquet_files(table, path):
    for start in range(0, len(table), _SMALL_FILE_ROW_COUNT):
        pq.write_table(table.slice(start, _SMALL_FILE_ROW_COUNT), f"{path}-{start}.parquet")


def _write_small_text_files(format_table, extension, table, path):
    lines = format_table(table).splitlines(keepends=True)
    header = lines.pop(0) if extension == "csv" else ""
    for start in range(0, len(lines), _SMALL_FILE_ROW_COUNT):
        text = "".join([header, *lines[start : start + _SMALL_FILE_ROW_COUNT]])
        Path(f"{path}-{start}.{extension}").write_text(text)


def _write_partitions(table, path):
    months = pc.month(table["order_date"])
    pq.write_to_dataset(table.append_column("month", months), os.path.dirname(path), ["month", "country"])


# By name: a table, and a function that takes a quarter of its rows and the start of a file's path.
_DATA_SETS = {
    "orders.csv": ("orders", partial(_write_text, _format_csv, "csv")),
    "orders.csv.gz": ("orders", partial(_write_text, _format_csv, "csv.gz")),
    "malformed.csv": ("orders", partial(_write_text, _format_malformed_csv, "csv")),
    "comments.csv": ("events", partial(_write_text, _format_comments, "csv")),
    "multiline.csv": ("events", partial(_write_text, partial(_format_comments, has_line_breaks=True), "csv")),
    "features.csv": ("features", partial(_write_text, _format_csv, "csv")),
    "orders.json": ("orders", partial(_write_text, _format_orders_json, "json")),
    "malformed.json": ("orders", partial(_write_text, _format_malformed_json, "json")),
    "events.json": ("events", partial(_write_text, _format_events_json, "json")),
    "labels.json": ("events", partial(_write_text, _format_labels_json, "json")),
    "events.json.gz": ("events", partial(_write_text, _format_events_json, "json.gz")),
    "multiline.json": ("events", partial(_write_text, partial(_format_events_json, is_array=True), "json")),
    "small.parquet": ("orders", _write_small_parquet_files),
    "small.csv": ("orders", partial(_write_small_text_files, _format_csv, "csv")),
    "small.json": ("orders", partial(_write_small_text_files, _format_orders_json, "json")),
    "partitions.parquet": ("orders", _write_partitions),
}


def _create_data_set(config, name, row_count):
    """Return the directory of the files of `_DATA_SETS[name]`. Create it if necessary."""
    directory = os.path.join(config.directory, f"{name}-{config.seed}-{row_count}")
    if not os.path.exists(directory):
        table_name, write_files = _DATA_SETS[name]
        staging_directory = tempfile.mkdtemp(dir=config.directory)
        os.chmod(staging_directory, 0o755)
        for path in Path(create_table(config, table_name, max(row_count, PARTITION_COUNT))).iterdir():
            write_files(pq.read_table(path), os.path.join(staging_directory, path.stem))
        os.rename(staging_directory, directory)
    return directory


def _prepare_data_set(name, inputs):
    return _create_data_set(inputs.config, name, inputs.row_count)


def _build_read_case(name, row_count, schema=None, *, file_format=None, condition="true", **options):
    """Return a case that lists and reads a data set. Without `schema`, it infers one."""

    def read_files(inputs):
        reader = inputs.spark.read.format(file_format or name.split(".")[1])
        frame = reader.load(inputs.prepared, schema=schema, **options)
        return frame if condition == "true" else frame.where(condition)

    small_row_count = 100 if name.startswith("features") else 1_000
    return Case(read_files, row_count, partial(_prepare_data_set, name), small_row_count=small_row_count)


def _prepare_output_path(inputs):
    """Return a path that does not exist, after deleting the previous run's files."""
    path = os.path.join(inputs.config.directory, "written-files")
    shutil.rmtree(path, ignore_errors=True)
    return path


def _build_write_case(table_name, file_format, row_count, columns=("*",), **options):
    """Return a case that copies `columns` of a table. Its answer is the written rows."""

    def select_rows(inputs):
        frame = getattr(inputs, table_name)
        return frame if columns == ("*",) else frame.selectExpr(*columns)

    def write_files(inputs):
        select_rows(inputs).write.format(file_format).save(inputs.prepared, **options)

    def read_files(inputs, _):
        reader = inputs.spark.read.format(file_format).schema(select_rows(inputs).schema)
        return reader.load(inputs.prepared, header=options.get("header", False))

    return Case(
        write_files, row_count, _prepare_output_path, read_files, 100 if table_name == "features" else 1_000
    )


def _prepare_table_name(inputs):
    """Return a name that no table has, after dropping the previous run's table."""
    name = f"orders_{os.getpid()}"
    inputs.spark.sql(f"DROP TABLE IF EXISTS {name}")
    return name


def _prepare_empty_table(inputs):
    name = _prepare_table_name(inputs)
    inputs.spark.sql(f"CREATE TABLE {name} ({_ORDER_SCHEMA}) USING parquet PARTITIONED BY (country)")
    return name


def _save_as_table(inputs):
    inputs.orders.write.saveAsTable(inputs.prepared)


def _insert_rows(inputs):
    inputs.orders.createOrReplaceTempView("new_orders")
    inputs.spark.sql(f"INSERT INTO {inputs.prepared} SELECT * FROM new_orders")


def _read_table(inputs, _):
    return inputs.spark.table(inputs.prepared)


_CORRUPT_SCHEMA = f"{_ORDER_SCHEMA}, _corrupt_record STRING"
_SMALL_FILES_ROW_COUNT = 10_000 * _SMALL_FILE_ROW_COUNT

IO_CASES = {
    "read-csv": _build_read_case("orders.csv", 1_000_000, _ORDER_SCHEMA, header=True),
    "read-csv-inferred": _build_read_case("orders.csv", 1_000_000, header=True, inferSchema=True),
    "read-csv-gzip": _build_read_case("orders.csv.gz", 1_000_000, _ORDER_SCHEMA, header=True),
    "read-csv-malformed": _build_read_case("malformed.csv", 1_000_000, _CORRUPT_SCHEMA, header=True),
    "read-csv-quoted": _build_read_case("comments.csv", 1_000_000, _COMMENT_SCHEMA, header=True),
    "read-csv-multiline": _build_read_case(
        "multiline.csv", 1_000_000, _COMMENT_SCHEMA, header=True, multiLine=True
    ),
    "read-csv-1000-columns": _build_read_case("features.csv", 10_000, header=True, inferSchema=True),
    "read-json": _build_read_case("orders.json", 500_000, _ORDER_SCHEMA),
    "read-json-inferred": _build_read_case("orders.json", 500_000),
    "read-json-malformed": _build_read_case("malformed.json", 500_000, _CORRUPT_SCHEMA),
    "read-json-nested": _build_read_case("events.json", 500_000, _EVENT_SCHEMA),
    "read-json-nested-inferred": _build_read_case("events.json", 500_000),
    "read-json-map": _build_read_case("labels.json", 500_000, "id BIGINT, labels MAP<STRING, STRING>"),
    "read-json-gzip": _build_read_case("events.json.gz", 500_000, _EVENT_SCHEMA),
    "read-json-multiline": _build_read_case("multiline.json", 200_000, multiLine=True),
    "read-text": _build_read_case("orders.csv", 4_000_000, file_format="text"),
    "read-parquet": Case(lambda inputs: inputs.orders, 4_000_000),
    "read-parquet-nested": Case(lambda inputs: inputs.events, 1_000_000),
    "read-parquet-1000-columns": Case(lambda inputs: inputs.features, 10_000, small_row_count=100),
    "read-partitions": _build_read_case("partitions.parquet", 1_000_000),
    "read-partitions-pruned": _build_read_case(
        "partitions.parquet", 1_000_000, condition="month = 3 AND country IN ('US', 'DE')"
    ),
    "read-small-parquet-files": _build_read_case("small.parquet", _SMALL_FILES_ROW_COUNT),
    "read-small-csv-files": _build_read_case("small.csv", _SMALL_FILES_ROW_COUNT, _ORDER_SCHEMA, header=True),
    "read-small-json-files": _build_read_case("small.json", _SMALL_FILES_ROW_COUNT),
    "write-csv": _build_write_case("orders", "csv", 1_000_000, header=True),
    "write-csv-gzip": _build_write_case("orders", "csv", 500_000, compression="gzip"),
    "write-csv-quoted": _build_write_case("events", "csv", 1_000_000, ("id", "url", "message", "payload")),
    "write-csv-1000-columns": _build_write_case("features", "csv", 10_000, header=True),
    "write-json": _build_write_case("orders", "json", 1_000_000),
    "write-json-nested": _build_write_case("events", "json", 500_000),
    "write-text": _build_write_case("events", "text", 1_000_000, ("payload AS value",)),
    "write-parquet": _build_write_case("orders", "parquet", 2_000_000),
    "write-parquet-nested": _build_write_case("events", "parquet", 1_000_000),
    "write-parquet-1000-columns": _build_write_case("features", "parquet", 10_000),
    "write-partitions": _build_write_case("orders", "parquet", 1_000_000, partitionBy=["status", "country"]),
    "save-as-table": Case(_save_as_table, 2_000_000, _prepare_table_name, _read_table),
    "insert-into-partitions": Case(_insert_rows, 1_000_000, _prepare_empty_table, _read_table),
}
