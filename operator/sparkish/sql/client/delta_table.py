"""`delta.tables.DeltaTable`, whose methods run the same commands as SQL does."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from pyspark.sql import Column as Column
from pyspark.sql import DataFrame as DataFrame
from pyspark.sql.types import StructType as StructType

from sparkish.api.session import SparkSession as SparkSession
from sparkish.errors import UnsupportedError
from sparkish.sql.client.delta_builders import DeltaMergeBuilder, DeltaOptimizeBuilder, DeltaTableBuilder
from sparkish.sql.client.delta_commands import DeltaSession
from sparkish.sql.client.hooks import build_unsupported_member
from sparkish.sql.connect.delta_api import get_converted_name
from sparkish.sql.connect.errors import convert_errors
from sparkish.sql.parser.entry_points import parse_multipart_name, parse_schema
from sparkish.sql.syntax import maintenance_commands as maintenance
from sparkish.sql.syntax import row_commands as rows
from sparkish.sql.syntax.catalog_commands import CreateMode
from sparkish.sql.syntax.expressions import Literal
from sparkish.sql.syntax.relations import Relation
from sparkish.sql.types.constants import STRING

_CLONE_ADVICE = "Write toDF() to the new location."
_PROTOCOL_ADVICE = "Set the feature's table property with ALTER TABLE."


class DeltaTable:
    """A Delta table. Each method works on the version that is current when it is called."""

    def __init__(self, session: DeltaSession, name: tuple[str, ...], alias: str | None = None) -> None:
        """Programs call `forPath` or `forName`."""
        self._session = session
        self._name = name
        self._alias = alias
        # The latest DataFrame of the table, if `toDF` was called. Aliases share this list.
        self._frames: list[Any] = []

    @classmethod
    def forPath(cls, sparkSession: Any, path: str, hadoopConf: Mapping[str, str] | None = None) -> DeltaTable:
        if hadoopConf:
            raise UnsupportedError(
                "The argument hadoopConf of DeltaTable.forPath is not supported. Set spark.hadoop.* keys."
            )
        session, name = DeltaSession(sparkSession), ("delta", os.fspath(path))
        session.require_table(name)
        return cls(session, name)

    @classmethod
    def forName(cls, sparkSession: Any, tableOrViewName: str) -> DeltaTable:
        with convert_errors():
            return cls._load_by_name(DeltaSession(sparkSession), parse_multipart_name(tableOrViewName))

    @classmethod
    def isDeltaTable(cls, sparkSession: Any, identifier: str) -> bool:
        return DeltaSession(sparkSession).load_table(("delta", os.fspath(identifier))) is not None

    @classmethod
    def convertToDelta(
        cls, sparkSession: Any, identifier: str, partitionSchema: str | StructType | None = None
    ) -> DeltaTable:
        session = DeltaSession(sparkSession)
        with convert_errors():
            name = parse_multipart_name(identifier)
            schema = parse_schema(partitionSchema) if isinstance(partitionSchema, str) else partitionSchema
        session.run_command(maintenance.ConvertToDelta(name, schema))
        return cls._load_by_name(session, get_converted_name(name))

    @classmethod
    def create(cls, sparkSession: Any = None) -> DeltaTableBuilder:
        return cls._create_builder(sparkSession, "create")

    @classmethod
    def createIfNotExists(cls, sparkSession: Any = None) -> DeltaTableBuilder:
        return cls._create_builder(sparkSession, "create_if_not_exists")

    @classmethod
    def replace(cls, sparkSession: Any = None) -> DeltaTableBuilder:
        return cls._create_builder(sparkSession, "replace")

    @classmethod
    def createOrReplace(cls, sparkSession: Any = None) -> DeltaTableBuilder:
        return cls._create_builder(sparkSession, "create_or_replace")

    def toDF(self) -> Any:
        frame = self._session.read_table(self._name)
        # A command finds the column `toDF()["a"]` only through the DataFrame that it belongs to.
        if not self._frames or self._frames[0].schema != frame.schema:
            self._frames[:] = [frame]
        return self._frames[0].alias(self._alias) if self._alias else self._frames[0]

    def alias(self, aliasName: str) -> DeltaTable:
        table = type(self)(self._session, self._name, aliasName)
        table._frames = self._frames
        return table

    def delete(self, condition: str | Column | None = None) -> None:
        self._session.run_command(
            rows.Delete(self._build_target(), *self._session.convert_condition(condition))
        )

    def update(
        self, condition: str | Column | None = None, set: Mapping[str, str | Column] | None = None
    ) -> None:
        session = self._session
        assignments = session.convert_assignments(set, "set")
        session.run_command(
            rows.Update(self._build_target(), *session.convert_condition(condition), assignments=assignments)
        )

    def merge(self, source: Any, condition: str | Column) -> DeltaMergeBuilder:
        if not isinstance(source, DataFrame):
            raise TypeError(f"source must be a DataFrame, but is {type(source).__name__}.")
        if condition is None:
            raise ValueError("The argument condition is required.")
        expression, text = self._session.convert_condition(condition)
        command = rows.Merge(rows.Target(self._name), expression, text, source=_get_relation(source))
        return DeltaMergeBuilder(self._session, command, self._build_target, (source, condition))

    def history(self, limit: int | None = None) -> Any:
        return self._session.run_command(maintenance.DescribeHistory(self._name, limit))

    def detail(self) -> Any:
        return self._session.run_command(maintenance.DescribeDetail(self._name))

    def vacuum(self, retentionHours: float | None = None) -> Any:
        hours = None if retentionHours is None else float(retentionHours)
        return self._session.run_command(maintenance.Vacuum(self._name, hours))

    def optimize(self) -> DeltaOptimizeBuilder:
        return DeltaOptimizeBuilder(self._session, maintenance.Optimize(self._name))

    def restoreToVersion(self, version: int) -> Any:
        if not isinstance(version, int):
            raise TypeError(f"version must be an int, but is {type(version).__name__}.")
        return self._session.run_command(maintenance.Restore(self._name, version=version))

    def restoreToTimestamp(self, timestamp: str) -> Any:
        if not isinstance(timestamp, str):
            raise TypeError(f"timestamp must be a str, but is {type(timestamp).__name__}.")
        return self._session.run_command(
            maintenance.Restore(self._name, timestamp=Literal(timestamp, STRING))
        )

    generate = build_unsupported_member("DeltaTable.generate", "Read the table with a Delta reader.")
    clone = build_unsupported_member("DeltaTable.clone", _CLONE_ADVICE)
    cloneAtVersion = build_unsupported_member("DeltaTable.cloneAtVersion", _CLONE_ADVICE)
    cloneAtTimestamp = build_unsupported_member("DeltaTable.cloneAtTimestamp", _CLONE_ADVICE)
    upgradeTableProtocol = build_unsupported_member("DeltaTable.upgradeTableProtocol", _PROTOCOL_ADVICE)
    addFeatureSupport = build_unsupported_member("DeltaTable.addFeatureSupport", _PROTOCOL_ADVICE)
    dropFeatureSupport = build_unsupported_member("DeltaTable.dropFeatureSupport", _CLONE_ADVICE)

    @classmethod
    def _load_by_name(cls, session: DeltaSession, name: tuple[str, ...]) -> DeltaTable:
        session.require_table(name)
        return cls(session, session.qualify_name(name))

    @classmethod
    def _create_builder(cls, spark: Any, mode: CreateMode) -> DeltaTableBuilder:
        session = DeltaSession(spark or SparkSession.active())
        return DeltaTableBuilder(session, mode, lambda name: cls._load_by_name(session, name))

    def _build_target(self) -> rows.Target:
        return rows.Target(self._name, self._alias, _get_relation(self._frames[0]) if self._frames else None)


def configure_spark_with_delta_pip(
    spark_session_builder: Any, extra_packages: Sequence[str] | None = None
) -> Any:
    """Return the builder, with `extra_packages` as `spark.jars.packages`. Delta itself needs no jar."""
    if not isinstance(spark_session_builder, SparkSession.Builder):
        raise TypeError(
            f"spark_session_builder must be a Builder, but is {type(spark_session_builder).__name__}."
        )
    if extra_packages:
        return spark_session_builder.config("spark.jars.packages", ",".join(extra_packages))
    return spark_session_builder


def _get_relation(frame: Any) -> Relation:
    relation: Relation = frame._plan.stored.relation
    return relation
