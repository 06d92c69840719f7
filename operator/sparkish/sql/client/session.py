"""The Spark Connect session behind a `sparkish.SparkSession`, which creates it on first use."""

from __future__ import annotations

import atexit
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from pyspark.sql.connect.context import SQLContext as ConnectSQLContext  # noqa: F401
from pyspark.sql.connect.dataframe import DataFrame
from pyspark.sql.connect.plan import LogicalPlan
from pyspark.sql.connect.session import SparkSession as ConnectSession
from pyspark.sql.types import DataType, StructType

from sparkish.api.rdd.rdd import RDD
from sparkish.errors import UnsupportedError
from sparkish.sql.client.analyzed_plan import AnalyzedPlan, analyze_plan
from sparkish.sql.client.channel import DirectChannel
from sparkish.sql.connect.errors import convert_errors
from sparkish.sql.connect.relation_store import StoredRelation
from sparkish.sql.connect.service import ConnectService, get_shared_state
from sparkish.sql.rdd_conversion import create_rdd_source
from sparkish.sql.session_state import SessionState
from sparkish.sql.syntax import relations as rel
from sparkish.sql.udf.local_rows import drop_repeated_row_types, verify_rows

if TYPE_CHECKING:
    from sparkish.api.session import SparkSession


class EmbeddedSession(ConnectSession):
    """A Connect session whose service runs in this process. Programs see only `public_session`."""

    def __init__(self, public_session: SparkSession) -> None:
        context = public_session.sparkContext
        shared_state, store = get_shared_state(context)
        self.public_session = public_session
        self.sparkContext = context
        self.state = SessionState(context, public_session.conf, shared_state)
        self.service = ConnectService(self.state, store)
        channel: Any = DirectChannel(self.service)
        super().__init__(channel)
        self._client.disable_reattachable_execute()
        # The handler only releases MLlib's models, and it would keep this session alive.
        atexit.unregister(self._client._on_exit)

    @property
    def conf(self) -> Any:
        return self.public_session.conf

    @property
    def _sql_session(self) -> EmbeddedSession:
        """The client passes both this session and the public one to `DataFrame`."""
        return self

    def createDataFrame(
        self,
        data: Any,
        schema: Any = None,
        samplingRatio: float | None = None,
        verifySchema: bool | None = True,
    ) -> Any:
        """Return a DataFrame of an RDD or of local data. Rows are verified by default, as in PySpark."""
        if isinstance(schema, str):
            schema = self._parse_ddl(schema)
        if isinstance(data, RDD):
            source = create_rdd_source(data, schema, samplingRatio, bool(verifySchema), self.state.settings)
            return self.create_frame(rel.Source(source))
        # Imported here: many programs never need it.
        import pandas as pd

        if not isinstance(data, pd.DataFrame | pa.Table | np.ndarray | DataFrame):
            data, schema = _prepare_rows(data, schema, bool(verifySchema))
        return super().createDataFrame(data, schema)

    def _inferSchemaFromList(self, data: Any, names: Any, configs: Any) -> StructType:
        return super()._inferSchemaFromList(drop_repeated_row_types(data), names, configs)

    def addArtifacts(
        self, *path: str, pyfile: bool = False, archive: bool = False, file: bool = False
    ) -> None:
        """Ship Python modules, archives or files, as the context's methods do."""
        if pyfile + archive + file != 1:
            raise UnsupportedError(
                "addArtifacts needs exactly one of pyfile, archive and file; a jar needs a JVM."
            )
        context = self.sparkContext
        add_artifact = context.addPyFile if pyfile else context.addArchive if archive else context.addFile
        for artifact_path in path:
            add_artifact(artifact_path)

    addArtifact = addArtifacts

    def analyze_plan(self, plan: LogicalPlan) -> LogicalPlan:
        return analyze_plan(self.service, self._client, plan)

    def create_frame(self, relation: rel.Relation) -> DataFrame:
        """Return a DataFrame of `relation`."""
        plan_id = LogicalPlan._fresh_plan_id()
        tagged = rel.Tagged(relation, plan_id)
        with convert_errors():
            stored = StoredRelation(tagged, self.state.analyze(tagged))
        return DataFrame(AnalyzedPlan(self.service, stored, plan_id, {}), self)

    def __del__(self) -> None:
        """Do nothing: the client has no connection to close."""


def _prepare_rows(data: Iterable[Any], schema: Any, verifies_rows: bool) -> tuple[list[Any], Any]:
    """Return the rows of `data` and their schema. A type other than a struct describes the column `value`."""
    rows = list(data)
    if isinstance(schema, DataType) and not isinstance(schema, StructType):
        rows, schema = [(value,) for value in rows], StructType().add("value", schema)
    if verifies_rows and isinstance(schema, StructType):
        verify_rows(rows, schema)
    return rows, schema
