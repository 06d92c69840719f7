"""The standalone master: allocates the workers' cores and memory to apps.

It persists nothing. After a restart it rebuilds its state from the workers and drivers that reconnect.
"""

from __future__ import annotations

import asyncio
import itertools
import logging
import os
import tempfile
from collections.abc import Iterator
from ipaddress import ip_address

from sparkish.model.demand import Demand
from sparkish.model.reports import LossReason
from sparkish.standalone import protocol
from sparkish.standalone.credentials import (
    create_authority_if_absent,
    get_authority_directory,
    issue_credentials,
)
from sparkish.standalone.fair_share import AppRequest, build_capacity_warning, compute_fair_shares
from sparkish.standalone.protocol import AppHello, ExecutorGrant, WorkerHello
from sparkish.wire import manager, sockets
from sparkish.wire.identity import MANAGER_IDENTITY
from sparkish.wire.transport.channel import Channel, start_server
from sparkish.wire.transport.framing import ProtocolError

# How long a driver's workers, or a worker's drivers, may take to reconnect to this master too.
_RECONNECT_TIMEOUT_SECONDS = 15.0
# After an executor exits unexpectedly, its app gets no new executor for this long.
_RELAUNCH_DELAY_SECONDS = 1.0

_log = logging.getLogger("sparkish")


async def run_master(host: str, port: int) -> None:
    """Serve drivers and workers at `host` and `port`, until cancelled."""
    create_authority_if_absent()
    # The key files are needed only until `start_server` has loaded them.
    with tempfile.TemporaryDirectory(prefix="sparkish-") as credentials_directory:
        credentials = issue_credentials(MANAGER_IDENTITY, credentials_directory)
        master = Master()
        listener = sockets.open_listener(sockets.join_address(host, port))
        address = sockets.get_listener_address(listener)
        accepts_remote_clients = not ip_address(listener.getsockname()[0]).is_loopback
        await start_server(listener, credentials, lambda: ClientConnection(master, accepts_remote_clients))
    _log.info("The master is at spark://%s. Its credentials are in %s", address, get_authority_directory())
    await asyncio.Event().wait()


class ClientConnection(Channel[protocol.ToMaster]):
    """The master's end of a driver's or a worker's connection. It validates messages for `master`."""

    def __init__(self, master: Master, accepts_remote_clients: bool) -> None:
        super().__init__(
            protocol.ToMaster,
            lambda peer: peer.role == "driver" or peer == protocol.WORKER_IDENTITY,
            manager.MAX_FRAME_BYTES_TO_MANAGER,
        )
        self._master = master
        self._accepts_remote_clients = accepts_remote_clients

    def handle_messages(self, messages: list[protocol.ToMaster]) -> None:
        assert self.peer is not None
        master, app_uid = self._master, self.peer.app_uid
        for message in messages:
            match message:
                case AppHello() | WorkerHello() if validation_error := self._validate_hello(message):
                    self.send(manager.Rejection(validation_error))
                    self.close()
                    return
                case manager.SwitchingManager():
                    master.release_worker(self)
                case AppHello() if self.peer.role == "driver":
                    master.register_app(app_uid, self, message)
                case Demand() if master.has_app(app_uid):
                    master.set_demand(app_uid, message)
                case manager.Progress():
                    continue
                case WorkerHello() if self.peer == protocol.WORKER_IDENTITY:
                    master.register_worker(self, message)
                case protocol.ExecutorExited() if master.has_worker(self):
                    master.handle_executor_exit(self, message)
                case _:
                    raise ProtocolError(f"unexpected {type(message).__name__} from {self.peer.uri}")
            master.schedule_executors()

    def handle_close(self, error: Exception | None) -> None:
        self._master.handle_disconnect(self)

    def _validate_hello(self, hello: AppHello | WorkerHello) -> str | None:
        """Return the reason to reject the client, or None to accept it."""
        if not manager.MIN_PROTOCOL_VERSION <= hello.protocol <= manager.PROTOCOL_VERSION:
            return (
                f"The master does not support protocol version {hello.protocol}. "
                "Install the same Sparkish version as the master."
            )
        client_host = (
            hello.listen_host if isinstance(hello, WorkerHello) else sockets.split_address(hello.address)[0]
        )
        if self._accepts_remote_clients and ip_address(client_host).is_loopback:
            return (
                f"The master serves other machines, which cannot reach this one at {client_host}. "
                "In the master URL, use the address that they use."
            )
        return None


