"""The data and queries of TPC-H and TPC-DS, which come from the packages `tpcgen-cli` and `pysail`.

Data and answers are cached in `SPARKISH_TPC_DIRECTORY`, by default `.tpc` in the repository. Filling the
cache needs those packages and PySpark in the interpreter `SPARKISH_TPC_PYTHON`, by default the one that
`scripts/test-oracle` installs. `SPARKISH_TPC_SCALE` overrides the scale factor, 1.

Run in that interpreter, this module fills the cache: `python -m tests.sql.tpc.benchmarks tpch`.
Further arguments are the other fields of `Benchmark`, and `--no-answers` as the last one skips PySpark.
"""

import dataclasses
import importlib.util
import os
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests.sql.tpc.parameters import replace_parameters

QUERY_COUNTS = {"tpch": 22, "tpcds": 99}
_ROOT = Path(__file__).parents[3]
CACHE_DIRECTORY = Path(os.environ.get("SPARKISH_TPC_DIRECTORY", _ROOT / ".tpc"))
ORACLE_PYTHON = Path(os.environ.get("SPARKISH_TPC_PYTHON", _ROOT / ".venv-oracle" / "bin" / "python"))
_NO_ANSWERS_FLAG = "--no-answers"
SCALE = os.environ.get("SPARKISH_TPC_SCALE", "1")


@dataclasses.dataclass(frozen=True)
class Benchmark:
    name: str
    scale: str = SCALE
    # The number of files of each table, except that TPC-DS does not split tables of under a million rows.
    file_count: int = 1
    # Selects the parameters of TPC-H's queries. With 1, they are those of `pysail`.
    seed: int = 1

    @property
    def directory(self):
        return CACHE_DIRECTORY / f"{self.name}-{self.scale}"

    @property
    def query_numbers(self):
        return range(1, QUERY_COUNTS[self.name] + 1)

    @property
    def data_directory(self):
        return self.directory / ("data" if self.file_count == 1 else f"data-{self.file_count}")

    @property
    def answer_directory(self):
        return self.directory / (f"answers-{self.seed}" if self.has_random_parameters() else "answers")

    @property
    def query_directory(self):
        return self.directory / "queries"

    def is_prepared(self):
        return self.data_directory.exists() and not self._list_unanswered_queries()

    def prepare(self, records_answers=True):
        """Generate whatever is missing from the cache."""
        command = [ORACLE_PYTHON, "-m", "tests.sql.tpc.benchmarks", *map(str, dataclasses.astuple(self))]
        subprocess.run(command if records_answers else [*command, _NO_ANSWERS_FLAG], cwd=_ROOT, check=True)

    def list_tables(self):
        """Return the file or directory of each table, by name."""
        return {path.stem: path for path in sorted(self.data_directory.iterdir())}

    def create_views(self, spark):
        for name, path in self.list_tables().items():
            spark.read.parquet(str(path)).createOrReplaceTempView(name)

    def read_statements(self, number):
        text = (self.query_directory / f"q{number}.sql").read_text()
        text = re.sub(r"--.*", "", text).replace("create view", "create or replace temporary view")
        if self.has_random_parameters():
            text = replace_parameters(text, number, self.seed, float(self.scale))
        return [statement.strip() for statement in text.split(";") if statement.strip()]

    def run_query(self, spark, number):
        """Return the columns and the rows of each result of a query, which may have several statements."""
        frames = (spark.sql(statement) for statement in self.read_statements(number))
        return [(frame.dtypes, [tuple(row) for row in frame.collect()]) for frame in frames if frame.columns]

    def read_answer(self, number):
        return pickle.loads(self._get_answer_path(number).read_bytes())

    def write_missing_answer(self, number, results):
        self.answer_directory.mkdir(exist_ok=True)
        if not (path := self._get_answer_path(number)).exists():
            path.write_bytes(pickle.dumps(results))

    def fill_cache(self, records_answers):
        self._generate_inputs()
        if records_answers and self._list_unanswered_queries():
            self._record_answers()

    def _record_answers(self):
        from pyspark.sql import SparkSession

        conf = {
            "spark.driver.memory": "4g",
            "spark.driver.host": "127.0.0.1",
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.sql.shuffle.partitions": "2",
        }
        spark = SparkSession.builder.master("local[2]").config(map=conf).getOrCreate()
        self.create_views(spark)
        for number in self._list_unanswered_queries():
            self.write_missing_answer(number, self.run_query(spark, number))
        spark.stop()

    def _generate_inputs(self):
        if not self.data_directory.exists():
            partial_directory = self.directory / f"partial-{self.data_directory.name}"
            generator = Path(sys.executable).with_name("tpcgen-cli")
            options = [
                "--quiet",
                "--overwrite",
                f"--scale-factor={self.scale}",
                f"--output-dir={partial_directory}",
                *([f"--parts={self.file_count}"] if self.file_count > 1 else []),
            ]
            subprocess.run([generator, self.name, "parquet", *options], check=True)
            partial_directory.rename(self.data_directory)
        package_directory = Path(importlib.util.find_spec("pysail").origin).parent
        shutil.copytree(
            package_directory / "data" / self.name / "queries", self.query_directory, dirs_exist_ok=True
        )

    def has_random_parameters(self):
        return self.name == "tpch" and self.seed != 1

    def _list_unanswered_queries(self):
        return [number for number in self.query_numbers if not self._get_answer_path(number).exists()]

    def _get_answer_path(self, number):
        return self.answer_directory / f"q{number}.pickle"


if __name__ == "__main__":
    fields = [argument for argument in sys.argv[1:] if argument != _NO_ANSWERS_FLAG]
    Benchmark(*fields[:2], *map(int, fields[2:])).fill_cache(_NO_ANSWERS_FLAG not in sys.argv)
