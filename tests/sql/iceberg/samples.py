"""Values of every type that Iceberg can store, as SQL."""

# By column: its type, and values that include the type's limits.
ATOMIC_COLUMNS = {
    "boolean": ("BOOLEAN", ["true", "false"]),
    "int": ("INT", ["-2147483640", "-1", "0", "34", "2147483647"]),
    "long": ("BIGINT", ["-9223372036854775800", "-11", "34", "9223372036854775807"]),
    "float": ("FLOAT", ["'-Infinity'", "'-0.0'", "0.1", "3.4e38", "'NaN'"]),
    "double": ("DOUBLE", ["-1e-300", "0", "0.1", "'Infinity'", "'NaN'"]),
    "small": ("DECIMAL(5, 2)", ["-0.05", "0", "14.20", "999.99"]),
    "medium": ("DECIMAL(18, 0)", ["-129", "128", "999999999999999999"]),
    "wide": ("DECIMAL(38, 10)", ["'-999999999999999999999999999.9999999999'", "1e-10", "12.8"]),
    "string": (
        "STRING",
        ["''", "'null'", "'a/b=c %2F#?+:'", "'e\u0301\U0001f600ñ中文'", "'__HIVE_DEFAULT_PARTITION__'"],
    ),
    "binary": ("BINARY", ["X''", "X'00010203'", "X'FFFEFFFFFF'"]),
    "date": ("DATE", ["'0001-01-01'", "'1969-12-31'", "'2017-11-16'", "'9999-12-31'"]),
    "ts": (
        "TIMESTAMP",
        ["'1500-03-01 00:00:00Z'", "'1969-12-31 23:59:59.999999Z'", "'2017-11-16 22:31:08Z'"],
    ),
    "ntz": (
        "TIMESTAMP_NTZ",
        ["'1969-12-31 23:00:00'", "'1970-01-01 00:00:00'", "'2024-02-29 01:02:03.000004'"],
    ),
}
NESTED_COLUMNS = {
    "list": ("ARRAY<ARRAY<INT>>", ["array(array(1, NULL), NULL)", "array()"]),
    "map": ("MAP<STRING, ARRAY<DATE>>", ["map('a', array(DATE '2020-01-01'), 'b', NULL)", "map()"]),
    # pyiceberg reads a null map of structs as an empty one.
    "structs": ("MAP<INT, STRUCT<x: INT>>", ["map(1, struct(2), 3, NULL)", *["map()"] * 5]),
    "struct": ("STRUCT<a: STRING, `b c`: ARRAY<DOUBLE>>", ["struct('x', array(1.5D))", "struct(NULL, NULL)"]),
}
ROW_COUNT = 6
ALL_COLUMNS = ATOMIC_COLUMNS | NESTED_COLUMNS
TRUNCATED_COLUMNS = ("int", "long", "small", "medium", "wide", "string", "binary")
TIME_COLUMNS = ("date", "ts", "ntz")
PARTITIONINGS = {
    "identity": [f"`{name}`" for name in ATOMIC_COLUMNS if name not in ("wide", "ts")],
    "identity-wide": ["wide", "ts", "struct.a"],
    "bucket": [f"bucket(1000, `{name}`)" for name in (*TRUNCATED_COLUMNS, *TIME_COLUMNS)],
    "truncate": [f"truncate(3, `{name}`)" for name in TRUNCATED_COLUMNS],
    **{unit: [f"{unit}(`{name}`)" for name in TIME_COLUMNS] for unit in ("years", "months", "days")},
    "hours": ["hours(ts)", "hours(ntz)"],
}


def build_query(columns):
    """Return a query of `id` and `columns`. Each column is null after its listed values."""
    rows = (
        ", ".join(
            [
                f"{index}L",
                *(
                    f"CAST({[*values, *['NULL'] * ROW_COUNT][index]} AS {type_})"
                    for type_, values in columns.values()
                ),
            ]
        )
        for index in range(ROW_COUNT)
    )
    return (
        f"SELECT * FROM VALUES ({'), ('.join(rows)}) AS v(id, {', '.join(f'`{name}`' for name in columns)})"
    )


def normalize_rows(table):
    """Return the rows of an Arrow table in a form in which NaN equals itself, and -0.0 differs from 0.0."""

    def normalize(value):
        if isinstance(value, dict):
            return {key: normalize(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return list(map(normalize, value))
        return repr(value) if isinstance(value, float) else value

    return sorted(map(normalize, table.to_pylist()), key=lambda row: row["id"])
