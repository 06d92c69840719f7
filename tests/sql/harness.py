'''Declares differential cases, whose expected answers are recorded from real PySpark.

A case module is `tests/sql/cases/<area>/<topic>.py`. It defines `cases`, and imports nothing of Sparkish:

    cases = Cases()
    PAIRS = Table("g string, a int, d decimal(5,2)", ("x", 1, "1.50"), ("y", None, None))

    cases.add_expressions(PAIRS, """
        a + 1
        round(d, a)
    """)
    cases.add_aggregates(PAIRS, "sum(a)", group_by="g")
    cases.add_windows(PAIRS, "rank() OVER (ORDER BY a)")
    cases.add_queries({"t": PAIRS}, "SELECT a FROM t ORDER BY a", is_ordered=True)
    cases.add_snippets({"t": PAIRS}, "t.select(F.col('a') + 1)")

    @cases.add_program
    def write_and_read(spark, directory):
        PAIRS.create_frame(spark).write.parquet(f"{directory}/output")
        return spark.read.parquet(f"{directory}/output")

A text has one case per line, and a line that is indented further continues the previous one. A list of
strings has one case per element. The keyword arguments of every `add_` method are the fields of `Options`.

    python -m tests.sql.record tests/sql/cases/<area>/<topic>.py    # writes tests/sql/golden/<area>/...
    pytest tests/sql/cases/<area>/<topic>.py                        # compares, without Java

Each case runs with ANSI mode on and off, unless its `conf` sets the mode. All but scalar expressions also run
with exchanges forced. `answers.py` says what is compared.
'''

import ast
import dataclasses
import datetime
import decimal
import functools
import hashlib
import inspect
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

CASES_DIRECTORY = Path(__file__).parent / "cases"


class Table:
    """Input rows with a DDL schema, in which `NOT NULL` is allowed.

    A row of a table with one column may be a bare value, unless it is a tuple. A decimal, date or timestamp
    may be a string; a timestamp without an offset is in UTC.
    """

    def __init__(self, schema, *rows):
        self.schema = schema
        self.rows = [row if isinstance(row, tuple) else (row,) for row in rows]

    def __repr__(self):
        return f"Table({self.schema!r}, {self.rows!a})"

    def create_frame(self, spark, row_index=None):
        """Return a DataFrame of all rows, or of the row at `row_index`."""
        schema = _parse_schema(self.schema)
        rows = self.rows if row_index is None else [self.rows[row_index]]
        return spark.createDataFrame([_convert_value(row, schema) for row in rows], schema)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    # Session settings, such as `spark.sql.session.timeZone`, whose default is UTC.
    conf: Mapping[str, str] = dataclasses.field(default_factory=dict)
    # If true, the order of rows is compared. It always is for scalar expressions.
    is_ordered: bool = False
    # If true, Sparkish must raise `UnsupportedError`, and nothing is recorded.
    is_refused: bool = False
    # If true, the case runs in `spark.newSession()`. For programs that change settings or list views.
    is_isolated: bool = False
    compares_nullability: bool = True
    relative_tolerance: float = 1e-12
    # The registry names that the case calls without spelling them, separated by spaces.
    covers: str = ""


@dataclasses.dataclass(frozen=True)
class Case:
    kind: str
    name: str
    # SQL, or Python source.
    text: str
    tables: Mapping[str, Table]
    options: Options
    group_by: str | None = None
    function: Callable | None = None

    @functools.cached_property
    def digest(self):
        """Identifies everything that determines the recorded answer."""
        inputs = (self.kind, self.text, self.tables, self.group_by, sorted(self.options.conf.items()))
        return hashlib.sha256(ascii(inputs).encode()).hexdigest()[:10]


