"""What the service of a remote session adds to that of an embedded one."""

import operator
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
from pyspark.sql.connect import proto
from pyspark.sql.connect.conversion import proto_to_storage_level

from sparkish.errors import UnsupportedError, UsageError
from sparkish.sql.connect.commands import checkpoint_rows
from sparkish.sql.connect.relation_store import RelationStore, StoredRelation
from sparkish.sql.connect.service import ConnectService, Responses
from sparkish.sql.logical.plan import LogicalPlan
from sparkish.sql.server.artifacts import ArtifactStore
from sparkish.sql.server.delta import run_delta_command
from sparkish.sql.server.relations import PlanCache, RemoteRelationConverter
from sparkish.sql.session_state import SessionState
from sparkish.sql.syntax import relations as rel

_Response = proto.ExecutePlanResponse

_MAX_BATCH_BYTES = 4 << 20
# The settings that determine the meaning of an expression.
_get_analysis_settings = operator.attrgetter(
    "is_ansi",
    "time_zone",
    "time_parser_policy",
    "is_case_sensitive",
    "map_key_dedup_policy",
    "has_legacy_size_of_null",
)


class RemoteService(ConnectService):
    def __init__(self, session: SessionState) -> None:
        super().__init__(session, RelationStore())
        self.artifacts = ArtifactStore(session.context)
        self._plan_cache = PlanCache()
        # Keeps the relations of persisted DataFrames in `_plan_cache`.
        self._persisted_relations: dict[LogicalPlan, rel.Relation] = {}
        self._analysis_settings: object = None

    def analyze_relation(self, message: proto.Relation) -> StoredRelation:
        if (settings := _get_analysis_settings(self.session.settings)) != self._analysis_settings:
            self._analysis_settings = settings
            get_level = self.session.cache.get_level
            persisted = [relation for plan, relation in self._persisted_relations.items() if get_level(plan)]
            self._plan_cache.remove_derived_relations(persisted)
        stored = self._create_converter().analyze(message)
        self._plan_cache.retain_root(stored.relation)
        return stored

    def analyze_plan(self, request: proto.AnalyzePlanRequest) -> proto.AnalyzePlanResponse:
        for _, message in request.ListFields():
            for field_name in ("plan", "target_plan", "other_plan"):
                if hasattr(message, field_name):
                    _decompress_plan(getattr(message, field_name))
        return super().analyze_plan(request)

    def run_plan(self, plan: proto.Plan) -> Responses:
        _decompress_plan(plan)
        yield from super().run_plan(plan)

    def close(self) -> None:
        """Release what the session keeps outside of its own objects."""
        for plan in list(self._persisted_relations):
            self.session.cache.unpersist(plan)
        catalog = self.session.catalog
        for view in catalog.list_temporary_views(includes_global=False, pattern=None):
            catalog.drop_temporary_view([view.name])
        self.artifacts.close()

    def _create_converter(self) -> RemoteRelationConverter:
        return RemoteRelationConverter(self.session, self.store, self._plan_cache, self.artifacts)

    def _compute_property(self, kind: str, message: Any) -> dict[str, Any]:
        result = super()._compute_property(kind, message)
        if kind in ("persist", "unpersist"):
            stored = self.analyze_relation(message.relation)
            if kind == "unpersist":
                # The DataFrame has had another plan if one of its views or functions has changed.
                for plan, relation in self._persisted_relations.items():
                    if (
                        isinstance(relation, rel.Tagged)
                        and relation.plan_id == message.relation.common.plan_id
                    ):
                        self.session.cache.unpersist(plan)
            relations = {**self._persisted_relations, self.require_analysis(stored).plan: stored.relation}
            get_level = self.session.cache.get_level
            self._persisted_relations = {plan: item for plan, item in relations.items() if get_level(plan)}
        return result

    def _compute_tables(self, plan: LogicalPlan, is_incremental: bool) -> Iterable[pa.Table]:
        # `spark.driver.maxResultSize` limits only the compressed size.
        return self.session.create_executor().iterate_chunks(plan)

    def _run_command(self, command: proto.Command) -> Responses:
        match command.WhichOneof("command_type"):
            case "sql_command":
                relation = self._run_sql(command.sql_command)
                yield _Response(sql_command_result=_Response.SqlCommandResult(relation=relation))
            case "checkpoint_command":
                yield from self._run_checkpoint(command.checkpoint_command)
            case "remove_cached_remote_relation_command":
                self.store.release_relation(
                    command.remove_cached_remote_relation_command.relation.relation_id
                )
            case "extension":
                run_delta_command(self.session, command.extension)
            case _:
                yield from super()._run_command(command)

    def _run_sql(self, command: proto.SqlCommand) -> proto.Relation:
        """Return the relation that the client sends for the result of `command` from now on."""
        message = command.input
        if not command.HasField("input"):
            # Clients before 4.0 send the text and the arguments in the command.
            message = proto.Relation(
                sql=proto.SQL(query=command.sql, args=command.args, pos_args=command.pos_args)
            )
        stored = self.analyze_relation(message)
        relation = stored.relation
        while isinstance(relation, rel.Tagged):
            relation = relation.child
        if isinstance(relation, rel.Query):
            # The client never releases the id of a result, so only a statement that must not rerun gets one.
            # It replaces the outermost plan id, so a wrapper lets the plan cache find the analyzed query.
            has_plan_id = message.common.HasField("plan_id")
            return (
                proto.Relation(with_relations=proto.WithRelations(root=message)) if has_plan_id else message
            )
        return proto.Relation(cached_remote_relation=self._store_relation(stored))

    def _run_checkpoint(self, command: proto.CheckpointCommand) -> Responses:
        if not command.local and self.session.context.getCheckpointDir() is None:
            raise UsageError(
                "checkpoint needs spark.checkpoint.dir in the server's --conf. Or use localCheckpoint."
            )
        stored = self.analyze_relation(command.relation)
        yield from self._report_observations(stored)
        level: Any = (
            proto_to_storage_level(command.storage_level) if command.HasField("storage_level") else None
        )
        source = checkpoint_rows(
            self.session, self.require_analysis(stored), command.local, command.eager, level
        )
        relation = self._store_relation(StoredRelation(source, self.session.analyze(source)))
        yield _Response(checkpoint_command_result=proto.CheckpointCommandResult(relation=relation))

    def _store_relation(self, stored: StoredRelation) -> proto.CachedRemoteRelation:
        return proto.CachedRemoteRelation(relation_id=self.store.add_relation(stored))

    def _split_table(self, table: pa.Table) -> list[pa.RecordBatch]:
        return [part for batch in super()._split_table(table) for part in _limit_batch_size(batch)]


def _limit_batch_size(batch: pa.RecordBatch) -> list[pa.RecordBatch]:
    """Split `batch` until each part has at most `_MAX_BATCH_BYTES`, or one row."""
    if len(batch) <= 1 or batch.nbytes <= _MAX_BATCH_BYTES:
        return [batch]
    middle_index = len(batch) // 2
    return _limit_batch_size(batch[:middle_index]) + _limit_batch_size(batch[middle_index:])


def _decompress_plan(plan: proto.Plan) -> None:
    if not plan.HasField("compressed_operation"):
        return
    operation = plan.compressed_operation
    if operation.compression_codec != proto.COMPRESSION_CODEC_ZSTD:
        raise UnsupportedError(f"The plan compression codec {operation.compression_codec} is not supported.")
    data = pa.input_stream(pa.py_buffer(operation.data), compression="zstd").read()
    (plan.root if operation.op_type == operation.OP_TYPE_RELATION else plan.command).ParseFromString(data)
