"""The inputs of the DataFrame suite: seeded Parquet files of a shop, which every engine reads."""

import os
import string
import tempfile
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from inputs import PARTITION_COUNT, time_call

STATUSES = ["placed", "paid", "shipped", "delivered", "returned", "cancelled"]
WIDE_COLUMN_COUNT = 1_000
_COUNTRIES = ["US", "DE", "FR", "BR", "IN", "JP", "GB", "ES", "PL", "CA", "MX", "SE"]
_DOMAINS = ["example.com", "example.org", "mail.example.net", "shop.example"]
_FIRST_SECOND = 1_672_531_200  # 2023-01-01 UTC
_ORDERS_PER_CUSTOMER = 20


@dataclass(frozen=True)
class Case:
    """An operation of the suite. Only `run` and the evaluation of a DataFrame that it returns are timed."""

    # Takes `FrameInputs`, and returns a DataFrame or a Python value.
    run: Callable
    large_row_count: int = 2_000_000
    # Takes `FrameInputs` before each run. Its result becomes their attribute `prepared`.
    prepare: Callable | None = None
    # Takes `FrameInputs` and the result of `run`, and returns the DataFrame or value to compare.
    read_answer: Callable | None = None
    small_row_count: int = 1_000


def _concatenate(*parts):
    texts = [part if isinstance(part, str) else pc.cast(part, pa.string()) for part in parts]
    return pc.binary_join_element_wise(*texts, "")


def _choose_values(rng, values, count, null_fraction=0.0):
    """Return `count` of `values`, of which the first are the most frequent."""
    indices = (rng.random(count) ** 2 * len(values)).astype("int32")
    return pa.array(values).take(pa.array(indices, mask=rng.random(count) < null_fraction))


def _generate_lists(rng, count, min_length, max_length, generate_elements):
    offsets = np.concatenate([[0], rng.integers(min_length, max_length + 1, count).cumsum()])
    return pa.ListArray.from_arrays(offsets.astype("int32"), generate_elements(offsets[-1]))


def _generate_words(seed):
    """Return a vocabulary in which one word in 200 is not ASCII."""
    rng = np.random.default_rng(seed)
    letters = list(string.ascii_lowercase)
    words = ["".join(rng.choice(letters, rng.integers(2, 10))) for _ in range(5_000)]
    return [f"{word}é" if index % 200 == 199 else word for index, word in enumerate(words)]


