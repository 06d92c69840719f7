"""Encodes the result of a case as JSON values, and compares two such answers.

An answer is one of:

- `{"columns": [[name, type], ...], "rows": [...]}`. In a type, `!` marks what is not nullable. A row of one
  column is its bare value. A row that failed when it was evaluated separately is an error.
- `{"error": [exception class, condition]}`. An expected condition of null matches any.
- `{"value": ..., "printed": ...}`, for a program. The value may contain answers for DataFrames.

Floats are compared within a tolerance, and everything else exactly, including the sign of zero.
"""

import datetime
import decimal
import itertools
import json
import math
import time
import traceback

# PySpark cannot collect these types, so a column of one is cast to a string.
_UNCOLLECTABLE_TYPES = ("YearMonthIntervalType", "CalendarIntervalType")


def encode_columns(schema):
    return [[field.name, _format_type(field.dataType, field.nullable)] for field in schema]


def collect_rows(frame):
    """Return the encoded rows of the DataFrame `frame`."""
    needs_cast = [
        any(name in repr(field.dataType) for name in _UNCOLLECTABLE_TYPES) for field in frame.schema
    ]
    if any(needs_cast):
        frame = frame.toDF(*(f"c{index}" for index in range(len(needs_cast))))
        frame = frame.selectExpr(*(f"string(c{i})" if cast else f"c{i}" for i, cast in enumerate(needs_cast)))
    rows = [_encode_cell(row, frame.schema) for row in frame.collect()]
    return [row[0] for row in rows] if len(needs_cast) == 1 else rows


def encode_value(value):
    """Encode a program's result."""
    match value:
        case None | bool() | int() | str():
            return value
        case float():
            return float(value)
        case _ if hasattr(type(value), "sparkSession"):
            return {"columns": encode_columns(value.schema), "rows": collect_rows(value)}
        case tuple() if hasattr(value, "__fields__"):
            return {"row": [list(value.__fields__), encode_value(list(value))]}
        case list() | tuple():
            return [encode_value(element) for element in value]
        case dict():
            return {"dict": sorted(map(encode_value, value.items()), key=_format_sort_key)}
        case set() | frozenset():
            return {"set": sorted(map(encode_value, value), key=_format_sort_key)}
    return {"repr": repr(value)}


def encode_error(error):
    """Encode an exception. `details` is only for failure reports."""
    class_name, source = type(error).__name__, error
    if class_name in ("Py4JJavaError", "UnknownException"):
        # Classic PySpark has no class for the errors that Spark Connect reports as `SparkException`.
        class_name, source = "SparkException", getattr(error, "java_exception", error)
    try:
        condition = source.getCondition()
    except Exception:
        condition = None
    if condition and condition.startswith("_LEGACY_ERROR"):
        condition = None
    frames = "".join(traceback.format_tb(error.__traceback__, limit=-3))
    return {"error": [class_name, condition], "details": f"{frames}{str(error)[:1500]}"}


def split_details(answer):
    """Return `answer` without the details of its errors, and those details."""
    details = []

    def remove_details(mapping):
        if "details" in mapping:
            details.append(mapping.pop("details"))
        return mapping

    return json.loads(json.dumps(answer), object_hook=remove_details), details


def is_matching(expected, actual, options):
    """Return whether the answer `actual` equals `expected` under the case's `options`."""
    match expected, actual:
        case {"error": [class_name, None]}, {"error": [actual_class_name, _]}:
            return class_name == actual_class_name
        case dict(), dict():
            expected, actual = _normalize_frame(expected, options), _normalize_frame(actual, options)
            return expected.keys() == actual.keys() and all(
                is_matching(value, actual[key], options) for key, value in expected.items()
            )
        case list(), list():
            return len(expected) == len(actual) and all(
                is_matching(*pair, options) for pair in zip(expected, actual, strict=True)
            )
        case float(), float() if expected != 0 and math.isfinite(expected):
            return math.isclose(expected, actual, rel_tol=options.relative_tolerance)
    return repr(expected) == repr(actual)


def format_difference(expected, actual, options, input_rows=()):
    """Describe how two answers differ. `input_rows` label the rows, if there is one for each."""
    if "rows" not in expected or "rows" not in actual:
        return _format_pair("answer", expected, actual, 200 if "error" in actual else 1500)
    expected, actual = _normalize_frame(expected, options), _normalize_frame(actual, options)
    lines = []
    if expected["columns"] != actual["columns"]:
        pairs = itertools.zip_longest(expected["columns"], actual["columns"])
        lines += [_format_pair("column", *pair) for pair in pairs if pair[0] != pair[1]]
    if len(expected["rows"]) != len(actual["rows"]):
        return "\n".join([*lines, _format_pair("rows", expected["rows"], actual["rows"])])
    for index, pair in enumerate(zip(expected["rows"], actual["rows"], strict=True)):
        if not is_matching(*pair, options):
            label = f" {input_rows[index]!r:.200}" if len(input_rows) == len(actual["rows"]) else ""
            lines.append(_format_pair(f"row {index}{label}", *pair))
    return "\n".join(lines[:8])


def _format_pair(label, expected, actual, max_length=1500):
    return f"{label}\n  Spark:    {expected!r:.{max_length}}\n  Sparkish: {actual!r:.{max_length}}"


def _normalize_frame(answer, options):
    if "rows" not in answer:
        return answer
    columns, rows = answer["columns"], answer["rows"]
    if not options.compares_nullability:
        columns = [[name, type_text.replace("!", "")] for name, type_text in columns]
    return {"columns": columns, "rows": rows if options.is_ordered else sorted(rows, key=_format_sort_key)}


def _format_sort_key(value):
    """Return a key in which floats are rounded, so that rows within the tolerance sort alike."""
    if isinstance(value, list):
        return f"[{','.join(map(_format_sort_key, value))}]"
    return f"{value:.8e}" if isinstance(value, float) else repr(value)


def _format_type(data_type, is_nullable):
    match data_type.typeName():
        case "array":
            text = f"array<{_format_type(data_type.elementType, data_type.containsNull)}>"
        case "map":
            value_text = _format_type(data_type.valueType, data_type.valueContainsNull)
            text = f"map<{_format_type(data_type.keyType, True)},{value_text}>"
        case "struct":
            text = f"struct<{','.join(':'.join(column) for column in encode_columns(data_type))}>"
        case _:
            text = data_type.simpleString()
    return text if is_nullable else f"{text}!"


def _encode_cell(value, data_type):
    match data_type.typeName(), value:
        case _, None:
            return None
        case "struct", _:
            return [_encode_cell(v, field.dataType) for v, field in zip(value, data_type, strict=True)]
        case "array", _:
            return [_encode_cell(element, data_type.elementType) for element in value]
        case "map", _:
            # Classic PySpark does not keep the order of entries. Use `map_entries` to compare it.
            key_type, value_type = data_type.keyType, data_type.valueType
            entries = [[_encode_cell(k, key_type), _encode_cell(v, value_type)] for k, v in value.items()]
            return sorted(entries, key=_format_sort_key)
        case "timestamp", _ if time.timezone or time.daylight:
            return str(value.astimezone(datetime.UTC).replace(tzinfo=None))
        case _, bytes() | bytearray():
            return value.hex()
        case _, decimal.Decimal():
            return f"{value:f}"
        case _, datetime.date() | datetime.time() | datetime.timedelta():
            return str(value)
    return encode_value(value)