class Cases(list):
    """The cases of one module."""

    def add_expressions(self, table, texts, **options):
        """Add SQL expressions over `table`. If one fails at run time, each row is evaluated separately."""
        self._add_texts("expression", {"t": table}, texts, {"is_ordered": True, **options})

    def add_aggregates(self, table, texts, group_by=None, **options):
        """Add SQL aggregate expressions over `table`, for each value of the column `group_by` if given."""
        self._add_texts("aggregate", {"t": table}, texts, options, group_by)

    def add_windows(self, table, texts, **options):
        """Add SQL window expressions. Each is selected with the first column of `table`, to identify rows."""
        self._add_texts("window", {"t": table}, texts, options)

    def add_queries(self, tables, texts, **options):
        """Add SQL statements, for which `tables` are temporary views."""
        self._add_texts("query", tables, texts, options)

    def add_snippets(self, tables, texts, **options):
        """Add programs that are one Python expression each.

        They can use the names of `tables`, and `spark`, `directory`, `F`, `T`, `Window` and `Row`.
        """
        self._add_texts("snippet", tables, texts, options)

    def add_program(self, function=None, *, parameters=None, **options):
        """Add the decorated function. Its result and what it prints are compared.

        It takes `spark`, and optionally `directory`, the path of an empty directory. With `parameters`, there
        is a case for each element, which is passed as `parameter`. The result is a DataFrame or a plain
        value, or a list, tuple or dict of results.
        """
        if function is None:
            return functools.partial(self.add_program, parameters=parameters, **options)
        source = _format_source(function, set())
        for keywords in [{}] if parameters is None else [{"parameter": value} for value in parameters]:
            suffix = "".join(f"({value!a})" for value in keywords.values())
            name, bound = function.__name__ + suffix, functools.partial(function, **keywords)
            self.append(Case("program", name, source + suffix, {}, Options(**options), function=bound))
        return function

    def _add_texts(self, kind, tables, texts, options, group_by=None):
        if isinstance(texts, str):
            texts = re.sub(r"\n[ \t]+", " ", textwrap.dedent(texts).strip()).split("\n")
        self.extend(Case(kind, text, text, tables, Options(**options), group_by) for text in texts if text)


def find_case_modules(path=CASES_DIRECTORY):
    """Return the case modules in the directory `path`, or `path` itself if it is a file."""
    return sorted(path.rglob("[!_]*.py")) if path.is_dir() else [path]


def load_cases(path):
    """Return the cases of the module at `path`."""
    # Functions of `__main__` are pickled by value, so workers do not need to import a UDF's module.
    namespace = {"__name__": "__main__", "__file__": str(path)}
    exec(compile(Path(path).read_text(encoding="utf-8"), str(path), "exec"), namespace)
    return namespace["cases"]


def _format_source(function, visited_names):
    """Return the source of `function` and of the globals that it uses, independent of code formatting."""
    definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    definition.decorator_list = []
    parts = [ast.unparse(definition).replace('"', "'")]
    names = {node.id for node in ast.walk(definition) if isinstance(node, ast.Name)} - visited_names
    visited_names |= names
    for name in sorted(names & function.__globals__.keys()):
        value = function.__globals__[name]
        if inspect.isfunction(value) and value.__globals__ is function.__globals__:
            parts.append(_format_source(value, visited_names))
        elif isinstance(value, Table | Sequence | dict | int | float):
            parts.append(re.sub(r" at 0x\w+", "", ascii(value)))
    return "\n".join(parts)


@functools.cache
def _parse_schema(ddl):
    from pyspark.sql.types import StructType

    return StructType.fromDDL(ddl)


def _convert_value(value, data_type):
    """Return `value` as the Python type that `createDataFrame` requires for `data_type`."""
    match data_type.typeName(), value:
        case _, None:
            return None
        case "struct", _:
            return tuple(_convert_value(v, field.dataType) for v, field in zip(value, data_type, strict=True))
        case "array", _:
            return [_convert_value(element, data_type.elementType) for element in value]
        case "map", _:
            keys = [_convert_value(key, data_type.keyType) for key in value]
            return {
                k: _convert_value(v, data_type.valueType) for k, v in zip(keys, value.values(), strict=True)
            }
        case "float" | "double", _:
            return float(value)
        case "decimal", _:
            return decimal.Decimal(str(value))
        case "date", str():
            return datetime.date.fromisoformat(value)
        case "timestamp_ntz", str():
            return datetime.datetime.fromisoformat(value)
        case "timestamp", str():
            timestamp = datetime.datetime.fromisoformat(value)
            return timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=datetime.UTC)
    return value
