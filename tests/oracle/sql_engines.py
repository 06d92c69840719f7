"""Runs SQL in Sparkish or in Sail, which has its own Delta and Iceberg code.

Each needs its own version of PySpark's client, so each runs in a process of its own environment.
`SPARKISH_SAIL_PYTHON` overrides the interpreter that `scripts/test-oracle` installs for Sail.
"""

import os
import pickle
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

_ROOT = Path(__file__).parents[2]
_INTERPRETERS = {
    "sparkish": _ROOT / ".venv/bin/python",
    "sail": os.environ.get("SPARKISH_SAIL_PYTHON", _ROOT / ".venv-sail/bin/python"),
}


def run_statements(engine, statements, views=None, conf=None):
    """Return the result of each of `statements` as an Arrow table. `views` has Arrow tables by name."""
    command, request = [_INTERPRETERS[engine], __file__, engine], pickle.dumps((statements, views, conf))
    return pickle.loads(subprocess.run(command, input=request, stdout=subprocess.PIPE, check=True).stdout)


def _create_builder(engine, stack):
    if engine == "sparkish":
        from sparkish import SparkSession

        return SparkSession.builder.master("local[2]")
    from pysail.spark import SparkConnectServer
    from pyspark.sql import SparkSession

    server = SparkConnectServer("127.0.0.1", 0)
    server.start()
    stack.callback(server.stop)
    return SparkSession.builder.remote("sc://{}:{}".format(*server.listening_address))


def _serve_request(engine):
    with ExitStack() as stack:
        spark = _create_builder(engine, stack).getOrCreate()
        stack.callback(spark.stop)
        from pyspark.sql.pandas.types import from_arrow_schema

        statements, views, conf = pickle.load(sys.stdin.buffer)
        for key, value in (conf or {}).items():
            spark.conf.set(key, value)
        for name, table in (views or {}).items():
            schema = from_arrow_schema(table.schema, prefer_timestamp_ntz=True)
            spark.createDataFrame(table, schema).createOrReplaceTempView(name)
        pickle.dump([spark.sql(statement).toArrow() for statement in statements], sys.stdout.buffer)


if __name__ == "__main__":
    _serve_request(sys.argv[1])
