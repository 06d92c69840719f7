"""Converts Spark Connect's relation messages to unresolved relations."""

import itertools
from collections.abc import Callable
from typing import Any, Literal

import pyarrow as pa
from pyspark.sql.connect import proto
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import DataType, StructType

from sparkish.errors import UnsupportedError
from sparkish.sql.connect.expressions import (
    ExpressionConverter,
    convert_python_function,
    convert_table_function,
)
from sparkish.sql.connect.relation_store import Observation, RelationStore, StoredRelation
from sparkish.sql.connect.values import convert_data_type, convert_literal, parse_type_or_schema
from sparkish.sql.errors import AnalysisError, EvaluationError
from sparkish.sql.execution.local_sources import RangeSource, TableSource
from sparkish.sql.parser.entry_points import parse_multipart_name, parse_statement
from sparkish.sql.planner.tracking import track_query
from sparkish.sql.session_state import SessionState
from sparkish.sql.statements.dispatch import run_command
from sparkish.sql.syntax import expressions as ex
from sparkish.sql.syntax import relations as rel
from sparkish.sql.types.arrow import convert_to_engine
from sparkish.sql.types.constants import INT
from sparkish.sql.types.engine import build_engine_schema

_JOIN_KINDS: dict[int, Literal["inner", "left", "right", "full", "semi", "anti"]] = {
    proto.Join.JOIN_TYPE_INNER: "inner",
    proto.Join.JOIN_TYPE_CROSS: "inner",
    proto.Join.JOIN_TYPE_LEFT_OUTER: "left",
    proto.Join.JOIN_TYPE_RIGHT_OUTER: "right",
    proto.Join.JOIN_TYPE_FULL_OUTER: "full",
    proto.Join.JOIN_TYPE_LEFT_SEMI: "semi",
    proto.Join.JOIN_TYPE_LEFT_ANTI: "anti",
}
_SET_OPERATION_KINDS: dict[int, Literal["union", "intersect", "except"]] = {
    proto.SetOperation.SET_OP_TYPE_UNION: "union",
    proto.SetOperation.SET_OP_TYPE_INTERSECT: "intersect",
    proto.SetOperation.SET_OP_TYPE_EXCEPT: "except",
}
_PARSED_FORMATS = {proto.Parse.PARSE_FORMAT_CSV: "csv", proto.Parse.PARSE_FORMAT_JSON: "json"}
# The names that users know, for the kinds of message that have no conversion.
_FEATURES_BY_FIELD = {
    "apply_in_pandas_with_state": "Streaming (applyInPandasWithState)",
    "as_of_join": "An as-of join",
    "ml_relation": "MLlib",
    "nearest_by_join": "DataFrame.nearestByJoin",
    "relation_changes": "DataFrameReader.changes",
    "zip": "DataFrame.zip",
}


def convert_message(session: SessionState, store: RelationStore, message: proto.Relation) -> rel.Relation:
    """Convert `message` without analyzing it."""
    return RelationConverter(session, store).convert(message)


def _require_struct(schema: DataType) -> StructType:
    if not isinstance(schema, StructType):
        raise AnalysisError(
            "INVALID_SCHEMA.NON_STRUCT_TYPE", f"The schema {schema.simpleString()} has no columns."
        )
    return schema


