"""What a connected driver has told the operator, and what it has been told."""

from dataclasses import dataclass, field
from datetime import datetime

from sparkish.model.demand import Demand
from sparkish.wire.manager import DriverHello, Outcome, Progress, StartApplication


@dataclass
class DriverSession:
    """The protocol state of one driver connection. Only its `PodConnection` writes these fields."""

    hello: DriverHello
    # The latest message of each type from the driver.
    demand: Demand = field(default_factory=Demand)
    progress: Progress | None = None
    outcome: Outcome | None = None
    # When `progress` arrived.
    progress_time: datetime | None = None
    # The error in the latest `HistoryReport`, which the pod's first process sends on its own connection.
    history_error: str | None = None
    # The latest `StartApplication` sent to the driver.
    start_message: StartApplication | None = None
    # The executors that may have registered with the driver.
    known_executor_ids: set[str] = field(default_factory=set)
    # The executors for which a `DrainNotice` or an `ExecutorEnded` has been sent.
    draining_executor_ids: set[str] = field(default_factory=set)
    ended_executor_ids: set[str] = field(default_factory=set)
