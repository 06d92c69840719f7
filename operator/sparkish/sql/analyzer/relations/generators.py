"""Resolves table functions and `LATERAL VIEW`."""

from collections.abc import Sequence

from msgspec.structs import replace
from pyspark.sql.types import IntegralType

from sparkish.errors import UnsupportedError
from sparkish.sql.analyzer.context import Context
from sparkish.sql.analyzer.expressions.resolver import ExpressionResolver
from sparkish.sql.analyzer.relations.select_list import SelectList
from sparkish.sql.analyzer.scope import AnalyzedRelation, build_relation
from sparkish.sql.errors import AnalysisError
from sparkish.sql.execution.local_sources import RangeSource
from sparkish.sql.functions.builtins import load_functions
from sparkish.sql.functions.call_site import CallSite, check_argument_count
from sparkish.sql.functions.registry import Generator
from sparkish.sql.logical.expressions import PythonFunction
from sparkish.sql.logical.source import build_scan
from sparkish.sql.parser.entry_points import parse_multipart_name
from sparkish.sql.syntax import expressions as sx
from sparkish.sql.syntax import relations as sr
from sparkish.sql.types.constants import LONG, STRING
from sparkish.sql.udf.table_functions import build_array_function, is_table_function

# Spark's table functions that are not generators.
_UNSUPPORTED_FUNCTIONS = (
    "collations",
    "sql_keywords",
    "variant_explode",
    "variant_explode_outer",
    "python_worker_logs",
)


def resolve_table_function(node: sr.TableFunction, context: Context) -> AnalyzedRelation:
    name = node.call.name.lower()
    if (function := node.function or context.catalog.find_function(name)) and is_table_function(function):
        return _resolve_python_table_function(function, node.call.arguments, context)
    if name == "range":
        return _resolve_range(node.call, context)
    if name in ("table_changes", "table_changes_by_path"):
        return _resolve_table_changes(name, node.call, context)
    if name in _UNSUPPORTED_FUNCTIONS:
        raise UnsupportedError(f"The table function `{name}` is not supported.")
    entry = load_functions().get(name)
    if entry is None or entry.kind != "generator":
        raise AnalysisError("UNRESOLVABLE_TABLE_VALUED_FUNCTION", f"No table function is named `{name}`.")
    return _apply_generator(node.call, ExpressionResolver(context), (), (), is_outer=False)


def _resolve_python_table_function(
    function: PythonFunction, arguments: tuple[sx.Expression, ...], context: Context
) -> AnalyzedRelation:
    resolver = ExpressionResolver(context)
    values = [
        (node.name, resolver.resolve(node.value).expression)
        if isinstance(node, sx.NamedArgument)
        else (None, resolver.resolve(node).expression)
        for node in arguments
    ]
    array_function = build_array_function(function, values, context.outer is not None, context.settings)
    call = sx.FunctionCall("inline", (sx.PythonCall(array_function, arguments),))
    return _apply_generator(call, resolver, (), (), is_outer=False)


def resolve_lateral_view(node: sr.LateralView, context: Context) -> AnalyzedRelation:
    resolver = ExpressionResolver(context, context.resolve(node.child))
    qualifier = (node.name,) if node.name else ()
    return _apply_generator(node.generator, resolver, qualifier, node.column_names, node.is_outer)


def _apply_generator(
    call: sx.FunctionCall,
    resolver: ExpressionResolver,
    qualifier: tuple[str, ...],
    names: Sequence[str],
    is_outer: bool,
) -> AnalyzedRelation:
    """Return the input of `resolver` with the columns of the generator `call` appended."""
    generator = resolver.resolve(call, allows_generator=True).expression
    if not isinstance(generator, Generator):
        raise AnalysisError("UNSUPPORTED_GENERATOR.NOT_GENERATOR", f"`{call.name}` is not a generator.")
    resolver.reject_aggregates_and_windows("the arguments of a generator")
    select_list = SelectList(resolver)
    select_list.add_generator(replace(generator, is_outer=generator.is_outer or is_outer), names)
    plan, _ = select_list.compute_columns(resolver.build_input_plan())
    input_ = resolver.input
    columns = (*input_.columns, *(replace(column, qualifier=qualifier) for column in select_list.columns))
    if len(plan.output) > len(columns):
        return input_.project(plan, columns)
    return AnalyzedRelation(plan, columns, input_.hidden_columns)


def _resolve_table_changes(name: str, node: sx.FunctionCall, context: Context) -> AnalyzedRelation:
    """Return a Delta table's change data feed. A numeric bound is a version, and another one a timestamp."""
    arguments = ExpressionResolver(context).resolve_all(node.arguments)
    check_argument_count(name, len(arguments), 2, 3)
    values = [argument.expression for argument in arguments]
    texts = [context.cast(value, STRING) for value in values]
    call = CallSite(name, texts, [argument.text for argument in arguments], context.settings)
    table, *bounds = (str(call.get_constant(index, STRING)) for index in range(len(texts)))
    options = {"readChangeFeed": "true"}
    for prefix, value, bound in zip(("starting", "ending"), values[1:], bounds, strict=False):
        options[prefix + ("Version" if isinstance(value.data_type, IntegralType) else "Timestamp")] = bound
    parts = parse_multipart_name(table) if name == "table_changes" else ("delta", table)
    relation = context.resolve(sr.TableReference(parts, options))
    if relation.schema.names[-1:] != ["_commit_timestamp"]:
        raise AnalysisError("DELTA_TABLE_NOT_FOUND", f"`{name}` needs a Delta table, and {table} is not one.")
    return relation


def _resolve_range(node: sx.FunctionCall, context: Context) -> AnalyzedRelation:
    arguments = ExpressionResolver(context).resolve_all(node.arguments)
    check_argument_count("range", len(arguments), 1, 4)
    call = CallSite("range", [a.expression for a in arguments], [a.text for a in arguments], context.settings)
    values = [call.get_constant(index, LONG) for index in range(len(arguments))]
    start, end, *options = [0, *values] if len(values) == 1 else values
    step = options[0] if options else 1
    partition_count = options[1] if len(options) > 1 else None
    if None in values or step == 0:
        raise AnalysisError(
            "FAILED_FUNCTION_CALL", "`range` requires arguments that are not null, and a nonzero step."
        )
    return build_relation(build_scan(RangeSource(start, end, step, partition_count)))
