"""Random row commands, each with its SQL text and its effect on a list of rows in plain Python."""

import operator
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

COLUMNS = "id int, part string, amount int"
_NAMES = ("id", "part", "amount")
_COMPARISONS = {"=": operator.eq, "<": operator.lt, ">=": operator.ge, "<>": operator.ne}
_PARTITIONS = ("a", "b", "c d", None)


class CardinalityError(Exception):
    """Several source rows would modify one target row."""


class Expression(NamedTuple):
    text: str
    # Takes the current row of each alias, and `source`, which has all source rows.
    evaluate: Callable[[dict], object]


class Clause(NamedTuple):
    action: str
    condition: Expression | None
    values: dict[str, Expression]
    text: str


class Command(NamedTuple):
    # `$t` is the target, and the view `source` has `source_rows`.
    text: str
    source_rows: list[tuple]
    # Takes the table's rows. Returns its new rows, and the number of rows of each action.
    apply: Callable[[list[tuple]], tuple[list[tuple], Counter]]


class CommandGenerator:
    def __init__(self, random):
        self._random = random

    def generate_rows(self, row_count, has_unique_ids=False):
        random = self._random
        start = random.randrange(30)
        ids = [None, *range(start, start + 20)]
        ids = random.sample(ids, row_count) if has_unique_ids else random.choices(ids, k=row_count)
        return [(id_, random.choice(_PARTITIONS), random.choice([None, *range(6)])) for id_ in ids]

    def generate_command(self):
        random = self._random
        source_rows = self.generate_rows(random.choice([0, 1, 6, 12, 12]), random.random() < 0.8)
        generate = random.choice([self._generate_row_command] * 2 + [self._generate_merge] * 3)
        return generate(source_rows)

    def _generate_row_command(self, source_rows):
        random = self._random
        condition = self._generate_predicate("t")
        if random.random() < 0.4:
            condition = _combine_predicates(
                random.choice(["AND", "OR"]), condition, self._generate_subquery()
            )
        if random.random() < 0.5:
            clause = Clause("delete", condition, {}, "DELETE FROM $t AS t")
        else:
            values = self._generate_values("t", random.randint(1, 2))
            clause = Clause("update", condition, values, f"UPDATE $t t SET {_format_values(values)}")

        def apply(rows):
            counts = Counter()
            scopes = [{"t": row, "source": source_rows} for row in rows]
            return [
                new for s in scopes for new in _apply_clause(_find_clause([clause], s), s, counts)
            ], counts

        return Command(f"{clause.text} WHERE {condition.text}", source_rows, apply)

    def _generate_merge(self, source_rows):
        random = self._random
        condition = _compare_values(
            random.choice(["=", "=", "<=>"]), _read_column("t", "id"), _read_column("s", "id")
        )
        if random.random() < 0.4:
            parts = _compare_values(
                random.choice(["=", "<=>"]), _read_column("s", "part"), _read_column("t", "part")
            )
            condition = _combine_predicates("AND", condition, parts)
        if random.random() < 0.4:
            condition = _combine_predicates(
                "AND", condition, self._generate_predicate(random.choice(["t", "s", "ts"]))
            )
        matched = self._generate_clauses("MATCHED", "ts", random.choice([0, 1, 1, 3]))
        by_source = self._generate_clauses("NOT MATCHED BY SOURCE", "t", random.choice([0, 0, 1, 2]))
        inserts = self._generate_clauses("NOT MATCHED", "s", random.randint(not (matched or by_source), 2))
        is_idempotent = [(clause.action, clause.condition) for clause in matched] == [("delete", None)]

        def apply(rows):
            new_rows, counts, matched_indexes = [], Counter(), set()
            for row in rows:
                scopes = {i: {"t": row, "s": source_row} for i, source_row in enumerate(source_rows)}
                scopes = {index: scope for index, scope in scopes.items() if condition.evaluate(scope)}
                matched_indexes.update(scopes)
                changes = [(c, scope) for scope in scopes.values() if (c := _find_clause(matched, scope))]
                if len(changes) > 1 and not is_idempotent:
                    raise CardinalityError
                unmatched_clause = None if scopes else _find_clause(by_source, {"t": row})
                new_rows += _apply_clause(
                    *(changes[0] if changes else (unmatched_clause, {"t": row})), counts
                )
            for index, source_row in enumerate(source_rows):
                scope = {"t": (None,) * len(_NAMES), "s": source_row}
                if index not in matched_indexes and (clause := _find_clause(inserts, scope)):
                    new_rows += _apply_clause(clause, scope, counts)
            return new_rows, counts

        clauses = " ".join(clause.text for clause in matched + inserts + by_source)
        return Command(f"MERGE INTO $t t USING source s ON {condition.text} {clauses}", source_rows, apply)

    def _generate_clauses(self, kind, aliases, clause_count):
        random, clauses = self._random, []
        for index in range(clause_count):
            has_condition = index < clause_count - 1 or random.random() < (0.9 if aliases == "t" else 0.4)
            condition = self._generate_predicate(aliases) if has_condition else None
            action = "insert" if aliases == "s" else random.choice(["update", "update", "delete"])
            values = self._generate_values(aliases, random.randint(1, 3))
            if action == "delete":
                text = "DELETE"
            elif "s" in aliases and random.random() < 0.5:
                values = {name: _read_column("s", name) for name in _NAMES}
                text = "INSERT *" if action == "insert" else "UPDATE SET *"
            elif action == "insert":
                text = f"INSERT ({', '.join(values)}) VALUES ({', '.join(v.text for v in values.values())})"
            else:
                text = f"UPDATE SET {_format_values(values)}"
            prefix = f"WHEN {kind} AND {condition.text}" if condition else f"WHEN {kind}"
            clauses.append(Clause(action, condition, values, f"{prefix} THEN {text}"))
        return clauses

    def _generate_values(self, aliases, column_count):
        return {
            name: self._generate_value(aliases, name) for name in self._random.sample(_NAMES, column_count)
        }

    def _generate_value(self, aliases, name):
        random = self._random
        column = _read_column(random.choice(aliases), name)
        if random.random() < 0.4:
            return self._generate_literal(name)
        if name == "part":
            return column
        return Expression(
            f"{column.text} + 1", lambda s: _apply_strictly(operator.add, column.evaluate(s), 1)
        )

    def _generate_literal(self, name):
        value = self._random.choice({"id": range(50), "part": _PARTITIONS, "amount": [None, *range(6)]}[name])
        return Expression("NULL" if value is None else repr(value), lambda scope: value)

    def _generate_predicate(self, aliases):
        random = self._random
        name = random.choice(_NAMES)
        column = _read_column(random.choice(aliases), name)
        kind = random.choice(["comparison"] * 4 + ["null", "in", "not", "AND", "OR"])
        if kind == "comparison":
            other = self._generate_value(aliases, name) if len(aliases) > 1 else self._generate_literal(name)
            return _compare_values(random.choice([*_COMPARISONS, "<=>"]), column, other)
        if kind == "null":
            return Expression(f"{column.text} IS NULL", lambda scope: column.evaluate(scope) is None)
        if kind == "in":
            first, second = (self._generate_literal(name) for _ in range(2))
            either = _combine_predicates(
                "OR", *(_compare_values("=", column, item) for item in (first, second))
            )
            return either._replace(text=f"{column.text} IN ({first.text}, {second.text})")
        operand = self._generate_predicate(aliases)
        if kind == "not":
            return Expression(
                f"NOT ({operand.text})", lambda s: _apply_strictly(operator.not_, operand.evaluate(s))
            )
        return _combine_predicates(kind, operand, self._generate_predicate(aliases))

    def _generate_subquery(self):
        """Return a predicate that is never negated, so that false and null have the same effect."""

        def has_match(scope):
            return scope["t"][0] is not None and any(row[0] == scope["t"][0] for row in scope["source"])

        return self._random.choice(
            [
                Expression("t.id IN (SELECT id FROM source)", has_match),
                Expression("EXISTS (SELECT 1 FROM source s WHERE s.id = t.id)", has_match),
                Expression(
                    "NOT EXISTS (SELECT 1 FROM source s WHERE s.id = t.id)", lambda s: not has_match(s)
                ),
            ]
        )