class _AppState:
    """A registered app. Only `Master` writes its fields."""

    def __init__(self, uid: str, connection: ClientConnection, hello: AppHello) -> None:
        self.uid = uid
        self.connection = connection
        self.hello = hello
        self.demand = Demand()
        self.last_start_message: manager.StartApplication | None = None
        # Executors that the driver has listed, on workers that have yet to reconnect.
        self.unconfirmed_executor_ids = set(hello.executor_ids)
        # Executors for which the driver has been sent a `DrainNotice`.
        self.draining_executor_ids: set[str] = set()
        self.is_relaunch_delayed = False


class Master:
    """The registered apps and workers, and the executors that are granted. It runs on one event loop.

    Scheduling is level-triggered: `schedule_executors` follows every change, and compares each app's fair
    share with its grants. A worker's `grants` list includes each executor from the moment that it is
    granted until its exit is reported, so a worker is never granted more than it offers.
    """

    def __init__(self) -> None:
        # By app UID, in order of registration.
        self._apps: dict[str, _AppState] = {}
        self._workers: dict[ClientConnection, WorkerHello] = {}
        self._call_later = asyncio.get_running_loop().call_later
        # The random prefix avoids the IDs that an earlier master gave to an app that is still running.
        self._executor_ids = (f"{os.urandom(2).hex()}-{number}" for number in itertools.count(1))

    def has_app(self, app_uid: str) -> bool:
        return app_uid in self._apps

    def has_worker(self, connection: ClientConnection) -> bool:
        return connection in self._workers

    def register_app(self, app_uid: str, connection: ClientConnection, hello: AppHello) -> None:
        app = self._apps[app_uid] = _AppState(app_uid, connection, hello)
        app.unconfirmed_executor_ids -= {grant.executor_id for _, grant in self._iter_grants(app_uid)}
        self._call_later(_RECONNECT_TIMEOUT_SECONDS, self._expire_unconfirmed_executors, app)
        _log.info("App %s has registered from %s", app_uid, hello.address)

    def set_demand(self, app_uid: str, demand: Demand) -> None:
        self._apps[app_uid].demand = demand

    def register_worker(self, connection: ClientConnection, worker: WorkerHello) -> None:
        """Add `worker` or replace its earlier registration, and report the executors that it has lost."""
        # A worker may reconnect before its old connection has timed out.
        for old_connection, old_worker in list(self._workers.items()):
            if old_worker.worker_id == worker.worker_id:
                del self._workers[old_connection]
                for grant in set(old_worker.grants) - set(worker.grants):
                    reason = LossReason(
                        "its worker no longer lists it, and reported no exit", app_fault=False
                    )
                    self._remove_grant(worker, grant, reason)
        self._workers[connection] = worker
        for grant in worker.grants:
            if app := self._apps.get(grant.app_uid):
                app.unconfirmed_executor_ids.discard(grant.executor_id)
            self._call_later(_RECONNECT_TIMEOUT_SECONDS, self._stop_orphaned_executors, grant.app_uid)
        _log.info("Worker %s has joined with %d cores", worker.host, worker.cores)

    def release_worker(self, connection: ClientConnection) -> None:
        """Remove a worker that is switching to another master. Its executors keep running."""
        self._workers.pop(connection, None)

    def handle_executor_exit(self, connection: ClientConnection, message: protocol.ExecutorExited) -> None:
        self._remove_grant(self._workers[connection], message.grant, message.reason)

    def handle_disconnect(self, connection: ClientConnection) -> None:
        """Remove the worker or the app that registered on `connection`."""
        if worker := self._workers.pop(connection, None):
            _log.info("Worker %s has disconnected", worker.host)
            reason = LossReason(f"worker {worker.host} was lost", app_fault=False)
            for grant in list(worker.grants):
                self._remove_grant(worker, grant, reason)
        for app in [app for app in self._apps.values() if app.connection is connection]:
            del self._apps[app.uid]
            _log.info("App %s has disconnected", app.uid)
            # Agents exit when their driver does, but not if a network partition has isolated the driver.
            self._call_later(_RECONNECT_TIMEOUT_SECONDS, self._stop_orphaned_executors, app.uid)
        self.schedule_executors()

    def schedule_executors(self) -> None:
        """Stop, drain and launch executors so that each app converges on its fair share."""
        workers = list(self._workers.values())
        requests = {
            uid: AppRequest(app.hello, self._get_target_count(app)) for uid, app in self._apps.items()
        }
        shares = compute_fair_shares(requests, workers)
        # Until all workers have reconnected after a restart, the shares are too low, so preemption waits.
        is_recovered = not any(app.unconfirmed_executor_ids for app in self._apps.values())
        for app_uid, app in self._apps.items():
            share = shares[app_uid]
            self._send_start_message(app, workers)
            self._stop_released_executors(app)
            active_ids = self._list_active_executors(app)
            # Preempt only if other apps limit the share: a driver releases its own idle executors.
            if is_recovered and share < requests[app_uid].target_executor_count:
                for executor_id in active_ids[max(1, share) :]:
                    app.draining_executor_ids.add(executor_id)
                    app.connection.send(manager.DrainNotice(executor_id))
            if not app.is_relaunch_delayed:
                for _ in range(share - len(active_ids) - len(app.unconfirmed_executor_ids)):
                    self._launch_executor(app)

    def _iter_grants(self, app_uid: str) -> Iterator[tuple[ClientConnection, ExecutorGrant]]:
        """Yield each of the app's grants, with the connection of its worker."""
        for connection, worker in self._workers.items():
            yield from ((connection, grant) for grant in worker.grants if grant.app_uid == app_uid)

    def _list_active_executors(self, app: _AppState) -> list[str]:
        """Return the IDs of the app's executors that are neither released nor draining."""
        inactive_ids = {*app.demand.release, *app.draining_executor_ids}
        executor_ids = (grant.executor_id for _, grant in self._iter_grants(app.uid))
        return [executor_id for executor_id in executor_ids if executor_id not in inactive_ids]

    def _get_max_executors(self, app: _AppState) -> int:
        """Return the app's own limit, or else how many of its executors fit the whole cluster."""
        if app.hello.max_executors is not None:
            return app.hello.max_executors
        count_fitting = app.hello.count_fitting_executors
        return max(1, sum(count_fitting(worker.cores, worker.memory) for worker in self._workers.values()))

    def _get_target_count(self, app: _AppState) -> int:
        return self._get_max_executors(app) if app.demand.total is None else app.demand.total

    def _send_start_message(self, app: _AppState, workers: list[WorkerHello]) -> None:
        """Send the driver a `StartApplication`, unless it equals the previous one."""
        message = manager.StartApplication(
            self._get_max_executors(app),
            topology={worker.host: worker.rack for worker in workers},
            capacity_warning=build_capacity_warning(app.hello, workers),
        )
        if message != app.last_start_message:
            app.last_start_message = message
            app.connection.send(message)

    def _stop_released_executors(self, app: _AppState) -> None:
        for connection, grant in self._iter_grants(app.uid):
            if grant.executor_id in app.demand.release:
                connection.send(protocol.StopExecutor(grant))

    def _launch_executor(self, app: _AppState) -> None:
        """Grant an executor on the worker with the best locality and then the most capacity, if one fits."""
        hello, demand = app.hello, app.demand

        def count_free_capacity(worker: WorkerHello) -> int:
            return hello.count_fitting_executors(
                worker.cores - sum(grant.cores for grant in worker.grants),
                worker.memory - sum(grant.memory for grant in worker.grants),
            )

        def score_worker(connection: ClientConnection) -> tuple[int, int, int]:
            worker = self._workers[connection]
            return (
                demand.nodes.get(worker.host, 0),
                demand.zones.get(worker.rack or "", 0),
                count_free_capacity(worker),
            )

        candidates = [
            connection
            for connection, worker in self._workers.items()
            if count_free_capacity(worker) > 0 and worker.host not in demand.excluded_nodes
        ]
        if candidates:
            connection = max(candidates, key=score_worker)
            grant = ExecutorGrant(
                app.uid, next(self._executor_ids), hello.address, hello.executor_cores, hello.executor_memory
            )
            self._workers[connection].grants.append(grant)
            connection.send(grant)

    def _remove_grant(self, worker: WorkerHello, grant: ExecutorGrant, reason: LossReason) -> None:
        """Free the resources of an executor that has ended, and report `reason` to its driver."""
        if grant in worker.grants:
            worker.grants.remove(grant)
        if app := self._apps.get(grant.app_uid):
            was_expected = grant.executor_id in (*app.draining_executor_ids, *app.demand.release)
            app.draining_executor_ids.discard(grant.executor_id)
            app.connection.send(manager.ExecutorEnded(grant.executor_id, reason))
            if not was_expected:
                app.is_relaunch_delayed = True
                self._call_later(_RELAUNCH_DELAY_SECONDS, self._end_relaunch_delay, app)

    def _end_relaunch_delay(self, app: _AppState) -> None:
        app.is_relaunch_delayed = False
        self.schedule_executors()

    def _expire_unconfirmed_executors(self, app: _AppState) -> None:
        """Report the executors whose workers have not reconnected in time as lost."""
        reason = LossReason("its worker was lost", app_fault=False)
        while app.unconfirmed_executor_ids:
            app.connection.send(manager.ExecutorEnded(app.unconfirmed_executor_ids.pop(), reason))
        self.schedule_executors()

    def _stop_orphaned_executors(self, app_uid: str) -> None:
        """Stop the app's executors, unless its driver has registered."""
        if app_uid not in self._apps:
            for connection, grant in self._iter_grants(app_uid):
                connection.send(protocol.StopExecutor(grant))
