"""The inputs of the wide suite, at one size."""

import os
import random
import tempfile
from pathlib import Path

from inputs import PARTITION_COUNT, create_text_file, generate_pairs, generate_rdd

KEY_KINDS = {
    "int": None,
    "str": lambda key: f"customer-{key:08}",
    "tuple": lambda key: (key % 97, f"k{key}"),
    # Half of all rows share one key.
    "skewed": lambda key: key if key % 2 else 0,
}


class CaseInputs:
    """The inputs of one case. Each RDD property builds a new RDD, so that cases share no cache."""

    def __init__(self, engine, config, row_count, key_kind):
        self.context = engine.context
        self.package = engine.package
        self.config = config
        self.row_count = row_count
        self.key_count = row_count // 10
        self._make_key = KEY_KINDS[key_kind]
        self.text_path = create_text_file(config, 40 * row_count)
        self.records_path = os.path.join(config.directory, f"records-{row_count}")
        if not os.path.exists(self.records_path):
            Path(self.records_path).write_bytes(random.Random(config.seed).randbytes(40 * row_count))

    def _convert_keys(self, rows, make_key):
        return rows.map(lambda row: (make_key(row[0]), row[1])) if make_key else rows

    @property
    def numbers(self):
        return self.context.range(self.row_count, numSlices=PARTITION_COUNT)

    @property
    def pairs(self):
        rows = generate_pairs(self.context, self.config.seed, self.row_count, self.key_count)
        return self._convert_keys(rows, self._make_key)

    @property
    def table(self):
        """One row for each of two thirds of the keys of `pairs`, and for some other keys."""
        keys = self.context.range(self.key_count * 6 // 5, numSlices=PARTITION_COUNT)
        rows = keys.filter(lambda key: key == 0 or key % 3).map(lambda key: (key, -key))
        # Skew on both sides of a join would make its result quadratic.
        return rows if self._make_key is KEY_KINDS["skewed"] else self._convert_keys(rows, self._make_key)

    @property
    def large_rows(self):
        """Pairs whose values have 10 kB."""
        return self._generate_large_values(lambda rng: rng.randbytes(100) * 100)

    @property
    def arrays(self):
        import numpy

        return self._generate_large_values(lambda rng: numpy.arange(1250) * rng.randrange(100))

    def _generate_large_values(self, make_value):
        def make_rows(rng, numbers):
            return ((rng.randrange(50), make_value(rng)) for _ in numbers)

        return generate_rdd(self.context, self.config.seed, max(self.row_count // 100, 20), make_rows)

    def create_output_path(self):
        return os.path.join(tempfile.mkdtemp(dir=self.config.directory), "output")