def _generate_orders(rng, words, ids, total_count):
    count = len(ids)
    cents = rng.integers(100, 50_000, count)
    seconds = _FIRST_SECOND + rng.integers(0, 2 * 365 * 86_400, count)
    ordered_at = pa.array(seconds * 1_000_000, pa.timestamp("us", "UTC"))
    customer_count = max(total_count // _ORDERS_PER_CUSTOMER, 1)
    return {
        "id": ids,
        "customer_id": (rng.random(count) ** 1.5 * customer_count).astype("int64"),
        "product_id": (rng.random(count) ** 2 * 2_000).astype("int32"),
        "quantity": rng.integers(1, 12, count, dtype="int32"),
        "price": cents / 100,
        "amount": pa.array(cents / 100).cast(pa.decimal128(12, 2), safe=False),
        "discount": pa.array(rng.integers(0, 30, count) / 100, mask=rng.random(count) < 0.2),
        "ordered_at": ordered_at,
        "order_date": ordered_at.cast(pa.date32()),
        "status": _choose_values(rng, STATUSES, count),
        "country": _choose_values(rng, _COUNTRIES, count, null_fraction=0.02),
    }


def _generate_customers(rng, words, ids, total_count):
    count = len(ids)
    return {
        "customer_id": ids,
        "name": _concatenate(_choose_values(rng, words, count), " ", _choose_values(rng, words, count)),
        "segment": _choose_values(rng, ["consumer", "business", "government", "education"], count),
        "credit": rng.integers(0, 10_000, count, dtype="int32"),
    }


def _generate_events(rng, words, ids, total_count):
    count = len(ids)

    def choose_words(word_count=count):
        return _choose_values(rng, words, word_count)

    def generate_numbers(limit, number_count=count):
        return pa.array(rng.integers(0, limit, number_count, dtype="int32"))

    domains = _choose_values(rng, _DOMAINS, count)
    times = pa.array(_FIRST_SECOND + rng.integers(0, 2 * 365 * 86_400, count), pa.timestamp("s"))
    tags = _generate_lists(rng, count, 0, 6, choose_words)
    payload = _concatenate(
        *('{"user":{"id":', generate_numbers(100_000), ',"name":"', choose_words(), '"},"action":"'),
        *(_choose_values(rng, STATUSES, count), '","value":', generate_numbers(1_000), ".25"),
        *(',"items":[', generate_numbers(50), ",", generate_numbers(2_000), "]}"),
    )
    return {
        "id": ids,
        "user_id": generate_numbers(max(total_count // _ORDERS_PER_CUSTOMER, 1)),
        "email": _concatenate(choose_words(), ".", choose_words(), generate_numbers(100), "@", domains),
        "url": _concatenate(
            "https://", domains, "/", choose_words(), "?q=", choose_words(), "&page=", generate_numbers(20)
        ),
        "message": pc.if_else(
            rng.random(count) < 0.03,
            None,
            pc.binary_join(_generate_lists(rng, count, 3, 12, choose_words), " "),
        ),
        "time_text": times.cast(pa.string()),
        "payload": payload,
        "tags": tags,
        "scores": _generate_lists(rng, count, 1, 10, lambda length: generate_numbers(100, length)),
    }


def _generate_features(rng, words, ids, total_count):
    return {f"c{index}": rng.integers(0, 1_000, len(ids)) / 4 for index in range(WIDE_COLUMN_COUNT)}


_GENERATORS = {
    "orders": _generate_orders,
    "customers": _generate_customers,
    "events": _generate_events,
    "features": _generate_features,
}


def create_table(config, name, row_count):
    """Return the directory of the Parquet files of the table `name`. Create it if necessary."""
    directory = os.path.join(config.directory, f"{name}-{config.seed}-{row_count}")
    if not os.path.exists(directory):
        staging_directory = tempfile.mkdtemp(dir=config.directory)
        os.chmod(staging_directory, 0o755)
        words = _generate_words(config.seed)
        for index, ids in enumerate(np.array_split(np.arange(row_count), PARTITION_COUNT)):
            columns = _GENERATORS[name](np.random.default_rng([config.seed, index]), words, ids, row_count)
            pq.write_table(pa.table(columns), os.path.join(staging_directory, f"part-{index}.parquet"))
        os.rename(staging_directory, directory)
    return directory


class FrameInputs:
    """The inputs of one case. Each table property builds a new DataFrame, so that runs share no cache."""

    def __init__(self, engine, config, row_count):
        self.spark = engine.spark
        self.config = config
        self.row_count = row_count
        self.prepared = None
        # The time spent in creating files, which is not the engine's.
        self.generation_seconds = 0.0

    def get_table_path(self, name):
        row_count = self.row_count // _ORDERS_PER_CUSTOMER if name == "customers" else self.row_count
        seconds, path = time_call(lambda: create_table(self.config, name, max(row_count, PARTITION_COUNT)))
        self.generation_seconds += seconds
        return path

    def _read_table(self, name):
        return self.spark.read.parquet(self.get_table_path(name))

    @property
    def orders(self):
        """Numbers, dates and strings with few distinct values."""
        return self._read_table("orders")

    @property
    def customers(self):
        """One row for each `customer_id` of `orders`."""
        return self._read_table("customers")

    @property
    def events(self):
        """Text, JSON and arrays."""
        return self._read_table("events")

    @property
    def features(self):
        """`WIDE_COLUMN_COUNT` columns of doubles."""
        return self._read_table("features")

    def create_output_path(self):
        return os.path.join(tempfile.mkdtemp(dir=self.config.directory), "output")
