"""The operator's entry point: `python -m sparkish.controller CONFIG.yaml`."""

import asyncio
import logging
import os
import signal
import socket
import ssl
import sys
import tempfile
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import uvloop
import yaml

from sparkish.controller.admission.queue import AdmissionQueue
from sparkish.controller.config import GATEWAY_PORT, OperatorConfig
from sparkish.controller.election import LeaderElection
from sparkish.controller.gateway.listener import accept_connections
from sparkish.controller.gateway.server import Gateway, PodConnection
from sparkish.controller.kube.client import KubeClient, create_api_client, load_client_configuration
from sparkish.controller.kube.events import EventRecorder
from sparkish.controller.kube.informer import Informer
from sparkish.controller.kube.store import ClusterStore
from sparkish.controller.memory import run_periodic_gc
from sparkish.controller.metrics import OperatorMetrics
from sparkish.controller.preflight import (
    SCHEDULE_CRD_NAME,
    can_read_schedule_crd,
    check_crd_revision,
    get_or_create_authority,
    restart_on_schedule_crd_change,
    retry_on_api_error,
)
from sparkish.controller.probes import ProbeServer
from sparkish.controller.reconcile.reconciler import ControllerContext
from sparkish.controller.reconcile.workqueue import WorkQueue
from sparkish.controller.schedules.metrics import ScheduleCollector
from sparkish.controller.schedules.reconciler import ScheduleContext
from sparkish.controller.schedules.workqueue import ScheduleQueue
from sparkish.manifest.yaml_limits import BoundedLoader
from sparkish.wire.identity import MANAGER_IDENTITY, Credentials
from sparkish.wire.tls.certificate_authority import CertificateAuthority, write_private_files

_SHUTDOWN_GRACE_SECONDS = 0.5
# The pod's name. The chart sets it only in a pod that it creates for an election.
_IDENTITY_VARIABLE = "SPARKISH_ELECTION_IDENTITY"

_log = logging.getLogger("sparkish.controller")


def run_replica(config: OperatorConfig) -> None:
    """Run the operator. With an election, release the Lease only after the event loop has stopped."""
    # The pods of all revisions share one ConfigMap. After a rollback, a candidate would lead without a Lease.
    if (config.leader_election is None) == (_IDENTITY_VARIABLE in os.environ):
        sys.exit(
            "This pod was created for another value of `replicas` than the configuration. If the Deployment "
            "does not replace it, delete its ReplicaSets: see docs/install.md#high-availability."
        )
    if config.leader_election is None:
        uvloop.run(run_operator(config, None))
        return
    election = LeaderElection(config.leader_election, config.namespace, os.environ[_IDENTITY_VARIABLE])
    with closing(election):
        uvloop.run(run_operator(config, election))


async def run_operator(config: OperatorConfig, election: LeaderElection | None) -> None:
    """Become the leader, start every component, and run until SIGTERM or SIGINT stops the watches."""
    # A container's first process ignores a signal that has no handler. kopf later replaces this one.
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, sys.exit)
    async with create_api_client(await load_client_configuration()) as api_client:
        client, store = KubeClient(api_client), ClusterStore(config)
        informer, gateway = Informer(config, client, store), Gateway(store)
        metrics = OperatorMetrics(store, gateway)
        metrics.registry.register(ScheduleCollector(store))
        probe_server = ProbeServer(informer, metrics)
        await probe_server.start()
        await retry_on_api_error(lambda: check_crd_revision(client))
        if election:
            await election.wait_for_leadership(on_lease_read=probe_server.mark_ready)
        metrics.record_leadership()
        authority = await retry_on_api_error(lambda: get_or_create_authority(client, config))
        if has_schedules := await retry_on_api_error(lambda: can_read_schedule_crd(client)):
            informer.include_schedules()
        else:
            _log.warning(
                "Schedules are disabled: the CRD %s is missing, or the chart's RBAC rules are outdated. "
                "Run `helm upgrade`, or `kubectl apply -f crds/` from this release.",
                SCHEDULE_CRD_NAME,
            )
        for relist_step in informer.build_relist_steps():
            await retry_on_api_error(relist_step)
        context = ControllerContext(
            config=config,
            client=client,
            store=store,
            gateway=gateway,
            admission_queue=AdmissionQueue(config.max_placeholder_pods),
            authority=authority,
            event_recorder=EventRecorder(client),
            metrics=metrics,
        )
        work_queue = WorkQueue(context)
        work_queue.start()
        schedule_context = ScheduleContext(client, store, context.event_recorder, lambda: datetime.now(UTC))
        schedule_queue = ScheduleQueue(schedule_context, on_error=metrics.record_reconcile_error)
        schedule_queue.start()
        listener, tls_context = _create_listener(), _build_tls_context(authority)
        async with asyncio.TaskGroup() as group:
            background_tasks = [
                group.create_task(accept_connections(listener, tls_context, lambda: PodConnection(gateway))),
                group.create_task(informer.run_periodic_relist()),
                group.create_task(run_periodic_gc()),
                group.create_task(restart_on_schedule_crd_change(client, has_schedules)),
            ]
            probe_server.mark_ready()
            await informer.run_watches(on_stop=lambda: _begin_shutdown(work_queue, schedule_queue))
            for task in background_tasks:
                task.cancel()


def _begin_shutdown(work_queue: WorkQueue, schedule_queue: ScheduleQueue) -> None:
    """Give the reconciles in progress `_SHUTDOWN_GRACE_SECONDS` to finish.

    kopf would wait 5 s for every task, even that of an idle metrics connection, and delay the next leader.
    """
    work_queue.stop()
    schedule_queue.stop()
    asyncio.get_running_loop().call_later(_SHUTDOWN_GRACE_SECONDS, sys.exit)


def _create_listener() -> socket.socket:
    is_dual_stack = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if is_dual_stack else socket.AF_INET
    return socket.create_server(
        ("", GATEWAY_PORT), family=family, dualstack_ipv6=is_dual_stack, backlog=socket.SOMAXCONN
    )


def _build_tls_context(authority: CertificateAuthority) -> ssl.SSLContext:
    """Issue the gateway's certificate, and return a server context that has loaded it."""
    # The `ssl` module reads keys only from files.
    with tempfile.TemporaryDirectory() as directory:
        write_private_files(directory, authority.issue_certificate(MANAGER_IDENTITY))
        return Credentials(directory, MANAGER_IDENTITY).server_context


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    logging.getLogger("kopf").setLevel(logging.WARNING)
    config_document = yaml.load(Path(sys.argv[1]).read_bytes(), BoundedLoader)
    run_replica(msgspec.convert(config_document, OperatorConfig))
