"""Evaluates the constant operands of comparisons in filters, so that sources and estimates can use them."""

from sparkish.sql.codegen.evaluation import evaluate_constant
from sparkish.sql.errors import SqlError
from sparkish.sql.logical import builders
from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.traversal import is_constant, map_operands, rewrite_expressions, rewrite_plans


def fold_constants(plan: lp.LogicalPlan) -> lp.LogicalPlan:
    return rewrite_plans(
        plan,
        lambda node: (
            rewrite_expressions(node, _fold_predicate) if isinstance(node, lp.Filter | lp.Join) else node
        ),
    )


def _fold_predicate(predicate: ex.Expression) -> ex.Expression | None:
    if not isinstance(predicate, ex.Call):
        return predicate
    if predicate.template in (builders.AND_TEMPLATE, builders.OR_TEMPLATE, builders.NOT_TEMPLATE):
        return None
    if builders.get_comparison_operator(predicate) or predicate.template.startswith(
        builders.IN_TEMPLATE_PREFIX
    ):
        return map_operands(predicate, fold_operand)
    return predicate


def fold_operand(operand: ex.Expression) -> ex.Expression:
    """Return `operand` as a literal if it is constant and does not raise, or else unchanged."""
    if isinstance(operand, ex.Literal | ex.Attribute) or not is_constant(operand):
        return operand
    try:
        return builders.build_literal(evaluate_constant(operand), operand.data_type)
    except SqlError:
        # The error belongs to the rows that reach this operand, if there are any.
        return operand
