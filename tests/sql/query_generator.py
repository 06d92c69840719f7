"""Generates random SQL queries over three small tables with many nulls and duplicates.

A query has one right answer: a limit or a window sorts by every column, doubles are multiples of 1/8 so that
sums are exact, and no operation fails on any value.
"""

import itertools
import random
import re
from typing import NamedTuple

from tests.sql.harness import Table

_SQL_TYPES = {
    "int": "int",
    "long": "bigint",
    "double": "double",
    "decimal": "decimal(10,2)",
    "string": "string",
    "date": "date",
    "boolean": "boolean",
}
_VALUES = {
    "int": [-2, 0, 1, 1, 2, 3],
    "long": [-1, 0, 1, 2, 3, 40],
    "double": [-1.5, 0.0, 0.125, 1.0, 2.0],
    "decimal": ["-0.25", "0.00", "1.00", "2.00", "12.34"],
    "string": ["", "a", "A", "ab", "b c", "1"],
    "date": ["1969-12-31", "2020-01-31", "2020-02-29", "2021-03-01"],
    "boolean": [True, False],
}
_LITERAL_FORMATS = {
    "int": "({})",
    "long": "({}L)",
    "double": "({}D)",
    "decimal": "({}BD)",
    "string": "'{}'",
    "date": "DATE '{}'",
    "boolean": "{}",
}
# By result type. `<type>` is an operand of that type, and every `<any>` of a template has the same type.
_SCALAR_TEMPLATES = {
    "int": "<int> + <int>; <int> - <int>; -<int>; <int> * <int> % 7; abs(<int>); length(<string>); "
    "month(<date>); datediff(<date>, <date>) % 100; pmod(<int>, 3); "
    "CAST(<boolean> AS INT); size(array(<any>))",
    "long": "<long> + <int>; <long> - <long>; <long> div 2; CAST(<double> AS BIGINT); floor(<double>); "
    "<long> & 6",
    "double": "<double> + <int>; <double> - <double>; <long> / 2; abs(<double>); round(<double>, 0) + 1",
    "decimal": "<decimal> + <decimal>; <decimal> - <int>; round(<decimal>, 1); <decimal> * 2; -<decimal>",
    "string": "concat(<string>, <string>); upper(<string>); substr(<string>, 2); CAST(<any> AS STRING); "
    "concat_ws('-', <string>, <string>); trim(<string>); named_struct('f', <string>).f",
    "date": "date_add(<date>, <int> % 50); last_day(<date>); trunc(<date>, 'year'); add_months(<date>, 1)",
    "boolean": "<any> = <any>; <any> <> <any>; <any> < <any>; <any> >= <any>; <any> <=> <any>; "
    "<any> IS NULL; <any> IS NOT NULL; <any> IN (<any>, <any>); <any> NOT IN (<any>, <any>); "
    "<any> BETWEEN <any> AND <any>; <boolean> AND <boolean>; <boolean> OR <boolean>; NOT <boolean>; "
    "<string> LIKE 'a%'; <int> < <decimal>; <long> = <double>",
}
_GENERIC_TEMPLATES = (
    "coalesce(<same>, <same>); CASE WHEN <boolean> THEN <same> END; if(<boolean>, <same>, <same>); "
    "nullif(<same>, <same>); greatest(<same>, <same>)"
)
_AGGREGATE_TEMPLATES = {
    "long": "count(*); count(<any>); sum(<int>); sum(<long>); count_if(<boolean>)",
    "double": "sum(<double>)",
    "decimal": "sum(<decimal>); avg(<decimal>)",
    "boolean": "bool_and(<boolean>); bool_or(<boolean>)",
}
_DISTINCT_AGGREGATES = "count(DISTINCT <any>); count(DISTINCT <any>, <int>); sum(DISTINCT <int>)"
_JOIN_KINDS = ("INNER", "INNER", "LEFT", "LEFT", "RIGHT", "FULL", "SEMI", "ANTI")
_SET_OPERATORS = ("UNION", "UNION ALL", "INTERSECT", "INTERSECT ALL", "EXCEPT", "EXCEPT ALL")
_ROW_FRAMES = (
    "1 PRECEDING AND 1 FOLLOWING",
    "UNBOUNDED PRECEDING AND 1 PRECEDING",
    "CURRENT ROW AND UNBOUNDED FOLLOWING",
)
_DIRECTIONS = ("", " DESC", " NULLS LAST", " DESC NULLS FIRST")
_MAX_ROW_COUNT = 12


