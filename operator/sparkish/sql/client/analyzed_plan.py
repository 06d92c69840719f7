"""The client-side plan of a DataFrame that the service has analyzed: a leaf that refers to it by id.

A DataFrame that is derived from it thus sends, converts and analyzes only its own node.
"""

import weakref
from typing import Any

from pyspark.sql.connect import plan as client_plan
from pyspark.sql.connect import proto

from sparkish.sql.connect.errors import convert_errors
from sparkish.sql.connect.relation_store import StoredRelation
from sparkish.sql.connect.service import ITERATOR_ORIGIN, ConnectService


class AnalyzedPlan(client_plan.LogicalPlan):
    """Keeps `stored` in the service's store for as long as this object is referenced."""

    def __init__(
        self, service: ConnectService, stored: StoredRelation, plan_id: int, observations: dict[str, Any]
    ) -> None:
        super().__init__(None)
        self.stored = stored
        self._service = service
        self._origin = ""
        self._root_plan_id = plan_id
        self._observations = observations
        self._relation_id = service.store.add_relation(stored)
        weakref.finalize(self, service.store.release_relation, self._relation_id).atexit = False

    @property
    def observations(self) -> dict[str, Any]:
        return self._observations

    def plan(self, session: Any) -> proto.Relation:
        message = proto.Relation()
        message.cached_remote_relation.relation_id = self._relation_id
        if self._origin:
            message.common.origin.python_origin.fragment = self._origin
        return message

    def copy_for_iteration(self) -> "AnalyzedPlan":
        """Return a plan of the same rows, whose partitions the service computes one at a time."""
        plan = AnalyzedPlan(self._service, self.stored, self._plan_id, self._observations)
        plan._origin = ITERATOR_ORIGIN
        return plan


def analyze_plan(
    service: ConnectService, client: Any, plan: client_plan.LogicalPlan
) -> client_plan.LogicalPlan:
    """Return the analyzed form of `plan`. Return `plan` itself if it is an action that has no columns."""
    if isinstance(plan, AnalyzedPlan | client_plan.ShowString | client_plan.HtmlString):
        return plan
    message = plan.plan(client)
    if message.HasField("catalog") and not message.catalog.HasField("create_table"):
        return plan
    try:
        with convert_errors():
            stored = service.analyze_relation(message)
    finally:
        if message.HasField("cached_remote_relation"):
            # The result of a command, which the service stored only until the client had read its id.
            service.store.release_relation(message.cached_remote_relation.relation_id)
    return AnalyzedPlan(service, stored, plan._plan_id, plan.observations)
