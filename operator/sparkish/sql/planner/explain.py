"""Plans as text, for `explain` and for the names of stages."""

from collections.abc import Iterable, Iterator, Sequence

from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.source import DataSource
from sparkish.sql.logical.traversal import get_children, get_operands, walk_expressions, walk_plans
from sparkish.sql.planner.key_bounds import KeyRangeSource
from sparkish.sql.planner.partitioned import ShuffleSource, StageSource
from sparkish.sql.planner.redaction import redact_urls

_INFIX_OPERATORS = frozenset(["and", "or", "=", "<=>", "<", "<=", ">", ">=", "+", "-", "*", "/", "%"])
_MAX_LISTED_EXPRESSIONS = 25
_MAX_EXPRESSION_DEPTH = 20
_MAX_STAGE_NAME_PARTS = 4
_MAX_SOURCE_NAME_LENGTH = 200


def format_plan(plan: lp.LogicalPlan) -> str:
    """Return `plan` as an indented tree. The stage that an exchange reads appears below the exchange."""
    return "\n".join(line for line, _ in iterate_plan_lines(plan))


def iterate_plan_lines(
    plan: lp.LogicalPlan, crosses_exchanges: bool = True
) -> Iterator[tuple[str, lp.LogicalPlan]]:
    """Yield each line of the tree with its node. Without `crosses_exchanges`, an exchange is a leaf."""
    pending = [(plan, "", "")]
    while pending:
        node, prefix, child_prefix = pending.pop()
        yield prefix + describe_node(node), node
        if not crosses_exchanges and isinstance(node, lp.Scan) and isinstance(node.source, ShuffleSource):
            continue
        for index, child in enumerate(reversed(_list_inputs(node))):
            branch, indent = (":- ", ":  ") if index else ("+- ", "   ")
            pending.append((child, child_prefix + branch, child_prefix + indent))


def describe_stage(plan: lp.LogicalPlan) -> str:
    """Return the main operators of a stage in order of execution. It contains no values of the query."""
    return " > ".join(list(dict.fromkeys(_list_operator_names(plan)))[-_MAX_STAGE_NAME_PARTS:]) or "Project"


def format_expressions(items: Iterable[ex.TreeNode], depth: int = 0) -> str:
    listed = list(items)
    texts = [_format_expression(item, depth) for item in listed[:_MAX_LISTED_EXPRESSIONS]]
    if len(listed) > len(texts):
        texts.append(f"... {len(listed) - len(texts)} more")
    return ", ".join(texts)


def _list_operator_names(plan: lp.LogicalPlan) -> Iterator[str]:
    for node in reversed(list(walk_plans(plan))):
        if isinstance(node, lp.Scan):
            yield _describe_source(node.source)
        elif isinstance(node, lp.MapBatches):
            yield node.name
        elif not isinstance(node, lp.Project | lp.Filter | lp.BroadcastHint):
            yield type(node).__name__


def _describe_source(source: DataSource) -> str:
    if isinstance(source, ShuffleSource):
        return "Exchange"
    # The name of a JDBC source can be a query with any values.
    name = "JDBCRelation" if source.name.startswith("JDBCRelation((") else redact_urls(source.name)
    return name if len(name) <= _MAX_SOURCE_NAME_LENGTH else f"{name[:_MAX_SOURCE_NAME_LENGTH]}..."


def _list_inputs(plan: lp.LogicalPlan) -> Sequence[lp.LogicalPlan]:
    if isinstance(plan, lp.Scan) and isinstance(plan.source, StageSource):
        return [producer.plan for producer in plan.source.producers]
    subqueries = [part.plan for part in walk_expressions(plan) if isinstance(part, ex.Subquery)]
    return [*subqueries, *get_children(plan)]


def describe_node(plan: lp.LogicalPlan) -> str:
    name = type(plan).__name__
    match plan:
        case lp.Scan(source=ShuffleSource(read_mode="broadcast")):
            return f"{plan.source.name}, read by every task"
        case lp.Scan(source=StageSource()):
            return plan.source.name
        case lp.Scan():
            filters = f", filters=[{format_expressions(plan.filters)}]" if plan.filters else ""
            if isinstance(plan.source, KeyRangeSource):
                filters += f", in ranges of {_format_expression(plan.source.key)}"
            return f"{plan.source.name} [{format_expressions(plan.attributes)}]{filters}"
        case lp.Project() | lp.Window() | lp.Generate():
            return f"{name} [{format_expressions(plan.items)}]"
        case lp.Aggregate():
            sets = f", grouping sets={plan.grouping_sets}" if plan.grouping_sets else ""
            keys, functions = format_expressions(plan.keys), format_expressions(plan.aggregates)
            return f"{name} keys=[{keys}], functions=[{functions}]{sets}"
        case lp.Join():
            return f"{name} {plan.kind}, {_format_expression(plan.condition)}"
        case lp.Sort():
            return f"{name} [{format_expressions(plan.order)}]"
        case lp.Limit():
            return f"{name} {'all' if plan.count is None else plan.count}, offset={plan.offset}"
        case lp.Repartition():
            return f"{name} {plan.kind}, {plan.partition_count}, [{format_expressions(plan.keys)}]"
        case lp.MapBatches():
            return f"{plan.name} [{format_expressions(plan.attributes)}]"
    return f"{name} {format_expressions(get_operands(plan))}".rstrip()


def _format_expression(node: ex.TreeNode, depth: int = 0) -> str:
    if depth > _MAX_EXPRESSION_DEPTH:
        return "..."
    match node:
        case ex.Attribute() | ex.OuterReference():
            return f"{node.name}#{node.id}"
        case ex.Literal():
            return (
                "null"
                if node.value is None
                else repr(node.value)
                if isinstance(node.value, str)
                else str(node.value)
            )
        case ex.Alias():
            return f"{_format_expression(node.expression, depth)} AS {_format_expression(node.attribute)}"
        case ex.SortOrder():
            return f"{_format_expression(node.expression, depth)} {'ASC' if node.is_ascending else 'DESC'}"
        case ex.Call() if node.name in _INFIX_OPERATORS and len(node.arguments) == 2:
            left, right = (_format_expression(argument, depth + 1) for argument in node.arguments)
            return f"({left} {node.name.upper()} {right})"
        case ex.Call() | ex.FallbackCall():
            name = node.name
        case ex.AggregateCall():
            name = node.function + "_distinct" * node.is_distinct
        case ex.PythonCall():
            name = node.function.name
        case _:
            name = type(node).__name__
    return f"{name}({format_expressions(get_operands(node), depth + 1)})"
