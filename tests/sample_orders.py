"""The input and the expected output of examples/postgres-to-parquet.yaml."""

import datetime
from decimal import Decimal

_ORDER_COUNT = 3000


def create_orders_table(database):
    database.execute(
        "CREATE TABLE orders (order_id bigint, order_date date, status text, amount numeric(8, 2))",
        "INSERT INTO orders SELECT n, DATE '2026-01-01' + n % 90, "
        "CASE WHEN n % 7 = 0 THEN 'cancelled' ELSE 'completed' END, n * 0.25 "
        f"FROM generate_series(1, {_ORDER_COUNT}) AS n",
    )


def check_exported_orders(directory):
    """Assert that pyarrow reads exactly the completed orders from `directory`."""
    from pyarrow import parquet

    dates = {n: datetime.date(2026, 1, 1) + datetime.timedelta(n % 90) for n in range(1, _ORDER_COUNT + 1)}
    expected = [
        (n, day, "completed", n * Decimal("0.25"), f"{day:%Y-%m}") for n, day in dates.items() if n % 7
    ]
    assert sorted(tuple(row.values()) for row in parquet.read_table(directory).to_pylist()) == expected
