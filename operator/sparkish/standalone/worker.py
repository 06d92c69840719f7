"""The standalone worker: offers a machine's resources to the master, and runs the granted executors."""

import asyncio
import logging
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack
from functools import partial

from msgspec.structs import replace

from sparkish.backends.agent_process import add_exit_callback, build_loss_reason, start_agent
from sparkish.standalone import protocol
from sparkish.standalone.credentials import issue_credentials, probe_masters
from sparkish.standalone.protocol import ExecutorGrant, WorkerHello
from sparkish.util.process import remove_directory_on_exit
from sparkish.wire.agent_config import AgentConfig
from sparkish.wire.identity import Identity
from sparkish.wire.manager import Rejection
from sparkish.wire.sockets import join_address
from sparkish.wire.transport.reconnect import ManagerChannel, maintain_connection

_DRAIN_TIMEOUT_SECONDS = 30.0

_log = logging.getLogger("sparkish")


async def run_worker(master_url: str, offer: WorkerHello) -> None:
    """Offer the resources in `offer` until a termination signal arrives, and then drain the executors.

    Raise ConnectionError if no master is reachable at the start, or if the master rejects this worker.
    """
    loop = asyncio.get_running_loop()
    with tempfile.TemporaryDirectory(prefix="sparkish-") as work_directory, ExitStack() as cleanup:
        cleanup.callback(remove_directory_on_exit(work_directory).cancel)
        credentials = issue_credentials(protocol.WORKER_IDENTITY, f"{work_directory}/credentials")
        master_addresses = protocol.parse_master_url(master_url)
        listen_host = probe_masters(master_addresses, credentials)
        worker = WorkerDaemon(replace(offer, listen_host=listen_host), work_directory)
        stop_signals = [signal.SIGTERM, signal.SIGINT]
        # Under nohup, SIGHUP must stay ignored.
        if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
            stop_signals.append(signal.SIGHUP)
        for signal_number in stop_signals:
            loop.add_signal_handler(signal_number, worker.stop_requested.set)
        connection_task = loop.create_task(
            maintain_connection(
                master_addresses, credentials, worker.create_channel, worker.handle_disconnect
            )
        )
        await worker.stop_requested.wait()
        await worker.drain_executors()
        connection_task.cancel()
    if worker.rejection_reason is not None:
        raise ConnectionError(worker.rejection_reason)


class WorkerDaemon:
    """Runs one agent process per grant, each with its own subdirectory of `work_directory`.

    Executors keep running while the master is unreachable. Each hello lists them, so a restarted master
    recovers its state from it. All methods run on one event loop.
    """

    def __init__(self, offer: WorkerHello, work_directory: str) -> None:
        # Set by a termination signal, or when the master rejects this worker.
        self.stop_requested = asyncio.Event()
        self.rejection_reason: str | None = None
        self._offer = offer
        self._work_directory = work_directory
        self._channel: ManagerChannel[protocol.ToWorker] | None = None
        self._is_connected = False
        self._agents: dict[ExecutorGrant, subprocess.Popen[bytes]] = {}
        # Executors that were killed for a `StopExecutor`, whose exit is therefore not the app's fault.
        self._stopped_grants: set[ExecutorGrant] = set()
        self._is_draining = False
        self._drain_finished = asyncio.Event()

    def create_channel(self) -> ManagerChannel[protocol.ToWorker]:
        self._channel = ManagerChannel(protocol.ToWorker, self._build_handshake, self._handle_message)
        return self._channel

    def handle_disconnect(self, reason: str) -> None:
        if self._is_connected:
            _log.info("Lost the connection to the master (%s). Executors keep running", reason)
        self._is_connected = False

    async def drain_executors(self) -> None:
        """Withdraw the offer, and wait for all executors to decommission. Kill them after the timeout."""
        self._is_draining = True
        if self._channel is not None:
            self._channel.send(self._build_hello())
        for process in self._agents.values():
            process.terminate()
        if self._agents:
            asyncio.get_running_loop().call_later(_DRAIN_TIMEOUT_SECONDS, self._kill_executors)
            await self._drain_finished.wait()

    def _kill_executors(self) -> None:
        for process in self._agents.values():
            process.kill()

    def _build_hello(self) -> WorkerHello:
        offered_cores = 0 if self._is_draining else self._offer.cores
        return replace(self._offer, grants=list(self._agents), cores=offered_cores)

    def _build_handshake(self) -> list[object]:
        self._is_connected = True
        _log.info("Offering %d cores to the master", self._offer.cores)
        return [self._build_hello()]

    def _handle_message(self, message: protocol.ToWorker) -> None:
        match message:
            case ExecutorGrant() if not self._is_draining:
                self._start_executor(message)
            case protocol.StopExecutor(grant) if grant in self._agents:
                self._stopped_grants.add(grant)
                self._agents[grant].kill()
            case Rejection(reason):
                self.rejection_reason = reason
                self.stop_requested.set()

    def _start_executor(self, grant: ExecutorGrant) -> None:
        executor_directory = tempfile.mkdtemp(dir=self._work_directory)
        identity = Identity(grant.app_uid, 1, "executor")
        credentials = issue_credentials(identity, f"{executor_directory}/credentials")
        config = AgentConfig(
            executor_id=grant.executor_id,
            host=self._offer.host,
            rack=self._offer.rack,
            cores=grant.cores,
            driver_address=grant.driver_address,
            listen_address=join_address(self._offer.listen_host, 0),
            scratch=f"{executor_directory}/scratch",
            credentials=(credentials.directory, identity.app_uid, identity.attempt),
            description=f"executor {grant.executor_id} on {self._offer.host}",
        )
        process = self._agents[grant] = start_agent(config)
        add_exit_callback(process, partial(self._handle_agent_exit, grant, executor_directory))

    def _handle_agent_exit(self, grant: ExecutorGrant, executor_directory: str, exit_code: int) -> None:
        del self._agents[grant]
        shutil.rmtree(executor_directory, ignore_errors=True)
        was_requested = self._is_draining or grant in self._stopped_grants
        self._stopped_grants.discard(grant)
        reason = build_loss_reason(grant.executor_id, 0 if was_requested else exit_code)
        if self._channel is not None:
            self._channel.send(protocol.ExecutorExited(grant, reason))
        if self._is_draining and not self._agents:
            self._drain_finished.set()
