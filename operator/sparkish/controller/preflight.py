"""Start-up steps that precede any reconcile: checking the CRDs, and loading the certificate authority."""

import asyncio
import logging
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from sparkish.controller.config import OperatorConfig
from sparkish.controller.kube.client import KubeClient
from sparkish.controller.resources.builders import build_secret
from sparkish.controller.types.objects import AnnotatedObjectMeta
from sparkish.controller.types.spec import KubeStruct
from sparkish.util.backoff import Backoff
from sparkish.util.kube_api import KubeApiError, build_resource_path, is_server_unavailable
from sparkish.wire.identity import CERTIFICATE_FILE, KEY_FILE
from sparkish.wire.tls.certificate_authority import CertificateAuthority

T = TypeVar("T")

CRD_NAME = "sparkishapps.sparkish.io"
SCHEDULE_CRD_NAME = "scheduledsparkishapps.sparkish.io"
MIN_CRD_REVISION = 4
_REVISION_ANNOTATION = "sparkish.io/revision"
# The delays add up to about 27 seconds.
_STARTUP_BACKOFF = Backoff(initial_delay=0.2, max_delay=10, factor=1.7, jitter=0.2)
_MAX_STARTUP_RETRIES = 9
_SCHEDULE_CRD_CHECK_SECONDS = 30

_log = logging.getLogger(__name__)


class _CustomResourceDefinition(KubeStruct):
    metadata: AnnotatedObjectMeta


class _Secret(KubeStruct):
    data: dict[str, bytes]


async def retry_on_api_error(operation: Callable[[], Awaitable[T]]) -> T:
    """Return the result of `operation`, retrying it after each `KubeApiError`.

    An unavailable API server is retried without limit, because the kubelet's crash backoff would outlast the
    outage. Other errors are retried `_MAX_STARTUP_RETRIES` times: right after `helm install`, even a 403 or a
    404 can be transient.
    """
    delays, rejection_count = _STARTUP_BACKOFF.iter_delays(), 0
    while True:
        try:
            return await operation()
        except KubeApiError as error:
            rejection_count += not is_server_unavailable(error.code)
            if rejection_count > _MAX_STARTUP_RETRIES:
                raise
            delay = max(next(delays), error.retry_after_seconds)
            _log.warning("An API request failed during start-up; retrying in %.1f s: %s", delay, error)
            await asyncio.sleep(delay)


async def check_crd_revision(client: KubeClient) -> None:
    """Exit if the installed CRD is older than `MIN_CRD_REVISION`.

    The API server would prune the status fields that guarantee that each attempt runs only once.
    """
    crd = await _fetch_crd(client, CRD_NAME)
    revision = crd.metadata.annotations.get(_REVISION_ANNOTATION, "0")
    if int(revision) < MIN_CRD_REVISION:
        raise SystemExit(
            f"The CRD {CRD_NAME} is outdated: its {_REVISION_ANNOTATION} annotation is {revision}, and this "
            f"operator requires {MIN_CRD_REVISION}. "
            "Run `helm upgrade`, or `kubectl apply -f crds/` from this release."
        )


async def can_read_schedule_crd(client: KubeClient) -> bool:
    """Return whether the CRD of schedules exists, and the RBAC rules are those of a chart that knows it."""
    try:
        await _fetch_crd(client, SCHEDULE_CRD_NAME)
    except KubeApiError as error:
        if error.code in (403, 404):
            return False
        raise
    return True


async def restart_on_schedule_crd_change(client: KubeClient, was_readable: bool) -> None:
    """Shut down once the CRD of schedules appears or disappears, because kopf's watches are fixed."""
    while True:
        await asyncio.sleep(_SCHEDULE_CRD_CHECK_SECONDS)
        with suppress(KubeApiError):
            if await can_read_schedule_crd(client) != was_readable:
                _log.warning("Restarting, because access to the CRD %s has changed.", SCHEDULE_CRD_NAME)
                signal.raise_signal(signal.SIGTERM)
                return


async def _fetch_crd(client: KubeClient, name: str) -> _CustomResourceDefinition:
    path = build_resource_path("apiextensions.k8s.io/v1", "customresourcedefinitions", "", name)
    return await client.send_request("GET", path, _CustomResourceDefinition)


async def get_or_create_authority(client: KubeClient, config: OperatorConfig) -> CertificateAuthority:
    """Load the certificate authority from its Secret, which is created if it does not exist.

    Helm does not own the Secret, so it survives an uninstall and running apps' certificates stay valid.
    """
    path = build_resource_path("v1", "secrets", config.namespace, config.authority_secret)
    try:
        secret = await client.send_request("GET", path, _Secret)
    except KubeApiError as error:
        if error.code != 404:
            raise
        authority = CertificateAuthority.create()
        files = {CERTIFICATE_FILE: authority.certificate_pem, KEY_FILE: authority.key_pem}
        metadata = {"name": config.authority_secret, "namespace": config.namespace}
        secret = await client.create_object(build_secret(metadata, files), _Secret)
    return CertificateAuthority(secret.data[CERTIFICATE_FILE], secret.data[KEY_FILE])
