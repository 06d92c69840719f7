"""Commands, types, names and limits of the parser. Queries are differential cases."""

import subprocess
import sys

import pytest
from pyspark.sql import types

from sparkish.errors import UnsupportedError
from sparkish.sql.errors import ParseError
from sparkish.sql.parser.entry_points import (
    parse_data_type,
    parse_expression,
    parse_multipart_name,
    parse_schema,
    parse_statement,
)
from sparkish.sql.syntax import commands

INT_FIELD = types.StructField("a", types.IntegerType())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("SET", commands.SetConfiguration()),
        ("set a.b", commands.SetConfiguration("a.b")),
        ("/* x */ SET a.b = Asia/Tokyo ;", commands.SetConfiguration("a.b", "Asia/Tokyo")),
        ("SET url=s3://bucket/it's", commands.SetConfiguration("url", "s3://bucket/it's")),
        ("SET `a b`=`c;d`", commands.SetConfiguration("a b", "c;d")),
        ("SET a=", commands.SetConfiguration("a", "")),
        ("RESET a.b", commands.ResetConfiguration("a.b")),
        ("SET TIME ZONE LOCAL", commands.SetTimeZone(None)),
        ("SET TIME ZONE INTERVAL '-8:30' HOUR TO MINUTE", commands.SetTimeZone("-08:30")),
        ("DROP VIEW IF EXISTS global_temp.v", commands.DropView(("global_temp", "v"), if_exists=True)),
        (
            "CREATE OR REPLACE TEMP VIEW v (a int) USING csv OPTIONS (path '/x', 'a.b' = true, n 3)",
            commands.CreateViewUsing(
                "v",
                "csv",
                types.StructType([INT_FIELD]),
                {"path": "/x", "a.b": "true", "n": "3"},
                replaces=True,
            ),
        ),
        (
            "CACHE LAZY TABLE v OPTIONS ('storageLevel' 'disk_only')",
            commands.CacheTable(("v",), is_lazy=True, storage_level="DISK_ONLY"),
        ),
        ("CLEAR CACHE", commands.ClearCache()),
        ("REFRESH '/data'", commands.RefreshPath("/data")),
        ("SHOW TABLES IN d LIKE 'a*'", commands.ShowTables(("d",), "a*")),
        ("SHOW USER FUNCTIONS abs", commands.ShowFunctions("user", None, "abs")),
        ("SHOW COLUMNS FROM v IN d", commands.ShowColumns(("d", "v"))),
        ("USE NAMESPACE d", commands.UseDatabase(("d",))),
        ("USE schema", commands.UseDatabase(("schema",))),
    ],
)
def test_command_is_parsed(text, expected):
    assert parse_statement(text) == expected


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("GRANT SELECT ON t TO u", "GRANT"),
        ("create or replace function f() returns int return 1", "CREATE OR REPLACE FUNCTION"),
        ("SHOW LOCKS", "SHOW LOCKS"),
    ],
)
def test_unsupported_statement_is_named(text, name):
    with pytest.raises(UnsupportedError, match=f"statement {name} is"):
        parse_statement(text)


@pytest.mark.parametrize("text", ["a int", "a: INTEGER", "`a` int", "struct<a:int>"])
def test_schema_spellings_are_equal(text):
    assert parse_schema(text) == parse_data_type(text) == types.StructType([INT_FIELD])


def test_schema_keeps_nullability_and_comments():
    [field] = parse_schema("a map<string, array<decimal(5, 2)>> NOT NULL COMMENT 'text'")
    assert field.dataType.simpleString() == "map<string,array<decimal(5,2)>>"
    assert (field.nullable, field.metadata) == (False, {"comment": "text"})


@pytest.mark.parametrize("text", ["int", "a", "a int,", "a int b", ""])
def test_malformed_schema_is_rejected(text):
    with pytest.raises(ParseError):
        parse_schema(text)


def test_multipart_name_is_unquoted():
    assert parse_multipart_name("d . `a.b``c`") == ("d", "a.b`c")


def test_syntax_error_shows_its_position():
    with pytest.raises(ParseError, match=r"'\)'.*\(line 2, pos 4\)\n1 \+ \)\n    \^"):
        parse_statement("SELECT\n1 + )")


def test_deep_nesting_is_a_parse_error():
    depth = sys.getrecursionlimit()
    with pytest.raises(ParseError, match="nested too deeply"):
        parse_expression("abs(" * depth + "1" + ")" * depth)


def test_names_and_simple_types_do_not_import_the_parser():
    program = (
        "import sys; from sparkish.sql.parser.entry_points import *;"
        "parse_expression('a'), parse_multipart_name('a.b'), parse_data_type('decimal(5,2)');"
        "parse_schema('a int, b string');"
        "sys.exit('sparkish.sql.parser.token_parser' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
