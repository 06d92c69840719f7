"""The productions for the `FROM` clause: tables, joins, samples, lateral views, `PIVOT` and `UNPIVOT`."""

import random
from typing import Literal

from sparkish.errors import UnsupportedError
from sparkish.sql.parser.call_parser import build_call
from sparkish.sql.parser.expression_parser import SET_OPERATORS, ExpressionParser, get_row_items
from sparkish.sql.parser.token_parser import END
from sparkish.sql.parser.tokenizer import NUMBER_TOKEN
from sparkish.sql.syntax import expressions as ex
from sparkish.sql.syntax import relations as rel

_JoinKind = Literal["inner", "left", "right", "full", "semi", "anti"]
# The words before `JOIN`.
_JOIN_KINDS: dict[tuple[str, ...], _JoinKind] = {
    (): "inner",
    ("INNER",): "inner",
    ("CROSS",): "inner",
    ("LEFT",): "left",
    ("LEFT", "OUTER"): "left",
    ("RIGHT",): "right",
    ("RIGHT", "OUTER"): "right",
    ("FULL",): "full",
    ("FULL", "OUTER"): "full",
    ("SEMI",): "semi",
    ("LEFT", "SEMI"): "semi",
    ("ANTI",): "anti",
    ("LEFT", "ANTI"): "anti",
}
_JOIN_KEYWORDS = frozenset({"JOIN", "NATURAL", *(words[0] for words in _JOIN_KINDS if words)})
_RESERVED_TABLE_ALIASES = _JOIN_KEYWORDS | SET_OPERATORS | {"ON", "USING", "LATERAL"}
_ANONYMOUS_SUBQUERY_NAME = "__auto_generated_subquery_name"


