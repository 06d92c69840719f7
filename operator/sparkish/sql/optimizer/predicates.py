"""Properties of expressions that decide where they may move, and rewrites of boolean expressions."""

import itertools
import re
from collections.abc import Callable, Set

from sparkish.sql.logical import builders
from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical.traversal import (
    can_raise,
    collect_attribute_ids,
    is_deterministic,
    walk_expressions,
)

# An expression with at most this many nodes may be evaluated twice.
_MAX_CHEAP_NODE_COUNT = 8
_EXPENSIVE_TEMPLATE_PATTERN = re.compile("regexp|json|strptime|lambda")
# The lowerings of these operators are null if either of their first two arguments is.
_ARITHMETIC_OPERATORS = frozenset("+-*/")
_CAST_TEMPLATE_PREFIXES = ("CAST({0} AS", "TRY_CAST({0} AS")


def is_cheap(expression: ex.Expression) -> bool:
    """Return whether `expression` is small, native and deterministic, so that it may be duplicated."""
    parts = list(itertools.islice(walk_expressions(expression), _MAX_CHEAP_NODE_COUNT + 1))
    return len(parts) <= _MAX_CHEAP_NODE_COUNT and all(
        isinstance(part, ex.Attribute | ex.Literal)
        or (isinstance(part, ex.Call) and not _EXPENSIVE_TEMPLATE_PATTERN.search(part.template))
        for part in parts
    )


def is_movable(expression: ex.Expression) -> bool:
    """Return whether `expression` may be evaluated for rows that the query as written does not give it."""
    return is_deterministic(expression) and not can_raise(expression)


def get_equality_operands(predicate: ex.Expression) -> tuple[ex.Expression, ex.Expression] | None:
    """Return the operands of `=` or `<=>`."""
    if isinstance(predicate, ex.Call) and builders.get_comparison_operator(predicate) in ("=", "<=>"):
        return predicate.arguments[0], predicate.arguments[1]
    return None


def get_equal_attributes(predicate: ex.Expression) -> tuple[ex.Attribute, ex.Attribute] | None:
    """Return the operands of `=` if they are two different attributes."""
    if isinstance(predicate, ex.Call) and builders.get_comparison_operator(predicate) == "=":
        left, right = predicate.arguments
        if isinstance(left, ex.Attribute) and isinstance(right, ex.Attribute) and left.id != right.id:
            return left, right
    return None


def get_join_key(
    predicate: ex.Expression, left_ids: Set[int], right_ids: Set[int]
) -> tuple[ex.Expression, ex.Expression] | None:
    """Return the left and the right operand if `predicate` equates an expression of each side of a join."""
    if operands := get_equality_operands(predicate):
        first_ids, second_ids = map(collect_attribute_ids, operands)
        if first_ids and second_ids:
            if first_ids <= left_ids and second_ids <= right_ids:
                return operands
            if first_ids <= right_ids and second_ids <= left_ids:
                return operands[1], operands[0]
    return None


def group_equal_attributes(predicates: list[ex.Expression]) -> list[list[ex.Attribute]]:
    """Return the classes of attributes that the equalities among `predicates` make equal."""
    classes: dict[int, dict[int, ex.Attribute]] = {}
    for pair in filter(None, map(get_equal_attributes, predicates)):
        first, second = (classes.get(attribute.id, {attribute.id: attribute}) for attribute in pair)
        merged = first | second
        classes.update(dict.fromkeys(merged, merged))
    return [list(members.values()) for members in {min(group): group for group in classes.values()}.values()]


def factor_conjuncts(predicate: ex.Expression) -> list[ex.Expression]:
    """Return the conjuncts of `predicate`, in which `(a AND b) OR (a AND c)` has become `a` and `b OR c`."""
    conjuncts = []
    for conjunct in builders.split_conjuncts(predicate):
        branches = [builders.split_conjuncts(disjunct) for disjunct in builders.split_disjuncts(conjunct)]
        common = [
            part
            for part in branches[0]
            if len(branches) > 1 and all(part in branch for branch in branches[1:]) and is_movable(part)
        ]
        if not common:
            conjuncts.append(conjunct)
            continue
        conjuncts += common
        remainders = [[part for part in branch if part not in common] for branch in branches]
        if all(remainders):
            conjuncts.append(builders.build_or(*(builders.build_and(*parts) for parts in remainders)))
    return conjuncts


def derive_implied_predicate(predicate: ex.Expression, ids: Set[int]) -> ex.Expression | None:
    """Return a movable predicate over only `ids` that is true whenever `predicate` is."""
    if len(parts := builders.split_disjuncts(predicate)) > 1:
        implied = [derive_implied_predicate(part, ids) for part in parts]
        return builders.build_or(*filter(None, implied)) if all(implied) else None
    if len(parts := builders.split_conjuncts(predicate)) > 1:
        implied = [derive_implied_predicate(part, ids) for part in parts]
        return builders.build_and(*filter(None, implied)) if any(implied) else None
    return predicate if set() < collect_attribute_ids(predicate) <= ids and is_movable(predicate) else None


def rejects_nulls(predicate: ex.Expression, ids: Set[int]) -> bool:
    """Return whether `predicate` is never true if all attributes in `ids` are null."""
    if isinstance(predicate, ex.Call):
        if predicate.template == builders.AND_TEMPLATE:
            return any(rejects_nulls(operand, ids) for operand in predicate.arguments)
        if predicate.template == builders.OR_TEMPLATE:
            return all(rejects_nulls(operand, ids) for operand in predicate.arguments)
        if predicate.template == builders.IS_NOT_NULL_TEMPLATE:
            predicate = predicate.arguments[0]
    return _is_null(predicate, lambda leaf: isinstance(leaf, ex.Attribute) and leaf.id in ids)


def _is_null(expression: ex.Expression, is_null_leaf: Callable[[ex.Expression], bool]) -> bool:
    """Return whether `expression` is certainly null, given the attributes and variables that are."""
    if not isinstance(expression, ex.Call):
        return is_null_leaf(expression)
    template, arguments = expression.template, expression.arguments
    if template.startswith("invoke(") and isinstance(function := arguments[0], ex.Lambda):
        operands = dict(zip(function.parameters, arguments[1:], strict=False))
        return _is_null(
            function.body, lambda leaf: leaf in operands and _is_null(operands[leaf], is_null_leaf)
        )
    if builders.get_comparison_operator(expression) not in (None, "<=>") or (
        expression.name in _ARITHMETIC_OPERATORS
    ):
        return any(_is_null(argument, is_null_leaf) for argument in arguments[:2])
    propagates_first_argument = (
        template in (builders.CAST_TEMPLATE, builders.NOT_TEMPLATE)
        or template.startswith(builders.IN_TEMPLATE_PREFIX)
        or (template.startswith(_CAST_TEMPLATE_PREFIXES) and template.count("{") == 1 and template[-1] == ")")
    )
    return propagates_first_argument and _is_null(arguments[0], is_null_leaf)
