"""Spark Connect's service for one session. Its methods take and return the protocol's messages.

It knows nothing of the transport, which routes requests by session and reports exceptions.
"""

import json
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark.sql.connect import proto
from pyspark.sql.connect.conversion import proto_to_storage_level, storage_level_to_proto
from pyspark.sql.connect.types import pyspark_types_to_proto_types
from pyspark.sql.types import StructType

from sparkish.api.context import SparkContext
from sparkish.api.runtime_config import format_setting_value
from sparkish.api.storagelevel import StorageLevel
from sparkish.errors import UnsupportedError
from sparkish.settings.registry import get_settings_by_key
from sparkish.sql import plan_properties
from sparkish.sql.analyzer.scope import AnalyzedRelation
from sparkish.sql.connect import commands, show
from sparkish.sql.connect.expressions import convert_python_function, convert_table_function
from sparkish.sql.connect.merge import convert_merge
from sparkish.sql.connect.operations import Operation, OperationTracker
from sparkish.sql.connect.relation_store import RelationStore, StoredRelation
from sparkish.sql.connect.relations import RelationConverter
from sparkish.sql.connect.values import encode_batch, encode_literal, parse_type_or_schema
from sparkish.sql.execution.values import build_empty_batch, build_text_array
from sparkish.sql.logical.plan import LogicalPlan
from sparkish.sql.planner.tracking import track_generator
from sparkish.sql.session_state import SessionState, SharedState
from sparkish.sql.statements.dispatch import run_command
from sparkish.sql.types.arrow import convert_from_engine
from sparkish.sql.types.ddl import format_schema_ddl

_Response = proto.ExecutePlanResponse
Responses = Generator[proto.ExecutePlanResponse, None, None]

# The origin of a query whose partitions are computed one at a time. The protocol has no field for that.
ITERATOR_ORIGIN = "toLocalIterator"

_MAX_BATCH_ROW_COUNT = 65536
_NO_LIMIT = str(2**63 - 1)
# Keys that only the client reads, and whose values suit this service: no compression and no artifacts.
PROTOCOL_CONF = {
    "spark.connect.session.planCompression.threshold": "-1",
    "spark.connect.session.planCompression.defaultAlgorithm": "NONE",
    "spark.sql.session.localRelationCacheThreshold": _NO_LIMIT,
    "spark.sql.session.localRelationSizeLimit": _NO_LIMIT,
    "spark.sql.session.localRelationChunkSizeRows": _NO_LIMIT,
    "spark.sql.session.localRelationChunkSizeBytes": _NO_LIMIT,
    "spark.sql.session.localRelationBatchOfChunksSizeBytes": _NO_LIMIT,
    "spark.sql.timestampType": "TIMESTAMP_LTZ",
    "spark.sql.execution.arrow.useLargeVarTypes": "false",
    "spark.sql.execution.arrow.pyspark.selfDestruct.enabled": "false",
}
_UNSUPPORTED_COMMANDS = {
    "ml_command": "MLlib",
    "register_data_source": "A Python data source",
    "streaming_query_command": "Streaming",
    "streaming_query_listener_bus_command": "Streaming",
    "streaming_query_manager_command": "Streaming",
    "write_stream_operation_start": "Streaming (writeStream)",
}


def get_shared_state(context: SparkContext) -> tuple[SharedState, RelationStore]:
    """Return the state of all sessions of `context`, and the store of its embedded sessions."""
    state: tuple[SharedState, RelationStore] = context._shared_sql_state or (SharedState(), RelationStore())
    context._shared_sql_state = state
    return state


