"""The interface between the driver and a cluster manager. docs/standalone.md documents it for third parties.

This module imports neither asyncio nor the scheduler: the driver creates its backend first, so that the
first executor starts while those load.
"""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec import Struct

from sparkish.model.demand import Demand
from sparkish.model.reports import LossReason
from sparkish.model.resources import ResourceAddresses
from sparkish.model.usage import Allocation
from sparkish.settings.device_discovery import allocate_machine_addresses
from sparkish.wire.sockets import Sockets

if TYPE_CHECKING:
    from sparkish.status.store import AppStatusStore


class ClusterUpdated(Struct):
    """The cluster's nodes, and the number of executors that the app is allowed."""

    # The rack or zone of each host.
    topology: Mapping[str, str | None]
    # With dynamic allocation, the minimum.
    executor_count: int
    # With dynamic allocation, the maximum, if the cluster manager sets one.
    max_executors: int | None = None


class ExecutorLost(Struct):
    """An executor's process has ended."""

    executor_id: str
    reason: LossReason


class DecommissionRequested(Struct):
    """The cluster manager will stop an executor, so its blocks should migrate."""

    executor_id: str


class ApplicationRejected(Struct):
    """The cluster manager has ended the app. All running and later jobs fail."""

    reason: str


ClusterEvent = ClusterUpdated | ExecutorLost | DecommissionRequested | ApplicationRejected


class ExecutorBackend(ABC):
    """Starts and stops the executors of one context, and reports why each has ended.

    The driver calls the methods below, and the backend reports back only through `ClusterEvent`s. It has no
    reference to the scheduler.

    The constructor, which may change `conf`, `attach_status_store` and `close` run on the user's thread. The
    driver calls every other method on the scheduler's event loop, so those must not block.
    """

    # A subclass must set this by the end of `start`.
    sockets: Sockets

    # A subclass must set these by the end of its constructor.
    app_uid: str
    # The cores and the bytes of memory of one executor.
    executor_cores: int
    executor_memory: int
    # The cores of all executors, which set the default parallelism. It may grow later.
    total_cores: int

    # A subclass may override these.
    attempt = 1
    # What the pods request, on Kubernetes.
    allocation: Allocation | None = None
    # True if the only executor runs on the driver's machine, as with `local[N]`.
    is_single_executor = False
    # True if all executors run on the driver's machine.
    is_single_machine = False
    # True if each agent gets devices of its own in `AgentConfig.resource_addresses`.
    supports_executor_resources = False
    # The driver's `sys.path`, if executors share its disk.
    python_path: list[str] | None = None
    # The directory of node data, and the hosts that currently have a server for it.
    node_data_path: str | None = None
    node_data_hosts: Sequence[str] = ()

    def __init__(self, conf: dict[str, str], scratch: str) -> None:
        """`scratch` is a private directory, which the driver removes after `close`."""
        self.conf = conf
        self.scratch = scratch
        self._cluster_event_handlers: list[Callable[[ClusterEvent], None]] = []

    @abstractmethod
    def start(self) -> None:
        """Start the executors, which then register at `sockets.tasks`."""

    @abstractmethod
    def set_demand(self, demand: Demand) -> None:
        """Apply the scheduler's current demand for executors."""

    @abstractmethod
    def close(self) -> None:
        """Stop the executors. Called after the scheduler's thread has ended, or if it failed to start."""

    def discover_driver_addresses(self) -> ResourceAddresses:
        """Return the devices for `spark.driver.resource.*`. Called once, on the user's thread."""
        return allocate_machine_addresses(self.conf, executor_count=0).driver_addresses

    def attach_status_store(self, store: AppStatusStore) -> None:  # noqa: B027
        """Receive the context's status store, before its first event, to report progress from it."""

    def handle_executor_registered(self, executor_id: str) -> None:  # noqa: B027
        """Called when an executor has registered with the driver."""

    def handle_executor_removed(self, executor_id: str) -> None:  # noqa: B027
        """Called when the scheduler removes an executor, before the driver sends it `StopExecutor`."""

    def handle_scheduler_stopped(self) -> None:  # noqa: B027
        """Called when the context stops, before the driver disconnects the executors."""

    def executor_ended(self, executor_id: str, reason: LossReason) -> None:
        """Report that an executor's process has ended. A subclass calls this, and does not override it."""
        self.publish_cluster_event(ExecutorLost(executor_id, reason))

    def add_cluster_event_handler(self, handler: Callable[[ClusterEvent], None]) -> None:
        """Pass all later events to `handler`. The driver adds its handler before it calls `start`."""
        self._cluster_event_handlers.append(handler)

    def publish_cluster_event(self, event: ClusterEvent) -> None:
        """Report `event` to the driver, which queues it: this call never re-enters the scheduler."""
        for handler in self._cluster_event_handlers:
            handler(event)


def print_executor_output(executor_id: str, text: str) -> None:
    """Write each line of `text` to the driver's standard error, prefixed with the executor's ID."""
    # The script may have closed its standard error, or piped it to a reader that has exited.
    with suppress(OSError, ValueError):
        sys.stderr.write("".join(f"[executor {executor_id}] {line}\n" for line in text.splitlines()))
