"""Predicates in a form that a source can compare with its statistics, or send to a database.

They only skip data: the query applies its own filter again. So a source may ignore a filter, or replace it
with a weaker one. There is no negation, so replacing any part with "true" weakens the whole. The order is
Spark's: strings compare by code point, NaN is greatest and equals itself, and -0.0 equals 0.0.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, cast

import msgspec
from pyspark.sql.types import AtomicType, DataType, IntegralType

from sparkish.sql.codegen.evaluation import evaluate_constant
from sparkish.sql.logical import builders
from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical.plan import Scan
from sparkish.sql.types.constants import BOOLEAN, STRING
from sparkish.sql.types.numbers import get_bit_count

ComparisonOperator = Literal["=", "!=", "<", "<=", ">", ">="]

_MIRRORED_OPERATORS = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_NEGATED_OPERATORS = {"=": "!=", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_LIKE_TEMPLATE = "{0} LIKE {1}"
_PREFIX_TEMPLATE = "prefix({0}, {1})"


class FilterColumn(NamedTuple):
    """A top-level column of the source's schema, with an atomic type."""

    name: str
    data_type: DataType


class SourceFilter(msgspec.Struct, frozen=True):
    """A value is not null, and is as in a `Literal` of its column's type."""


class Comparison(SourceFilter, frozen=True):
    column: FilterColumn
    operator: ComparisonOperator
    value: Any


class In(SourceFilter, frozen=True):
    column: FilterColumn
    values: tuple[Any, ...]


class StartsWith(SourceFilter, frozen=True):
    column: FilterColumn
    prefix: str


class IsNull(SourceFilter, frozen=True):
    column: FilterColumn


class IsNotNull(SourceFilter, frozen=True):
    column: FilterColumn


class And(SourceFilter, frozen=True):
    children: tuple[SourceFilter, ...]


class Or(SourceFilter, frozen=True):
    children: tuple[SourceFilter, ...]


def translate_filters(scan: Scan) -> list[SourceFilter]:
    """Return filters that are all true for each row that satisfies `scan.filters`."""
    fields = (scan.source.schema[index] for index in scan.column_indexes)
    translator = _Translator(
        {
            attribute.id: FilterColumn(field.name, attribute.data_type)
            for attribute, field in zip(scan.attributes, fields, strict=True)
            if isinstance(attribute.data_type, AtomicType)
        }
    )
    conjuncts = (part for predicate in scan.filters for part in builders.split_conjuncts(predicate))
    return list(dict.fromkeys(filter(None, map(translator.translate, conjuncts))))


class _Translator(NamedTuple):
    """Each method returns None for a predicate that excludes no row as far as a source can tell."""

    # By attribute id.
    columns: Mapping[int, FilterColumn]

    def translate(self, predicate: ex.Expression, is_negated: bool = False) -> SourceFilter | None:
        if not isinstance(predicate, ex.Call):
            value = builders.build_literal(not is_negated, BOOLEAN)
            return self._translate_comparison(predicate, "=", value)
        template, operands = predicate.template, predicate.arguments
        if template == builders.NOT_TEMPLATE:
            return self.translate(operands[0], not is_negated)
        if template in (builders.AND_TEMPLATE, builders.OR_TEMPLATE):
            is_and = template == builders.AND_TEMPLATE
            parts = (builders.split_conjuncts if is_and else builders.split_disjuncts)(predicate)
            return _combine_filters(
                [self.translate(part, is_negated) for part in parts], is_and != is_negated
            )
        if template in (builders.IS_NULL_TEMPLATE, builders.IS_NOT_NULL_TEMPLATE):
            return self._translate_null_test(
                operands[0], (template == builders.IS_NULL_TEMPLATE) != is_negated
            )
        if operator := builders.get_comparison_operator(predicate):
            left, right = operands
            if isinstance(left, ex.Literal):
                left, right, operator = right, left, _MIRRORED_OPERATORS.get(operator, operator)
            if operator != "<=>":
                operator = _NEGATED_OPERATORS[operator] if is_negated else operator
                return self._translate_comparison(left, operator, right)
            if isinstance(right, ex.Literal) and right.value is None:
                return self._translate_null_test(left, not is_negated)
            return None if is_negated else self._translate_comparison(left, "=", right)
        if is_negated:
            return None
        if template.startswith(builders.IN_TEMPLATE_PREFIX):
            return self._translate_membership(operands[0], operands[1:])
        if template in (_LIKE_TEMPLATE, _PREFIX_TEMPLATE):
            return self._translate_prefix(operands[0], operands[1], template == _LIKE_TEMPLATE)
        return None

    def _translate_null_test(self, operand: ex.Expression, is_null: bool) -> SourceFilter | None:
        column = self._find_column(operand)
        return column and (IsNull if is_null else IsNotNull)(column)

    def _translate_comparison(
        self, operand: ex.Expression, operator: str, literal: ex.Expression
    ) -> SourceFilter | None:
        column = self._find_column(operand)
        if column is None or (value := _find_value(literal, column)) is None:
            return None
        return Comparison(column, cast(ComparisonOperator, operator), value)

    def _translate_membership(
        self, operand: ex.Expression, candidates: Sequence[ex.Expression]
    ) -> SourceFilter | None:
        column = self._find_column(operand)
        if column is None:
            return None
        values = tuple(dict.fromkeys(_find_value(candidate, column) for candidate in candidates))
        return None if None in values else In(column, values)

    def _translate_prefix(
        self, operand: ex.Expression, literal: ex.Expression, is_pattern: bool
    ) -> SourceFilter | None:
        column = self._find_column(operand)
        if column is None or column.data_type != STRING or not (text := _find_value(literal, column)):
            return None
        prefix = re.split("[%_]", text, maxsplit=1)[0] if is_pattern else text
        return StartsWith(column, prefix) if prefix else None

    def _find_column(self, operand: ex.Expression) -> FilterColumn | None:
        """Return the column that `operand` is, or that it widens to another integer type."""
        if isinstance(operand, ex.Call) and operand.template == builders.CAST_TEMPLATE:
            source, target = operand.arguments[0].data_type, operand.data_type
            are_integers = isinstance(source, IntegralType) and isinstance(target, IntegralType)
            if are_integers and get_bit_count(source) <= get_bit_count(target):
                operand = operand.arguments[0]
        return self.columns.get(operand.id) if isinstance(operand, ex.Attribute) else None


def _find_value(literal: ex.Expression, column: FilterColumn) -> Any:
    """Return the value of `literal` if it is one of the type of `column`, or else None."""
    if not isinstance(literal, ex.Literal) or (value := evaluate_constant(literal)) is None:
        return None
    if isinstance(column.data_type, IntegralType):
        limit = 1 << get_bit_count(column.data_type) - 1
        return value if -limit <= value < limit else None
    return value


def _combine_filters(filters: Sequence[SourceFilter | None], is_conjunction: bool) -> SourceFilter | None:
    children = tuple(filter(None, filters))
    if not children or (len(children) < len(filters) and not is_conjunction):
        return None
    return children[0] if len(children) == 1 else (And if is_conjunction else Or)(children)