class Query(NamedTuple):
    text: str
    # The type of each column, by name.
    columns: dict[str, str]


def _build_table(seed, row_count):
    generator = random.Random(seed)
    rows = [
        tuple(None if generator.random() < 0.25 else generator.choice(_VALUES[name]) for name in _SQL_TYPES)
        for _ in range(row_count)
    ]
    return Table(
        ", ".join(f"{name}_value {sql_type}" for name, sql_type in _SQL_TYPES.items()), *rows, rows[0]
    )


TABLES = {"t1": _build_table(1, 14), "t2": _build_table(2, 10), "t3": _build_table(3, 6)}


def add_random_queries(cases, seeds):
    """Add a query for each of `seeds` to `cases`. ANSI mode is on for the even ones."""
    for seed in seeds:
        conf = {"spark.sql.ansi.enabled": str(seed % 2 == 0).lower()}
        cases.add_queries(
            TABLES, [f"/* {seed} */ {QueryGenerator(seed).generate_query()}"], conf=conf, is_ordered=True
        )


class QueryGenerator:
    """Every column has a name that is unique in the query, so no name needs a qualifier."""

    def __init__(self, seed):
        self._random = random.Random(seed)
        self._names = (f"c{index}" for index in itertools.count())

    def generate_query(self):
        query = self._generate_relation(self._random.randint(1, 3))
        order = self._generate_order(query.columns)
        return f"SELECT * FROM ({query.text}) ORDER BY {order} LIMIT {_MAX_ROW_COUNT}"

    def _generate_relation(self, depth):
        if depth == 0:
            return self._generate_scan()
        generators = (
            *(self._generate_filter, self._generate_join, self._generate_join, self._generate_aggregate),
            *(self._generate_window, self._generate_set_operation, self._generate_subquery),
            *(
                self._generate_subquery,
                self._generate_limit,
                self._generate_explode,
                self._generate_aggregate,
            ),
        )
        return self._random.choice(generators)(self._generate_relation(depth - 1), depth - 1)

    def _generate_scan(self):
        types = ["int", "string", *self._random.sample(list(_SQL_TYPES), 3)]
        return self._select([(f"{type_}_value", type_) for type_ in types], self._random.choice(list(TABLES)))

    def _generate_filter(self, child, depth):
        condition = self._generate_condition(child.columns, 2)
        return self._select(self._generate_items(child.columns), f"({child.text}) WHERE {condition}")

    def _generate_join(self, left, depth):
        right = self._generate_relation(self._random.randint(0, depth))
        kind = self._random.choice(_JOIN_KINDS)
        condition = self._generate_join_condition(left.columns, right.columns)
        columns = left.columns if kind in ("SEMI", "ANTI") else left.columns | right.columns
        source = f"({left.text}) l {kind} JOIN ({right.text}) r ON {condition}"
        if self._sample_bernoulli(0.4):
            source += f" WHERE {self._generate_condition(columns, 1)}"
        return self._select(self._generate_items(columns), source)

    def _generate_join_condition(self, left, right):
        type_ = self._random.choice([type_ for type_ in left.values() if type_ in right.values()] or ["int"])
        operands = [
            self._generate_expression(type_, side, int(self._sample_bernoulli(0.2))) for side in (left, right)
        ]
        condition = self._random.choice([" = ", " = ", " = ", " <=> ", " < "]).join(operands)
        if self._sample_bernoulli(0.4):
            connective = self._random.choice(["AND", "AND", "OR"])
            condition += f" {connective} {self._generate_condition(left | right, 1)}"
        return condition

    def _generate_aggregate(self, child, depth):
        keys = self._random.sample(list(child.columns), self._random.randint(0, min(2, len(child.columns))))
        items = [(key, child.columns[key]) for key in keys]
        items += [self._generate_aggregate_call(child.columns) for _ in range(self._random.randint(1, 3))]
        source = f"({child.text})"
        if keys:
            form = self._random.choice(["{}", "{}", "{}", "ROLLUP ({})", "CUBE ({})"])
            source += f" GROUP BY {form.format(', '.join(keys))}"
            items += [("grouping_id()", "long")] * (form != "{}")
        if self._sample_bernoulli(0.25):
            source += f" HAVING {self._generate_aggregate_call(child.columns)[0]} IS NOT NULL"
        return self._select(items, source)

    def _generate_aggregate_call(self, columns, has_modifiers=True):
        type_ = self._random.choice([*_AGGREGATE_TEMPLATES, "long", *columns.values()])
        templates = f"min(<same>); max(<same>); {_AGGREGATE_TEMPLATES.get(type_, 'max(<same>)')}"
        if has_modifiers and self._sample_bernoulli(0.2):
            type_, templates = "long", _DISTINCT_AGGREGATES
        call = self._fill_template(templates, type_, columns, int(self._sample_bernoulli(0.3)))
        if has_modifiers and self._sample_bernoulli(0.2):
            call += f" FILTER (WHERE {self._generate_condition(columns, 1)})"
        return call, type_

    def _generate_window(self, child, depth):
        calls = [self._generate_window_call(child.columns) for _ in range(self._random.randint(1, 2))]
        return self._select([*child.columns.items(), *calls], f"({child.text})")

    def _generate_window_call(self, columns):
        name, type_ = self._random.choice(list(columns.items()))
        partition = (
            f"PARTITION BY {self._random.choice(list(columns))} " if self._sample_bernoulli(0.7) else ""
        )
        order, direction = self._generate_order(columns), self._random.choice(_DIRECTIONS)
        call, call_type = self._generate_aggregate_call(columns, has_modifiers=False)
        has_offset = type_ in ("int", "long", "date")
        ranking = self._random.choice(["rank", "dense_rank"])
        choices = [
            (f"row_number() OVER ({partition}ORDER BY {order})", "int"),
            (
                f"{ranking}() OVER ({partition}ORDER BY {name}{direction})",
                "int",
            ),
            (
                f"{self._random.choice(['lag', 'lead', 'last'])}({name}) OVER ({partition}ORDER BY {order})",
                type_,
            ),
            (f"{call} OVER ({partition})", call_type),
            (
                f"{call} OVER ({partition}ORDER BY {name}{direction}{' RANGE 1 PRECEDING' * has_offset})",
                call_type,
            ),
            (
                f"{call} OVER ({partition}ORDER BY {order} ROWS BETWEEN {self._random.choice(_ROW_FRAMES)})",
                call_type,
            ),
        ]
        return self._random.choice(choices)

    def _generate_set_operation(self, left, depth):
        right = self._generate_relation(self._random.randint(0, depth))
        types = self._random.sample(
            list(left.columns.values()), min(self._random.randint(1, 2), len(left.columns))
        )
        first, second = (
            self._select(
                [(self._generate_expression(t, side.columns, 0), t) for t in types], f"({side.text})"
            )
            for side in (left, right)
        )
        return Query(f"({first.text}) {self._random.choice(_SET_OPERATORS)} ({second.text})", first.columns)

    def _generate_subquery(self, outer, depth):
        inner = self._generate_relation(self._random.randint(0, depth))
        source = f"({inner.text})"
        if self._sample_bernoulli(0.7):
            source += f" WHERE {self._generate_join_condition(inner.columns, outer.columns)}"
        name, type_ = self._random.choice(list(inner.columns.items()))
        value, negation = (
            self._generate_expression(type_, outer.columns, 0),
            self._random.choice(["", "NOT "]),
        )
        call, call_type = self._generate_aggregate_call(inner.columns, has_modifiers=False)
        scalar = f"(SELECT {call} FROM {source})"
        conditions = [
            f"{negation}EXISTS (SELECT 1 FROM {source})",
            f"{value} {negation}IN (SELECT {name} FROM {source})",
            f"{self._generate_expression(call_type, outer.columns, 0)} <= {scalar}",
        ]
        if self._sample_bernoulli(0.4):
            item = self._random.choice([(scalar, call_type), (conditions[0], "boolean")])
            return self._select([*outer.columns.items(), item], f"({outer.text})")
        condition = self._random.choice(conditions)
        if self._sample_bernoulli(0.4):
            condition += f" OR {self._generate_condition(outer.columns, 1)}"
        return self._select(self._generate_items(outer.columns), f"({outer.text}) WHERE {condition}")

    def _generate_limit(self, child, depth):
        limit = f"LIMIT {self._random.randint(1, 6)}{' OFFSET 1' * self._sample_bernoulli(0.3)}"
        source = f"({child.text}) ORDER BY {self._generate_order(child.columns)} {limit}"
        return Query(f"SELECT {'DISTINCT ' * self._sample_bernoulli(0.4)}* FROM {source}", child.columns)

    def _generate_explode(self, child, depth):
        type_ = self._random.choice(list(child.columns.values()))
        array = self._fill_template("if(<boolean>, array(<same>, <same>), NULL)", type_, child.columns, 0)
        function = self._random.choice(["explode", "explode_outer"])
        return self._select([*child.columns.items(), (f"{function}({array})", type_)], f"({child.text})")

    def _generate_items(self, columns):
        """Return some of `columns` and one new expression, each with its type."""
        type_ = self._random.choice(list(_SQL_TYPES))
        items = self._random.sample(list(columns.items()), min(4, len(columns)))
        return [*items, (self._generate_expression(type_, columns, 2), type_)]

    def _generate_condition(self, columns, depth):
        """Return a predicate. Most keep a share of the rows, so that few results are empty."""
        condition = self._generate_expression("boolean", columns, depth)
        if self._sample_bernoulli(0.25):
            return condition
        return f"({condition} OR pmod(hash({self._random.choice(list(columns))}), 3) < 2)"

    def _generate_order(self, columns):
        names = self._random.sample(list(columns), len(columns))
        return ", ".join(name + self._random.choice(_DIRECTIONS) for name in names)

    def _generate_expression(self, type_, columns, depth):
        if depth > 0:
            templates = _GENERIC_TEMPLATES if self._sample_bernoulli(0.2) else _SCALAR_TEMPLATES[type_]
            return f"({self._fill_template(templates, type_, columns, self._random.randrange(depth))})"
        names = [name for name, column_type in columns.items() if column_type == type_]
        if names and self._sample_bernoulli(0.85):
            return self._random.choice(names)
        if self._sample_bernoulli(0.1):
            return f"CAST(NULL AS {_SQL_TYPES[type_]})"
        return _LITERAL_FORMATS[type_].format(self._random.choice(_VALUES[type_]))

    def _fill_template(self, templates, result_type, columns, operand_depth):
        """Return one of the `;`-separated `templates`, with random operands."""
        text = self._random.choice(templates.split("; "))
        placeholders = {"same": result_type, "any": self._random.choice(list(columns.values()))}
        return re.sub(
            r"<([a-z]+)>",
            lambda match: self._generate_expression(
                placeholders.get(match[1], match[1]), columns, operand_depth
            ),
            text,
        )

    def _select(self, items, source):
        named_items = {next(self._names): item for item in items}
        select_list = ", ".join(f"{text} AS {name}" for name, (text, _) in named_items.items())
        return Query(
            f"SELECT {select_list} FROM {source}", {name: type_ for name, (_, type_) in named_items.items()}
        )

    def _sample_bernoulli(self, probability):
        return self._random.random() < probability
