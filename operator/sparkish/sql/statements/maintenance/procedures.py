"""`CALL catalog.system.NAME(...)`: binds the arguments of Iceberg's procedures, and formats their results."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from pyspark.sql.types import ArrayType, DataType, MapType

from sparkish.errors import UnsupportedError
from sparkish.sql.errors import AnalysisError
from sparkish.sql.execution.values import convert_scalar
from sparkish.sql.iceberg.maintenance import branches, cleanup, rewrite
from sparkish.sql.iceberg.table import IcebergTable
from sparkish.sql.iceberg.time_travel import SnapshotSelector
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.builders import TRUE
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.logical.source import build_scan
from sparkish.sql.parser.entry_points import parse_expression, parse_multipart_name, parse_schema
from sparkish.sql.statements.results import build_result
from sparkish.sql.syntax import expressions as ex
from sparkish.sql.syntax import relations as rel
from sparkish.sql.syntax.maintenance_commands import CallProcedure
from sparkish.sql.tables.snapshot_source import SnapshotSource, select_files
from sparkish.sql.types.constants import BOOLEAN, INT, LONG, STRING, TIMESTAMP

if TYPE_CHECKING:
    from sparkish.sql.session_state import SessionState

# The arguments that are given and not null, with values as in a `Literal`.
_Arguments = Mapping[str, Any]
_Rows = Sequence[Sequence[Any]]

_FILE_KINDS = (
    "data_files",
    "position_delete_files",
    "equality_delete_files",
    "manifest_files",
    "manifest_lists",
)
_MOVE_COLUMNS = "previous_snapshot_id bigint, current_snapshot_id bigint"


class _Procedure(NamedTuple):
    run: Callable[[SessionState, IcebergTable, _Arguments], _Rows]
    result_columns: str
    # Those after `table`, in order. None marks a parameter that is not supported.
    parameters: Mapping[str, DataType | None]
    required_count: int = 0


def _get_milliseconds(arguments: _Arguments, name: str) -> int | None:
    return arguments[name] // 1000 if name in arguments else None


def _expire_snapshots(session: SessionState, table: IcebergTable, arguments: _Arguments) -> _Rows:
    older_than_ms, snapshot_ids = (
        _get_milliseconds(arguments, "older_than"),
        arguments.get("snapshot_ids", ()),
    )
    counts = cleanup.expire_snapshots(table.state, older_than_ms, arguments.get("retain_last"), snapshot_ids)
    return [[*(counts[kind] for kind in _FILE_KINDS), 0]]


def _remove_orphan_files(session: SessionState, table: IcebergTable, arguments: _Arguments) -> _Rows:
    older_than_ms, is_dry_run = _get_milliseconds(arguments, "older_than"), arguments.get("dry_run", False)
    return list(zip(cleanup.remove_orphan_files(table.state, older_than_ms, is_dry_run)))


def _set_current_snapshot(session: SessionState, table: IcebergTable, arguments: _Arguments) -> _Rows:
    if ("snapshot_id" in arguments) == ("ref" in arguments):
        raise AnalysisError(
            "INVALID_PARAMETER_VALUE", "set_current_snapshot needs either snapshot_id or ref."
        )
    selector = SnapshotSelector("snapshot-id", str(arguments.get("snapshot_id")))
    if "ref" in arguments:
        selector = SnapshotSelector("tag", arguments["ref"])
    return [branches.set_current_snapshot(table.state, selector)]


def _fast_forward(session: SessionState, table: IcebergTable, arguments: _Arguments) -> _Rows:
    branch = arguments["branch"]
    return [[branch, *branches.fast_forward_branch(table.state, branch, arguments["to"])]]


def _rewrite_data_files(session: SessionState, table: IcebergTable, arguments: _Arguments) -> _Rows:
    strategy = arguments.get("strategy", "binpack").lower()
    if strategy not in ("binpack", "sort"):
        raise AnalysisError(
            "INVALID_PARAMETER_VALUE", f"The strategy must be binpack or sort, not {strategy}."
        )
    snapshot = table.get_snapshot()
    scan = build_scan(SnapshotSource(session, snapshot))
    condition: Expression = TRUE
    if "where" in arguments:
        query = rel.Filter(rel.Planned(scan, snapshot.schema), parse_expression(arguments["where"]))
        plan = session.analyze(query).plan
        if not (isinstance(plan, lp.Filter) and plan.child is scan):
            raise UnsupportedError("The argument `where` of rewrite_data_files must be a plain predicate.")
        condition = plan.condition
    files, options = select_files(session, snapshot, scan, condition), dict(arguments.get("options", ()))
    return [[*rewrite.rewrite_data_files(session, table, files, options, strategy == "sort"), 0]]


_PROCEDURES = {
    "expire_snapshots": _Procedure(
        _expire_snapshots,
        ", ".join(f"deleted_{kind}_count bigint" for kind in (*_FILE_KINDS, "statistics_files")),
        # The results are the same for any concurrency, and whether or not they are streamed.
        {
            "older_than": TIMESTAMP,
            "retain_last": INT,
            "max_concurrent_deletes": INT,
            "stream_results": BOOLEAN,
        }
        | {"snapshot_ids": ArrayType(LONG), "clean_expired_metadata": None},
    ),
    "remove_orphan_files": _Procedure(
        _remove_orphan_files,
        "orphan_file_location string",
        {"older_than": TIMESTAMP, "location": None, "dry_run": BOOLEAN, "max_concurrent_deletes": INT}
        | dict.fromkeys(("file_list_view", "equal_schemes", "equal_authorities", "prefix_mismatch_mode")),
    ),
    "rollback_to_snapshot": _Procedure(
        lambda _, table, arguments: [branches.roll_back_to_snapshot(table.state, arguments["snapshot_id"])],
        _MOVE_COLUMNS,
        {"snapshot_id": LONG},
        required_count=1,
    ),
    "rollback_to_timestamp": _Procedure(
        lambda _, table, arguments: [
            branches.roll_back_to_timestamp(table.state, arguments["timestamp"] // 1000)
        ],
        _MOVE_COLUMNS,
        {"timestamp": TIMESTAMP},
        required_count=1,
    ),
    "set_current_snapshot": _Procedure(
        _set_current_snapshot, _MOVE_COLUMNS, {"snapshot_id": LONG, "ref": STRING}
    ),
    "fast_forward": _Procedure(
        _fast_forward,
        "branch_updated string, previous_ref bigint, updated_ref bigint",
        {"branch": STRING, "to": STRING},
        required_count=2,
    ),
    "rewrite_data_files": _Procedure(
        _rewrite_data_files,
        "rewritten_data_files_count int, added_data_files_count int, rewritten_bytes_count bigint, "
        "failed_data_files_count int",
        {"strategy": STRING, "sort_order": None, "options": MapType(STRING, STRING), "where": STRING},
    ),
    "rewrite_manifests": _Procedure(
        lambda session, table, _: [rewrite.rewrite_manifests(session, table.state)],
        "rewritten_manifests_count int, added_manifests_count int",
        # `use_caching` does not change the result.
        {"use_caching": BOOLEAN, "spec_id": None},
    ),
}


def run_procedure(session: SessionState, command: CallProcedure) -> rel.Relation:
    catalog_name, name = command.name[:-2], command.name[-1].lower()
    if len(command.name) not in (2, 3) or command.name[-2].lower() != "system" or name not in _PROCEDURES:
        raise UnsupportedError(
            f"The procedure {'.'.join(command.name)} is not supported. In CATALOG.system, Iceberg has "
            f"{', '.join(_PROCEDURES)}."
        )
    procedure = _PROCEDURES[name]
    arguments = _bind_arguments(session, command, procedure)
    parts = parse_multipart_name(arguments["table"])
    table = session.catalog.get_table(parts if parts[:1] == catalog_name else (*catalog_name, *parts))
    if not isinstance(table, IcebergTable):
        raise AnalysisError(
            "INVALID_PARAMETER_VALUE", f"{name} needs an Iceberg table, which {table.name} is not."
        )
    rows = procedure.run(session, table, arguments)
    session.refresh_table(table)
    return build_result(parse_schema(procedure.result_columns).fields, rows)


def _bind_arguments(session: SessionState, command: CallProcedure, procedure: _Procedure) -> _Arguments:
    parameters, procedure_name = {"table": STRING, **procedure.parameters}, command.name[-1]
    casts: dict[str, ex.Expression] = {}
    for index, argument in enumerate(command.arguments):
        name = next(iter(list(parameters)[index:]), f"#{index + 1}")
        if isinstance(argument, ex.NamedArgument):
            name, argument = argument.name.lower(), argument.value
        if name not in parameters:
            raise AnalysisError("UNRECOGNIZED_PARAMETER_NAME", f"{procedure_name} has no parameter {name}.")
        if name in casts:
            raise AnalysisError(
                "DUPLICATE_ROUTINE_PARAMETER_ASSIGNMENT", f"The argument {name} is given twice."
            )
        if (data_type := parameters[name]) is None:
            raise UnsupportedError(f"The argument {name} of {procedure_name} is not supported.")
        casts[name] = ex.Cast(argument, data_type, "ansi")
    arguments = {}
    if casts:
        query = command.bind_query(rel.Project(rel.OneRow(), tuple(casts.values())))
        values = (
            convert_scalar(column[0]) for column in session.collect(session.analyze(query).plan).columns
        )
        arguments = {name: value for name, value in zip(casts, values, strict=True) if value is not None}
    for name in list(parameters)[: 1 + procedure.required_count]:
        if name not in arguments:
            raise AnalysisError(
                "REQUIRED_PARAMETER_NOT_FOUND", f"{procedure_name} needs the argument {name}."
            )
    return arguments
