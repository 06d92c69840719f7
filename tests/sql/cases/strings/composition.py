"""String and datetime functions inside each other, inside lambdas, and around aggregates."""

from tests.sql.harness import Cases, Table

cases = Cases()
EVENTS = Table(
    "name string, day string, tags array<string>",
    (" Straße 1 ", "14/03/2021", ["07/11/2021", None]),
    ("b-2\n", "1/2/2021", ["x", "29/02/1500"]),
    (None, None, None),
)
cases.add_expressions(
    EVENTS,
    r"""
    initcap(lower(regexp_replace(regexp_replace(trim(upper(name)), r'\d$', ''), r'\bB', 'x')))
    transform(tags, tag -> concat(upper(trim(tag)), lower(name), regexp_extract(tag, r'(\d+)$', 1)))
    transform(tags, tag -> date_format(try_to_timestamp(trim(tag), 'dd/MM/yyyy') + INTERVAL 1 MONTH, 'y-M Z'))
    coalesce(try_to_date(day, 'dd/MM/yyyy'), try_to_date(day, 'yyyy-MM-dd'), to_date(day, 'd/M/yyyy'))
    CASE WHEN length(day) = 10 THEN date_trunc('day', to_timestamp(trim(day), 'dd/MM/yyyy')) END
    months_between(make_date(2021, length(name) % 12, 1), date_trunc('week', try_to_date(day, 'd/M/y')))
    format_string('%5s|%s', substring(trim(name), -3), to_char(length(name), '99'))
    """,
    conf={"spark.sql.session.timeZone": "America/New_York"},
)
cases.add_queries(
    {"t": EVENTS},
    """
    SELECT upper(trim(name)) AS key, date_format(max(to_date(day, 'd/M/y')), 'MMM') AS month FROM t GROUP BY 1
    SELECT a.day FROM t a JOIN t b ON lower(trim(a.name)) = lower(trim(b.name)) WHERE a.name RLIKE '[0-9]$'
    SELECT count(DISTINCT current_timestamp()) AS time_count FROM (SELECT /*+ REPARTITION(3) */ * FROM t)
    """,
)
