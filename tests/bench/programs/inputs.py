"""Seeded inputs. Rows are generated inside the tasks, by the same code for every engine."""

import os
import random
import string
import time
from dataclasses import dataclass
from itertools import accumulate

PARTITION_COUNT = 4


@dataclass
class RunConfig:
    """The parameters of one run of measure.py."""

    # The module that implements the workloads.
    module: str
    workload_patterns: list[str]
    seed: int
    scale: float
    # A scratch directory that executors can also access.
    directory: str
    # The fields of `Benchmark` in tests/sql/tpc, for a TPC suite.
    tpc_fields: list | None = None

    def scale_count(self, count, minimum=100):
        return max(minimum, round(count * self.scale))


def time_call(function):
    """Return `(seconds, function())`."""
    started_at = time.perf_counter()
    output = function()
    return time.perf_counter() - started_at, output


def generate_rdd(context, seed, row_count, make_rows, partition_count=PARTITION_COUNT):
    """Return an RDD for which `make_rows(rng, numbers)` yields one row for each number of a partition."""

    def make_partition(index):
        numbers = range(row_count * index // partition_count, row_count * (index + 1) // partition_count)
        return make_rows(random.Random(f"{seed} {index}"), numbers)

    return context.parallelize(range(partition_count), partition_count).flatMap(make_partition)


def generate_pairs(context, seed, row_count, key_count, partition_count=PARTITION_COUNT):
    """Return an RDD of `(random key, serial number)`."""

    def make_rows(rng, numbers):
        draw_uniform = rng.random
        return ((int(draw_uniform() * key_count), number) for number in numbers)

    return generate_rdd(context, seed, row_count, make_rows, partition_count)


def create_text_file(config, size_bytes):
    """Return the path of a text file whose word frequencies follow Zipf's law. Create it if necessary."""
    path = os.path.join(config.directory, f"text-{config.seed}-{size_bytes}.txt")
    if os.path.exists(path):
        return path
    rng = random.Random(config.seed)
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 9))) for _ in range(50_000)]
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
    corpus = rng.choices(words, cum_weights=weights, k=min(size_bytes, 1_000_000))
    with open(path, "w") as file:
        while size_bytes > 0:
            start = int(rng.random() * len(corpus))
            size_bytes -= file.write(" ".join(corpus[start : start + 6 + start % 13]) + "\n")
    return path
