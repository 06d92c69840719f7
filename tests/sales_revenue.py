"""The result of examples/sales-etl.yaml, computed in plain Python."""

import datetime
from collections import defaultdict
from decimal import Decimal


def compute_sales_revenue():
    """Return `(category, order count, revenue, month)` rows, sorted by month and category."""
    amounts = defaultdict(list)
    for order_id in range(200_000):
        month = (datetime.date(2026, 1, 1) + datetime.timedelta(order_id % 90)).month
        product_id = order_id * 7 % 100
        price = 5 + product_id * Decimal("0.25")
        amounts[month, ("books", "games", "tools")[product_id % 3]].append((1 + order_id % 3) * price)
    return [(category, len(group), sum(group), month) for (month, category), group in sorted(amounts.items())]