class RelationConverter:
    """Converts the relation of one request. It has one method `_convert_FIELD` per kind of message."""

    def __init__(self, session: SessionState, store: RelationStore) -> None:
        self._session = session
        self._store = store
        self._subqueries: dict[int, rel.Relation] = {}
        self._expressions = ExpressionConverter(self._subqueries)
        self._has_unanalyzed_input = False
        # The DataFrames in `sql("... {df}", df=df)`, for the SQL message that is converted next.
        self._sql_references: list[rel.Relation] = []
        # An ordered set.
        self.observations: dict[Observation, None] = {}

    @property
    def may_be_correlated(self) -> bool:
        return self._has_unanalyzed_input or self._expressions.has_outer_reference

    def analyze(self, message: proto.Relation) -> StoredRelation:
        """Convert and analyze `message`. The relations that it refers to by id are not converted again."""
        if message.HasField("cached_remote_relation") and not message.common.HasField("plan_id"):
            return self._store.get_relation(message.cached_remote_relation.relation_id)
        relation = self.convert(message)
        try:
            analyzed = self._session.analyze(relation)
        except AnalysisError:
            if not self.may_be_correlated:
                raise
            analyzed = None
        return StoredRelation(relation, analyzed, tuple(self.observations))

    def convert(self, message: proto.Relation) -> rel.Relation:
        field = message.WhichOneof("rel_type") or "empty"
        convert: Callable[[Any], rel.Relation] | None = getattr(self, f"_convert_{field}", None)
        if convert is None:
            raise UnsupportedError(
                f"{_FEATURES_BY_FIELD.get(field, f'The relation {field}')} is not supported."
            )
        relation = convert(getattr(message, field))
        return (
            rel.Tagged(relation, message.common.plan_id) if message.common.HasField("plan_id") else relation
        )

    # Leaves

    def _convert_cached_remote_relation(self, message: proto.CachedRemoteRelation) -> rel.Relation:
        stored = self._store.get_relation(message.relation_id)
        self._has_unanalyzed_input |= stored.analyzed is None
        self.observations.update(dict.fromkeys(stored.observations))
        return stored.relation

    def _convert_local_relation(self, message: proto.LocalRelation) -> rel.Relation:
        table = pa.ipc.open_stream(message.data).read_all() if message.HasField("data") else None
        return self._build_local_source(table, message.schema if message.HasField("schema") else None)

    def _build_local_source(self, table: pa.Table | None, schema_text: str | None) -> rel.Relation:
        if schema_text is not None:
            data_type = parse_type_or_schema(schema_text)
        else:
            assert table is not None
            data_type = from_arrow_schema(table.schema, prefer_timestamp_ntz=True)
        schema = data_type if isinstance(data_type, StructType) else StructType().add("value", data_type)
        if table is None:
            table = build_engine_schema(field.dataType for field in schema).empty_table()
        return rel.Source(TableSource(convert_to_engine(table, schema), schema))

    def _convert_range(self, message: proto.Range) -> rel.Relation:
        partition_count = message.num_partitions if message.HasField("num_partitions") else None
        if message.step == 0 or (partition_count is not None and partition_count < 1):
            raise EvaluationError(
                "INVALID_PARAMETER_VALUE",
                f"range needs a step other than 0 and a positive numPartitions; step is {message.step}, "
                f"and numPartitions is {partition_count}.",
            )
        return rel.Source(RangeSource(message.start, message.end, message.step, partition_count))

    def _convert_read(self, message: proto.Read) -> rel.Relation:
        if message.is_streaming:
            raise UnsupportedError("Streaming (readStream) is not supported. Run a batch job on a schedule.")
        if message.HasField("named_table"):
            table = message.named_table
            return rel.TableReference(parse_multipart_name(table.unparsed_identifier), dict(table.options))
        source = message.data_source
        schema = _require_struct(parse_type_or_schema(source.schema)) if source.schema else None
        return self._session.load_files(
            source.format or None, list(source.paths), schema, dict(source.options), list(source.predicates)
        )

    def _convert_catalog(self, message: proto.Catalog) -> rel.Relation:
        from sparkish.sql.connect.catalog_calls import create_table

        return create_table(self._session, message)

    def _convert_parse(self, message: proto.Parse) -> rel.Relation:
        # Imported here: many queries read no records.
        from sparkish.sql.sources.text.strings import parse_strings

        if message.format not in _PARSED_FORMATS:
            raise UnsupportedError("Only JSON and CSV can be read from a DataFrame or an RDD.")
        schema = _require_struct(convert_data_type(message.schema)) if message.HasField("schema") else None
        plan = self._session.analyze(self.convert(message.input)).plan
        executor, format_name = self._session.create_executor(), _PARSED_FORMATS[message.format]
        return rel.Planned(*parse_strings(executor, plan, format_name, schema, dict(message.options)))

    def _convert_sql(self, message: proto.SQL) -> rel.Relation:
        """Return a query, or else run a command and return its result."""
        convert = self._expressions.convert
        parameters: dict[str | int, ex.Expression] = {
            # Clients before 4.0 send literals.
            **dict(enumerate(map(convert_literal, message.pos_args))),
            **{name: convert_literal(value) for name, value in message.args.items()},
            **dict(enumerate(map(convert, message.pos_arguments))),
            **{name: convert(value) for name, value in message.named_arguments.items()},
        }
        tables = tuple(
            (alias.name, alias.child)
            for alias in map(_remove_tag, self._sql_references)
            if isinstance(alias, rel.SubqueryAlias)
        )
        self._sql_references = []

        def bind_query(query: rel.Relation) -> rel.Relation:
            return rel.Query(rel.With(query, tables) if tables else query, parameters, message.query)

        statement = parse_statement(message.query, parameters)
        if isinstance(statement, rel.Relation):
            return bind_query(statement)
        with track_query(self._session.context, message.query):
            return run_command(self._session, statement, bind_query)

    def _convert_unresolved_table_valued_function(self, message: Any) -> rel.Relation:
        arguments = self._expressions.convert_all(message.arguments)
        return rel.TableFunction(ex.FunctionCall(message.function_name, arguments))

    def _convert_common_inline_user_defined_table_function(self, message: Any) -> rel.Relation:
        call = ex.FunctionCall(message.function_name, self._expressions.convert_all(message.arguments))
        return rel.TableFunction(call, convert_table_function(message))

    def _convert_with_relations(self, message: proto.WithRelations) -> rel.Relation:
        had_unanalyzed_input = self._has_unanalyzed_input
        for reference in message.references:
            relation = self.convert(reference)
            assert isinstance(relation, rel.Tagged)
            self._subqueries[relation.plan_id] = relation
        self._has_unanalyzed_input = had_unanalyzed_input
        if message.root.HasField("sql"):
            self._sql_references = [self._subqueries[item.common.plan_id] for item in message.references]
        return self.convert(message.root)

    # Columns

    def _convert_project(self, message: proto.Project) -> rel.Relation:
        child = self.convert(message.input) if message.HasField("input") else rel.OneRow()
        return rel.Project(child, self._expressions.convert_all(message.expressions))

    def _convert_with_columns(self, message: proto.WithColumns) -> rel.Relation:
        return rel.WithColumns(
            self.convert(message.input), self._expressions.convert_aliases(message.aliases)
        )

    def _convert_with_columns_renamed(self, message: proto.WithColumnsRenamed) -> rel.Relation:
        renames = tuple((rename.col_name, rename.new_col_name) for rename in message.renames)
        # Clients before 4.0 send a map.
        return rel.RenameColumns(
            self.convert(message.input), renames or tuple(message.rename_columns_map.items())
        )

    def _convert_to_df(self, message: proto.ToDF) -> rel.Relation:
        return rel.ToDF(self.convert(message.input), tuple(message.column_names))

    def _convert_drop(self, message: proto.Drop) -> rel.Relation:
        columns = self._expressions.convert_all(message.columns)
        return rel.Drop(self.convert(message.input), tuple(message.column_names), columns)

    def _convert_to_schema(self, message: proto.ToSchema) -> rel.Relation:
        schema = convert_data_type(message.schema)
        assert isinstance(schema, StructType)
        return rel.ToSchema(self.convert(message.input), schema)

    def _convert_subquery_alias(self, message: proto.SubqueryAlias) -> rel.Relation:
        return rel.SubqueryAlias(self.convert(message.input), message.alias)

    # Rows

    def _convert_filter(self, message: proto.Filter) -> rel.Relation:
        return rel.Filter(self.convert(message.input), self._expressions.convert(message.condition))

    def _convert_sort(self, message: proto.Sort) -> rel.Relation:
        order = self._expressions.convert_order(message.order)
        return rel.Sort(self.convert(message.input), order, message.is_global)

    def _convert_limit(self, message: proto.Limit) -> rel.Relation:
        return rel.Limit(self.convert(message.input), ex.Literal(message.limit, INT))

    def _convert_offset(self, message: proto.Offset) -> rel.Relation:
        return rel.Limit(self.convert(message.input), None, ex.Literal(message.offset, INT))

    def _convert_deduplicate(self, message: proto.Deduplicate) -> rel.Relation:
        if message.within_watermark:
            raise UnsupportedError("Streaming (dropDuplicatesWithinWatermark) is not supported.")
        names = None if message.all_columns_as_keys else tuple(message.column_names)
        return rel.Deduplicate(self.convert(message.input), names)

    def _convert_sample(self, message: proto.Sample) -> rel.Relation:
        return rel.Sample(
            self.convert(message.input),
            message.lower_bound,
            message.upper_bound,
            message.seed,
            message.with_replacement,
            message.deterministic_order,
        )

    def _convert_repartition(self, message: proto.Repartition) -> rel.Relation:
        return rel.Repartition(self.convert(message.input), message.num_partitions, (), message.shuffle)

    def _convert_repartition_by_expression(self, message: proto.RepartitionByExpression) -> rel.Relation:
        partition_count = message.num_partitions if message.HasField("num_partitions") else None
        keys = self._expressions.convert_all(message.partition_exprs)
        return rel.Repartition(self.convert(message.input), partition_count, keys)

    def _convert_hint(self, message: proto.Hint) -> rel.Relation:
        parameters = self._expressions.convert_all(message.parameters)
        return rel.Hint(self.convert(message.input), message.name, parameters)

    def _convert_with_watermark(self, message: proto.WithWatermark) -> rel.Relation:
        """As in Spark, a watermark has no effect on a batch query."""
        return self.convert(message.input)

    def _convert_collect_metrics(self, message: proto.CollectMetrics) -> rel.Relation:
        child = self.convert(message.input)
        aggregate = rel.Aggregate(child, (), self._expressions.convert_all(message.metrics))
        self.observations[Observation(message.name, self._session.analyze(aggregate))] = None
        return child

    # Joins, set operations and aggregation

    def _convert_join(self, message: proto.Join) -> rel.Relation:
        return rel.Join(
            self.convert(message.left),
            self.convert(message.right),
            _JOIN_KINDS[message.join_type],
            self._read_join_condition(message),
            tuple(message.using_columns),
        )

    def _convert_lateral_join(self, message: proto.LateralJoin) -> rel.Relation:
        right = self.convert(message.right)
        self._has_unanalyzed_input = False
        left = self.convert(message.left)
        kind = _JOIN_KINDS[message.join_type]
        return rel.Join(left, right, kind, self._read_join_condition(message), is_lateral=True)

    def _read_join_condition(self, message: proto.Join | proto.LateralJoin) -> ex.Expression | None:
        return (
            self._expressions.convert(message.join_condition) if message.HasField("join_condition") else None
        )

    def _convert_set_op(self, message: proto.SetOperation) -> rel.Relation:
        return rel.SetOperation(
            self.convert(message.left_input),
            self.convert(message.right_input),
            _SET_OPERATION_KINDS[message.set_op_type],
            message.is_all,
            message.by_name,
            message.allow_missing_columns,
        )

    def _convert_aggregate(self, message: proto.Aggregate) -> rel.Relation:
        child = self.convert(message.input)
        keys = self._expressions.convert_all(message.grouping_expressions)
        aggregates = self._expressions.convert_all(message.aggregate_expressions)
        items, indexes = keys + aggregates, range(len(keys))
        match message.group_type:
            case proto.Aggregate.GROUP_TYPE_PIVOT:
                values = tuple(map(convert_literal, message.pivot.values)) or None
                pivot = rel.Pivot(self._expressions.convert(message.pivot.col), values)
                return rel.PivotAggregate(child, keys, pivot, aggregates)
            case proto.Aggregate.GROUP_TYPE_ROLLUP:
                sets = [tuple(indexes[:size]) for size in range(len(keys), -1, -1)]
            case proto.Aggregate.GROUP_TYPE_CUBE:
                masks = itertools.product((True, False), repeat=len(keys))
                sets = [tuple(itertools.compress(indexes, mask)) for mask in masks]
            case proto.Aggregate.GROUP_TYPE_GROUPING_SETS:
                key_sets = [
                    self._expressions.convert_all(item.grouping_set) for item in message.grouping_sets
                ]
                for key in itertools.chain(*key_sets):
                    keys += () if key in keys else (key,)
                sets = [tuple(map(keys.index, key_set)) for key_set in key_sets]
            case _:
                return rel.Aggregate(child, keys, items)
        return rel.Aggregate(child, keys, items, tuple(sets))

    def _convert_unpivot(self, message: proto.Unpivot) -> rel.Relation:
        columns = self._expressions.convert_all(message.values.values)
        return rel.Unpivot(
            self.convert(message.input),
            self._expressions.convert_all(message.ids),
            tuple(((column,), None) for column in columns) if message.HasField("values") else None,
            message.variable_column_name,
            (message.value_column_name,),
        )

    # Python functions

    def _convert_map_partitions(self, message: proto.MapPartitions) -> rel.Relation:
        if message.is_barrier or message.HasField("profile_id"):
            raise UnsupportedError("The arguments barrier and profile are not supported. Use rdd.barrier().")
        return rel.MapPartitions(self.convert(message.input), convert_python_function(message.func))

    def _convert_group_map(self, message: proto.GroupMap) -> rel.Relation:
        if message.HasField("transform_with_state_info"):
            raise UnsupportedError("Streaming (transformWithState) is not supported.")
        input_ = self.convert(message.input), self._expressions.convert_all(message.grouping_expressions)
        return rel.MapGroups((input_,), convert_python_function(message.func))

    def _convert_co_group_map(self, message: proto.CoGroupMap) -> rel.Relation:
        inputs = (
            (self.convert(message.input), self._expressions.convert_all(message.input_grouping_expressions)),
            (self.convert(message.other), self._expressions.convert_all(message.other_grouping_expressions)),
        )
        return rel.MapGroups(inputs, convert_python_function(message.func))

    # Methods that the analyzer defines in terms of other relations

    def _build_method(self, message: Any, name: str, **arguments: Any) -> rel.Relation:
        return rel.DataFrameMethod(self.convert(message.input), name, arguments)

    def _convert_fill_na(self, message: proto.NAFill) -> rel.Relation:
        values = tuple(map(convert_literal, message.values))
        return self._build_method(message, "fillna", value=values, subset=tuple(message.cols))

    def _convert_drop_na(self, message: proto.NADrop) -> rel.Relation:
        threshold = message.min_non_nulls if message.HasField("min_non_nulls") else None
        return self._build_method(message, "dropna", thresh=threshold, subset=tuple(message.cols))

    def _convert_replace(self, message: proto.NAReplace) -> rel.Relation:
        pairs = tuple(
            (convert_literal(pair.old_value), convert_literal(pair.new_value))
            for pair in message.replacements
        )
        return self._build_method(message, "replace", replacements=pairs, subset=tuple(message.cols))

    def _convert_describe(self, message: proto.StatDescribe) -> rel.Relation:
        return self._build_method(message, "describe", cols=tuple(message.cols))

    def _convert_summary(self, message: proto.StatSummary) -> rel.Relation:
        return self._build_method(message, "summary", statistics=tuple(message.statistics))

    def _convert_crosstab(self, message: proto.StatCrosstab) -> rel.Relation:
        return self._build_method(message, "crosstab", col1=message.col1, col2=message.col2)

    def _convert_cov(self, message: proto.StatCov) -> rel.Relation:
        return self._build_method(message, "cov", col1=message.col1, col2=message.col2)

    def _convert_corr(self, message: proto.StatCorr) -> rel.Relation:
        return self._build_method(
            message, "corr", col1=message.col1, col2=message.col2, method=message.method
        )

    def _convert_approx_quantile(self, message: proto.StatApproxQuantile) -> rel.Relation:
        return self._build_method(
            message,
            "approxQuantile",
            col=tuple(message.cols),
            probabilities=tuple(message.probabilities),
            relativeError=message.relative_error,
        )

    def _convert_freq_items(self, message: proto.StatFreqItems) -> rel.Relation:
        return self._build_method(message, "freqItems", cols=tuple(message.cols), support=message.support)

    def _convert_sample_by(self, message: proto.StatSampleBy) -> rel.Relation:
        fractions = tuple((convert_literal(item.stratum), item.fraction) for item in message.fractions)
        column = self._expressions.convert(message.col)
        return self._build_method(message, "sampleBy", col=column, fractions=fractions, seed=message.seed)

    def _convert_transpose(self, message: proto.Transpose) -> rel.Relation:
        columns = self._expressions.convert_all(message.index_columns)
        return self._build_method(message, "transpose", indexColumn=columns[0] if columns else None)

    def _convert_tail(self, message: proto.Tail) -> rel.Relation:
        return self._build_method(message, "tail", num=message.limit)


def _remove_tag(relation: rel.Relation) -> rel.Relation:
    return relation.child if isinstance(relation, rel.Tagged) else relation
