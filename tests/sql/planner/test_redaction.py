"""Secrets are removed from the SQL texts and plans that the web view and the event log get."""

import re

import pytest

from sparkish.sql.planner.redaction import redact_line, redact_sql


@pytest.mark.parametrize(
    "text",
    [
        "CREATE TABLE t USING jdbc OPTIONS (url 'jdbc:postgresql://h/db', password 'hunter2')",
        'CREATE TABLE t USING jdbc OPTIONS ("PASSWORD" = "a\\"hunter2")',
        "CREATE TABLE t USING jdbc OPTIONS (password 'a''b' 'hunter2')",
        "CREATE TABLE t USING jdbc OPTIONS (url 'jdbc:oracle:thin:scott/hunter2@h')",
        "CREATE TABLE t USING jdbc OPTIONS (path r'C:\\', password 'hunter2')",
        "CREATE TABLE `it's` -- don't\n USING jdbc /* ' */ OPTIONS (password 'hunter2')",
        "CREATE TABLE t USING jdbc /* a /* b */ ' */ OPTIONS (password 'hunter2')",
        "CREATE TABLE t USING jdbc OPTIONS (url 'jdbc:mysql://h/db', password 20202)",
        "SELECT 1 -- password: hunter2",
        "ALTER TABLE t SET TBLPROPERTIES ('fs.azure.account.key.a.blob.core.windows.net' = 'hunter2')",
        "SET fs.s3a.access.key = hunter2",
        "-- a comment\nset spark.sql.catalog.c.credential=id:hunter2",
        "SELECT * FROM parquet.`s3a://id:a/hunter2@bucket/path`",
        "SELECT * FROM parquet.`wasbs://c@a.blob.core.windows.net/p?sv=1&sig=hunter2`",
        "SELECT * FROM csv.`https://host/p?X-Goog-Anything=hunter2`",
        "SELECT aes_decrypt(c, X'hunter2') FROM t",
    ],
)
def test_sql_loses_its_secret(text):
    assert not re.search("hunter2|20202", redact_sql(text, {}))


@pytest.mark.parametrize(
    "line",
    [
        "FileScan parquet s3a://id:hunter2@bucket/path [a#1]",
        "JDBCRelation((SELECT * FROM dblink('host=h password=hunter2', 'SELECT 1'))) [numPartitions=1]",
        "Sort [aes_encrypt(a, hunter2, GCM, DEFAULT, )#3 ASC]",
        "Project [concat(host=h Password=hunter2, id)#3]",
        "Sort [AES_DECRYPT(a, hunter2)#3 ASC]",
        "Cannot connect to jdbc:mysql://h/db?user=u&password=hunter2",
        'Filter (password#1 = "it\'s hunter2")',
    ],
)
def test_a_line_loses_its_secret(line):
    assert "hunter2" not in redact_line(line, {})


def test_text_without_a_secret_is_unchanged():
    text = "SELECT o_orderkey FROM parquet.`abfss://c@a.dfs.core.windows.net/p` WHERE name = 'ASIA' -- 1994"
    assert redact_sql(text, {}) == redact_line(text, {}) == text


def test_the_redaction_setting_adds_hints():
    conf = {"spark.redaction.regex": "ssn"}
    assert redact_sql("SELECT a FROM t WHERE ssn = '123'", conf) == "SELECT a FROM t WHERE ssn = '***'"
    assert "hunter2" not in redact_sql("SET password=hunter2", conf)
