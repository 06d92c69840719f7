"""Runs cases in a session of either engine, and returns their answers."""

import contextlib
import inspect
import io
import json
import re
import tempfile

from tests.sql.answers import collect_rows, encode_columns, encode_error, encode_value

ANSI_KEY = "spark.sql.ansi.enabled"


def list_ansi_confs(case):
    """Return the settings of each run of `case` that has its own answer: ANSI mode on, and then off."""
    modes = [case.options.conf[ANSI_KEY]] if ANSI_KEY in case.options.conf else ["true", "false"]
    return [{**case.options.conf, ANSI_KEY: mode} for mode in modes]


class CaseRunner:
    """Runs cases in `spark`, whose time zone is UTC. It restores the settings and views that it changes."""

    def __init__(self, spark):
        self.spark = spark

    def run_case(self, case, conf):
        spark = self.spark
        if case.options.is_isolated:
            spark = spark.newSession()
            conf = {"spark.sql.session.timeZone": "UTC", **conf}
        try:
            with _override_conf(spark, conf):
                return getattr(self, f"_run_{case.kind}")(spark, case)
        except Exception as error:
            return encode_error(error)

    def create_frame(self, spark, table, row_index=None):
        return table.create_frame(spark, row_index)

    def _run_expression(self, spark, case):
        table = case.tables["t"]
        frame = self.create_frame(spark, table).selectExpr(case.text)
        columns = encode_columns(frame.schema)
        with contextlib.suppress(Exception):
            return {"columns": columns, "rows": collect_rows(frame)}
        rows = []
        for row_index in range(len(table.rows)):
            try:
                rows += collect_rows(self.create_frame(spark, table, row_index).selectExpr(case.text))
            except Exception as error:
                rows.append(encode_error(error))
        return {"columns": columns, "rows": rows}

    def _run_aggregate(self, spark, case):
        from pyspark.sql.functions import expr

        keys = [case.group_by] if case.group_by else []
        return encode_value(self.create_frame(spark, case.tables["t"]).groupBy(*keys).agg(expr(case.text)))

    def _run_window(self, spark, case):
        frame = self.create_frame(spark, case.tables["t"])
        return encode_value(frame.selectExpr(frame.columns[0], case.text))

    def _run_query(self, spark, case):
        with self._create_views(spark, case):
            return encode_value(spark.sql(case.text))

    def _run_snippet(self, spark, case):
        from pyspark.sql import Row, Window, functions, types

        with self._create_views(spark, case) as frames:
            names = {"spark": spark, "F": functions, "T": types, "Window": Window, "Row": Row, **frames}
            return _capture_result(lambda directory: eval(case.text, {**names, "directory": directory}))

    def _run_program(self, spark, case):
        if "directory" in inspect.signature(case.function).parameters:
            return _capture_result(lambda directory: case.function(spark, directory=directory))
        return _capture_result(lambda _: case.function(spark))

    @contextlib.contextmanager
    def _create_views(self, spark, case):
        used_names = [name for name in case.tables if re.search(rf"\b{name}\b", case.text, re.IGNORECASE)]
        frames = {name: self.create_frame(spark, case.tables[name]) for name in used_names}
        with contextlib.ExitStack() as stack:
            for name, frame in frames.items():
                frame.createOrReplaceTempView(name)
                stack.callback(spark.catalog.dropTempView, name)
            yield frames


def _capture_result(program):
    """Call `program` with a temporary directory, and return the answer for its result and its output."""
    with tempfile.TemporaryDirectory() as directory, contextlib.redirect_stdout(io.StringIO()) as output:
        answer = encode_value(program(directory))
    if printed := output.getvalue():
        answer = {"value": answer, "printed": printed}
    elif not (isinstance(answer, dict) and "rows" in answer):
        answer = {"value": answer}
    return json.loads(json.dumps(answer).replace(directory, "<directory>"))


@contextlib.contextmanager
def _override_conf(spark, conf):
    with contextlib.ExitStack() as stack:
        for key, value in conf.items():
            previous_value = spark.conf.get(key, None)
            spark.conf.set(key, value)
            if previous_value is None:
                stack.callback(spark.conf.unset, key)
            else:
                stack.callback(spark.conf.set, key, previous_value)
        yield