def _read_column(alias, name):
    return Expression(f"{alias}.{name}", lambda scope: scope[alias][_NAMES.index(name)])


def _apply_strictly(function, *operands):
    return None if None in operands else function(*operands)


def _compare_values(symbol, left, right):
    def evaluate(scope):
        operands = left.evaluate(scope), right.evaluate(scope)
        return operator.eq(*operands) if symbol == "<=>" else _apply_strictly(_COMPARISONS[symbol], *operands)

    return Expression(f"{left.text} {symbol} {right.text}", evaluate)


def _combine_predicates(connective, left, right):
    dominant_value = connective == "OR"

    def evaluate(scope):
        values = left.evaluate(scope), right.evaluate(scope)
        if dominant_value in values:
            return dominant_value
        return None if None in values else not dominant_value

    return Expression(f"(({left.text}) {connective} ({right.text}))", evaluate)


def _format_values(values):
    return ", ".join(f"{name} = {value.text}" for name, value in values.items())


def _find_clause(clauses, scope):
    return next((c for c in clauses if c.condition is None or c.condition.evaluate(scope)), None)


def _apply_clause(clause, scope, counts):
    """Return the rows that replace the target row in `scope`."""
    if clause is None:
        return [scope["t"]]
    counts[clause.action] += 1
    if clause.action == "delete":
        return []
    pairs = zip(_NAMES, scope["t"], strict=True)
    return [
        tuple(clause.values[name].evaluate(scope) if name in clause.values else old for name, old in pairs)
    ]
