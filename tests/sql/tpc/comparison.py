"""Compares the results of a TPC query with PySpark's."""

import math
from decimal import Decimal

_FLOAT_TOLERANCE = {"rel_tol": 1e-9}
# Spark rounds the quotient of decimals to 6 or more places. Other engines truncate it, or use a double.
_DECIMAL_TOLERANCE = {"rel_tol": 1e-4, "abs_tol": 2e-6}


def assert_same_results(expected_results, actual_results):
    """Assert equal names, types and rows."""
    for (expected_columns, expected_rows), (columns, rows) in zip(
        expected_results, actual_results, strict=True
    ):
        assert columns == expected_columns, f"{columns} != {expected_columns}"
        assert_same_rows(expected_rows, rows)


def assert_same_rows(expected_rows, rows, are_decimals_exact=True):
    """Assert equal rows. They are sorted first, because some queries' orders have ties."""
    assert len(rows) == len(expected_rows), f"{len(rows)} rows, expected {len(expected_rows)}"
    tolerance = _FLOAT_TOLERANCE
    if not are_decimals_exact:
        expected_rows, rows = _convert_decimals(expected_rows), _convert_decimals(rows)
        tolerance = _DECIMAL_TOLERANCE
    for expected_row, row in zip(_sort_rows(expected_rows), _sort_rows(rows), strict=True):
        assert all(
            _is_same_value(expected, actual, tolerance)
            for expected, actual in zip(expected_row, row, strict=True)
        ), f"{row} != {expected_row}"


def _convert_decimals(rows):
    return [tuple(float(value) if isinstance(value, Decimal) else value for value in row) for row in rows]


def _sort_rows(rows):
    """Sort by the exact values, and then by the floats."""

    def build_key(row):
        exact_values = ["" if isinstance(value, float) else repr(value) for value in row]
        return exact_values, [f"{value:.6e}" for value in row if isinstance(value, float)]

    return sorted(rows, key=build_key)


def _is_same_value(expected, actual, tolerance):
    if isinstance(expected, float) and isinstance(actual, float):
        return math.isclose(expected, actual, **tolerance)
    return expected == actual