class RelationParser(ExpressionParser):
    def parse_from_clause(self) -> rel.Relation:
        self.expect("FROM")
        # A comma has the precedence of `JOIN`, so a join's condition can use every table before it.
        relation = self._parse_relation_suffixes(self._parse_joined_table()[0])
        while self.accept(","):
            right, is_lateral = self._parse_joined_table()
            relation = self._parse_relation_suffixes(
                rel.Join(relation, right, "inner", is_lateral=is_lateral)
            )
        return self.parse_lateral_views(relation)

    def parse_lateral_views(self, relation: rel.Relation) -> rel.Relation:
        while self.accept("LATERAL", "VIEW"):
            is_outer = self.accept("OUTER")
            generator = self._parse_table_function(self.parse_multipart_name())
            name = None if self.peek() == "AS" else self.parse_identifier()
            has_columns = self.accept("AS") or self.is_at_implicit_alias()
            column_names = self.parse_list(self.parse_identifier) if has_columns else ()
            relation = rel.LateralView(relation, generator, name, column_names, is_outer)
        return relation

    def parse_values(self) -> rel.Relation:
        self.expect("VALUES")
        rows = [get_row_items(self.parse_expression())]
        while self.peek() == "," and self.peek(1) not in ("VALUES", "LATERAL"):
            self.consume()
            rows.append(get_row_items(self.parse_expression()))
        return self.parse_table_alias(rel.Values(tuple(rows)))

    def parse_table_name(self) -> tuple[str, ...]:
        parts = self.parse_multipart_name()
        if self.peek() == "-":
            self.reject("INVALID_IDENTIFIER", "A name that contains a hyphen must be in backticks.")
        return parts

    def parse_table_alias(self, relation: rel.Relation, default_name: str | None = None) -> rel.Relation:
        if self.accept("AS") or (self.is_at_implicit_alias() and self.peek() not in _RESERVED_TABLE_ALIASES):
            name = self.parse_identifier()
            if self.peek() == "(":
                relation = rel.ToDF(relation, self.parse_parenthesized_list(self.parse_identifier))
            return rel.SubqueryAlias(relation, name)
        return rel.SubqueryAlias(relation, default_name) if default_name else relation

    def parse_optional_suffix(self, relation: rel.Relation) -> rel.Relation | None:
        """Parse a join, a `PIVOT` or an `UNPIVOT` of `relation`."""
        if self.is_at("ASOF", "JOIN") or self.peek(1) == "ASOF":
            raise UnsupportedError("ASOF JOIN is not supported.")
        if self.peek() in _JOIN_KEYWORDS:
            return self._parse_join_clause(relation)
        if self.accept("PIVOT"):
            return self.parse_table_alias(self._parse_pivot_clause(relation))
        if self.accept("UNPIVOT"):
            return self.parse_table_alias(self._parse_unpivot_clause(relation))
        return None

    def parse_optional_sample(self, relation: rel.Relation) -> rel.Relation:
        if not self.accept("TABLESAMPLE"):
            return relation
        if self.accept("SYSTEM"):
            raise UnsupportedError("TABLESAMPLE SYSTEM is not supported.")
        self.accept("BERNOULLI")
        self.expect("(")
        fraction = self._parse_sample_fraction()
        row_count = self.parse_expression() if fraction is None else None
        self.expect(*([")"] if row_count is None else ["ROWS", ")"]))
        has_seed = self.accept("REPEATABLE")
        seed = (
            self.parse_parenthesized(self.parse_integer)
            if has_seed
            else random.SystemRandom().getrandbits(31)
        )
        if fraction is None:
            return rel.Limit(relation, row_count)
        if not 0 <= fraction <= 1:
            self.reject("INVALID_TABLESAMPLE_FRACTION", f"The sampling fraction {fraction} is not in [0, 1].")
        return rel.Sample(relation, 0.0, fraction, seed)

    def _parse_sample_fraction(self) -> float | None:
        if self.accept("BUCKET"):
            numerator = self.parse_integer()
            self.expect("OUT", "OF")
            return numerator / (self.parse_integer() or float("nan"))
        if not (self.is_at(NUMBER_TOKEN, "PERCENT") or self.is_at("-", NUMBER_TOKEN, "PERCENT")):
            return None
        percentage = float(self.parse_number().value)
        self.consume()
        return percentage / 100

    def _parse_relation_suffixes(self, relation: rel.Relation) -> rel.Relation:
        while extended_relation := self.parse_optional_suffix(relation):
            relation = extended_relation
        return relation

    def _parse_joined_table(self) -> tuple[rel.Relation, bool]:
        """Return the next table, and whether it is lateral."""
        is_lateral = self.accept("LATERAL")
        if is_lateral and "(" not in (self.peek(), self.peek(1)):
            self.reject(
                "INVALID_SQL_SYNTAX.LATERAL_WITHOUT_SUBQUERY_OR_TABLE_VALUED_FUNC",
                "LATERAL needs a subquery or a table function.",
            )
        return self.parse_primary_table(), is_lateral

    def parse_primary_table(self) -> rel.Relation:
        if self.peek() == "(":
            if self.is_at_subquery():
                query = self.parse_optional_sample(self.parse_parenthesized(self.parse_query))
                return self.parse_table_alias(query, _ANONYMOUS_SUBQUERY_NAME)
            self.expect("(")
            relation = self._parse_relation_suffixes(self._parse_joined_table()[0])
            self.expect(")")
            return self.parse_table_alias(self.parse_optional_sample(relation))
        if self.peek() == "VALUES" and self.peek(1) not in (END, ")", ",", "WHERE"):
            return self.parse_values()
        if self.peek() == "STREAM" and self.peek(1) == "(":
            raise UnsupportedError("Streaming relations are not supported.")
        parts = self.parse_table_name()
        if self.peek() == "(":
            return self.parse_table_alias(rel.TableFunction(self._parse_table_function(parts)))
        return self.parse_table_alias(self.parse_optional_sample(self._parse_table_reference(parts)))

    def _parse_table_reference(self, parts: tuple[str, ...]) -> rel.TableReference:
        version = timestamp = None
        if self.is_at("FOR") and self.peek(2) == "AS":
            self.consume()
        if self.accept("VERSION", "AS", "OF") or self.accept("SYSTEM_VERSION", "AS", "OF"):
            version = str(self.parse_integer()) if self.peek() == NUMBER_TOKEN else self.parse_string()
        elif self.accept("TIMESTAMP", "AS", "OF") or self.accept("SYSTEM_TIME", "AS", "OF"):
            timestamp = self.parse_value_expression()
        options = self.parse_options() if self.is_at("WITH", "(") and self.accept("WITH") else {}
        return rel.TableReference(parts, options, version, timestamp)

    def _parse_table_function(self, parts: tuple[str, ...]) -> ex.FunctionCall:
        if self.is_at("(", "TABLE"):
            raise UnsupportedError("TABLE arguments of table functions are not supported.")
        return build_call(
            ".".join(parts), *self.parse_parenthesized_list(self.parse_argument, may_be_empty=True)
        )

    def _parse_join_clause(self, left: rel.Relation) -> rel.Join:
        is_natural = self.accept("NATURAL")
        words = next((words for words in _JOIN_KINDS if self.accept(*words, "JOIN")), None)
        if words is None:
            self.raise_syntax_error("a join type and JOIN")
        kind = _JOIN_KINDS[words]
        right, is_lateral = self._parse_joined_table()
        condition = None
        using: tuple[str, ...] = ()
        if not is_natural and self.accept("ON"):
            condition = self.parse_expression()
        elif not is_natural and self.accept("USING"):
            using = self.parse_parenthesized_list(self.parse_identifier)
        if is_natural and (is_lateral or kind in ("semi", "anti") or words == ("CROSS",)):
            other_type = "LATERAL" if is_lateral else " ".join(words)
            self.reject("INCOMPATIBLE_JOIN_TYPES", f"A join cannot be both NATURAL and {other_type}.")
        if is_lateral and using:
            self.reject("UNSUPPORTED_FEATURE.LATERAL_JOIN_USING", "A lateral join cannot have USING.")
        if is_lateral and kind not in ("inner", "left"):
            self.reject("INVALID_LATERAL_JOIN_TYPE", f"A {kind} join cannot be lateral.")
        return rel.Join(left, right, kind, condition, using, is_natural, is_lateral)

    def _parse_pivot_clause(self, relation: rel.Relation) -> rel.Relation:
        self.expect("(")
        aggregates = self.parse_list(self.parse_named_expression)
        self.expect("FOR")
        columns = self._parse_column_group()
        self.expect("IN")
        values = self.parse_parenthesized_list(self.parse_named_expression)
        self.expect(")")
        column = columns[0] if len(columns) == 1 else build_call("struct", *columns)
        return rel.PivotAggregate(relation, None, rel.Pivot(column, values), aggregates)

    def _parse_unpivot_clause(self, relation: rel.Relation) -> rel.Relation:
        includes_nulls = self.accept("INCLUDE", "NULLS")
        if not includes_nulls:
            self.accept("EXCLUDE", "NULLS")
        self.expect("(")
        if self.peek() == "(":
            value_names = self.parse_parenthesized_list(self.parse_identifier)
        else:
            value_names = (self.parse_identifier(),)
        self.expect("FOR")
        variable_name = self.parse_identifier()
        self.expect("IN")
        values = self.parse_parenthesized_list(self._parse_unpivot_value)
        self.expect(")")
        return rel.Unpivot(relation, None, values, variable_name, value_names, includes_nulls)

    def _parse_unpivot_value(self) -> tuple[tuple[ex.Expression, ...], str | None]:
        columns = self._parse_column_group()
        has_label = self.accept("AS") or self.is_at_identifier()
        return columns, self.parse_identifier() if has_label else None

    def _parse_column_group(self) -> tuple[ex.Expression, ...]:
        """Parse a column, or a list of columns in parentheses."""
        if self.peek() != "(":
            return (ex.ColumnReference(self.parse_multipart_name()),)
        return tuple(map(ex.ColumnReference, self.parse_parenthesized_list(self.parse_multipart_name)))