class ConnectService:
    """Serves one session. Each request runs on the thread that makes it."""

    def __init__(self, session: SessionState, store: RelationStore) -> None:
        self.session = session
        self.store = store
        self.operations = OperationTracker(session.context)

    def analyze_relation(self, message: proto.Relation) -> StoredRelation:
        return RelationConverter(self.session, self.store).analyze(message)

    def require_analysis(self, stored: StoredRelation) -> AnalyzedRelation:
        """Return the analysis of `stored`. For a correlated subquery, raise the analyzer's error."""
        return self.session.analyze(stored.relation) if stored.analyzed is None else stored.analyzed

    def read_config(self, request: proto.ConfigRequest) -> proto.ConfigResponse:
        """Return the keys that the client reads for itself. Programs use `RuntimeConfig` directly."""
        if not request.operation.HasField("get"):
            raise UnsupportedError(
                f"The Config operation {request.operation.WhichOneof('op_type')} is not supported."
            )
        pairs = [
            proto.KeyValue(key=key, value=PROTOCOL_CONF.get(key) or self._read_setting(key))
            for key in request.operation.get.keys
        ]
        return proto.ConfigResponse(session_id=request.session_id, pairs=pairs)

    def analyze_plan(self, request: proto.AnalyzePlanRequest) -> proto.AnalyzePlanResponse:
        kind = request.WhichOneof("analyze") or ""
        result: dict[str, Any] = {kind: self._compute_property(kind, getattr(request, kind))}
        return proto.AnalyzePlanResponse(session_id=request.session_id, **result)

    def execute_plan(self, request: proto.ExecutePlanRequest) -> Iterator[proto.ExecutePlanResponse]:
        for response in self.operations.run_operation(
            Operation(request.operation_id, request.tags), self.run_plan(request.plan)
        ):
            response.session_id = request.session_id
            response.operation_id = request.operation_id
            yield response

    def run_plan(self, plan: proto.Plan) -> Responses:
        """Return the responses to `plan`, without ids. Nothing runs until they are iterated."""
        if plan.HasField("command"):
            return self._run_command(plan.command)
        return self._run_query(plan.root, plan.root.common.origin.python_origin.fragment == ITERATOR_ORIGIN)

    def interrupt(self, request: proto.InterruptRequest) -> proto.InterruptResponse:
        def is_selected(operation: Operation) -> bool:
            if request.HasField("operation_tag"):
                return request.operation_tag in operation.tags
            return not request.HasField("operation_id") or request.operation_id == operation.id

        operation_ids = self.operations.interrupt_operations(is_selected)
        return proto.InterruptResponse(session_id=request.session_id, interrupted_ids=operation_ids)

    def _read_setting(self, key: str) -> str:
        """Return the value of `key` in its canonical form: the client compares with `true`, not `True`."""
        return format_setting_value(get_settings_by_key()[key].read(self.session.conf.values))

    def _get_analysis(self, message: proto.Relation) -> AnalyzedRelation:
        return self.require_analysis(self.analyze_relation(message))

    def _compute_fingerprint(self, message: proto.Plan) -> bytes:
        return plan_properties.compute_fingerprint(self._get_analysis(message.root).plan)

    def _compute_property(self, kind: str, message: Any) -> dict[str, Any]:
        """Return the fields of the response to the `AnalyzePlan` request of this `kind`."""
        cache = self.session.cache
        level: Any
        match kind:
            case "schema":
                return {"schema": pyspark_types_to_proto_types(self._get_analysis(message.plan.root).schema)}
            case "tree_string":
                schema = self._get_analysis(message.plan.root).schema
                return {"tree_string": schema.treeString(message.level or -1)}
            case "explain":
                from sparkish.sql.statements.session_commands import explain_plan

                mode = message.ExplainMode.Name(message.explain_mode).removeprefix("EXPLAIN_MODE_").lower()
                plan = self._get_analysis(message.plan.root).plan
                return {"explain_string": explain_plan(self.session, plan, mode)}
            case "is_local":
                return {"is_local": plan_properties.is_local(self._get_analysis(message.plan.root).plan)}
            case "is_streaming":
                return {"is_streaming": False}
            case "input_files":
                return {"files": plan_properties.list_input_files(self._get_analysis(message.plan.root).plan)}
            case "spark_version":
                return {"version": self.session.context.version}
            case "ddl_parse":
                return {"parsed": pyspark_types_to_proto_types(parse_type_or_schema(message.ddl_string))}
            case "json_to_ddl":
                return {"ddl_string": format_schema_ddl(StructType.fromJson(json.loads(message.json_string)))}
            case "same_semantics":
                plans = message.target_plan, message.other_plan
                return {"result": len(set(map(self._compute_fingerprint, plans))) == 1}
            case "semantic_hash":
                return {"result": int.from_bytes(self._compute_fingerprint(message.plan)[:4], signed=True)}
            case "persist":
                level = proto_to_storage_level(message.storage_level)
                cache.persist(self._get_analysis(message.relation).plan, level)
                return {}
            case "unpersist":
                cache.unpersist(self._get_analysis(message.relation).plan)
                return {}
            case "get_storage_level":
                level = cache.get_level(self._get_analysis(message.relation).plan) or StorageLevel.NONE
                return {"storage_level": storage_level_to_proto(level)}
        raise UnsupportedError(f"The analysis {kind} is not supported.")

    def _run_query(self, message: proto.Relation, is_incremental: bool) -> Responses:
        if message.HasField("catalog") and not message.catalog.HasField("create_table"):
            # Imported here, as the runners of commands are.
            from sparkish.sql.connect.catalog_calls import run_catalog_call

            yield from self._encode_tables([run_catalog_call(self.session, message.catalog)])
            return
        kind = message.WhichOneof("rel_type") or ""
        options = getattr(message, kind)
        stored = self.analyze_relation(options.input if kind in ("show_string", "html_string") else message)
        yield from self._track_action(stored, self._compute_rows(stored, kind, options, is_incremental))

    def _track_action(self, stored: StoredRelation, responses: Responses) -> Responses:
        """Yield the observations of `stored` and then `responses`, as one query of the web view."""

        def run_action() -> Responses:
            yield from self._report_observations(stored)
            yield from responses

        return track_generator(self.session.context, run_action(), stored.relation)

    def _compute_rows(
        self, stored: StoredRelation, kind: str, options: Any, is_incremental: bool
    ) -> Responses:
        analyzed = self.require_analysis(stored)
        if kind == "show_string":
            text = show.format_text_table(
                self.session, analyzed, options.num_rows, options.truncate, options.vertical
            )
        elif kind == "html_string":
            text = show.format_html_table(self.session, analyzed, options.num_rows, options.truncate)
        else:
            yield _Response(schema=pyspark_types_to_proto_types(analyzed.schema))
            tables = self._compute_tables(analyzed.plan, is_incremental)
            yield from self._encode_tables(convert_from_engine(table, analyzed.schema) for table in tables)
            return
        yield from self._encode_tables([pa.table({kind: build_text_array(text)})])

    def _compute_tables(self, plan: LogicalPlan, is_incremental: bool) -> Iterable[pa.Table]:
        executor = self.session.create_executor()
        return executor.iterate_tables(plan) if is_incremental else [executor.collect(plan)]

    def _run_command(self, command: proto.Command) -> Responses:
        kind = command.WhichOneof("command_type") or ""
        message = getattr(command, kind)
        match kind:
            case "sql_command":
                relation = proto.Relation()
                stored = self.analyze_relation(message.input)
                relation.cached_remote_relation.relation_id = self.store.add_relation(stored)
                yield _Response(sql_command_result=_Response.SqlCommandResult(relation=relation))
            case "create_dataframe_view":
                commands.create_view(self.session, self._get_analysis(message.input), message)
            case "merge_into_table_command":
                stored = self.analyze_relation(message.source_table_plan)
                merge = partial(run_command, self.session, convert_merge(message, stored.relation))
                yield from self._track_action(stored, _call_lazily(merge))
            case "register_function":
                self.session.catalog.register_function(convert_python_function(message))
            case "register_table_function":
                self.session.catalog.register_function(convert_table_function(message))
            case "write_operation" | "write_operation_v2":
                stored = self.analyze_relation(message.input)
                write = commands.write_rows if kind == "write_operation" else commands.write_to_table
                save = partial(write, self.session, self.require_analysis(stored), message)
                yield from self._track_action(stored, _call_lazily(save))
            case _:
                raise UnsupportedError(
                    f"{_UNSUPPORTED_COMMANDS.get(kind, f'The command {kind}')} is not supported."
                )

    def _report_observations(self, stored: StoredRelation) -> Responses:
        """Compute the metrics that no action has reported yet, each with a query of its own."""
        for observation in stored.observations:
            if (aggregate := observation.aggregate) is not None:
                table = self.session.collect(aggregate.plan)
                observation.aggregate = None
                yield _encode_metrics(observation.name, table, aggregate.schema)

    def _encode_tables(self, tables: Iterable[pa.Table]) -> Responses:
        """Yield one response per batch. The client needs at least one, even for an empty table."""
        for table in tables:
            for batch in self._split_table(table) or [build_empty_batch(table.schema)]:
                yield _Response(arrow_batch=encode_batch(batch))

    def _split_table(self, table: pa.Table) -> list[pa.RecordBatch]:
        return list(table.to_batches(_MAX_BATCH_ROW_COUNT))


def _call_lazily(function: Callable[[], object]) -> Responses:
    """Call `function` when the result, which has no responses, is iterated."""
    function()
    yield from ()


def _encode_metrics(name: str, table: pa.Table, schema: StructType) -> proto.ExecutePlanResponse:
    values = [encode_literal(column[0], field.dataType) for column, field in zip(table, schema, strict=True)]
    return _Response(
        observed_metrics=[_Response.ObservedMetrics(name=name, keys=schema.names, values=values)]
    )
