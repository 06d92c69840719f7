"""Executes plans against the API server, and tracks the failures that delay later creates."""

import asyncio
import logging
import time
from collections.abc import Coroutine, Iterable
from datetime import UTC, datetime
from typing import Any

import msgspec

from sparkish.controller.kube.client import KubeClient, build_object_path, is_transient_error
from sparkish.controller.kube.store import ClusterStore
from sparkish.controller.reconcile.plan import EXPIRED_DEADLINE_SECONDS, Deletion, Plan
from sparkish.controller.resources.builders import build_attempt_secret
from sparkish.controller.resources.placeholders import UNSCHEDULABLE_CONDITION
from sparkish.controller.state.diagnostics import diagnose_create_rejection
from sparkish.controller.state.snapshot import AttemptResources, BackoffState, get_crash_expiry_timer
from sparkish.controller.timers import Timer
from sparkish.controller.types import labels
from sparkish.controller.types.objects import DriverJob, Pod
from sparkish.controller.types.spec import JsonObject, KubeStruct
from sparkish.controller.types.status import Cause
from sparkish.util.backoff import Backoff
from sparkish.util.kube_api import KubeApiError
from sparkish.util.rate_limit import TokenBucket
from sparkish.wire.tls.certificate_authority import CertificateAuthority

_MAX_CONCURRENT_REQUESTS = 20
# Limits the pod churn of a driver that keeps releasing its executors and requesting new ones.
_POD_CREATES_PER_SECOND = 10
_POD_CREATE_BURST = 1000
# An overloaded or restarting API server is reported in a condition only from this many failed creates.
_TRANSIENT_ERROR_THRESHOLD = 4
_PLACEHOLDER_BACKOFF = Backoff(initial_delay=5, max_delay=60, jitter=0.2)

_log = logging.getLogger(__name__)


class PlanApplier:
    """Applies the plans of one app, and writes the results to the store without waiting for the watch.

    Only this class writes its public fields, which are inputs of the next reconcile. They are not persisted,
    so after an operator restart a create is at worst retried early.
    """

    def __init__(self, client: KubeClient, store: ClusterStore, authority: CertificateAuthority) -> None:
        self.create_backoff: BackoffState | None = None
        self.crash_backoff: BackoffState | None = None
        self.placeholder_timer: Timer | None = None
        # The pods to create per reconcile. It drops to 1 after a rejection and doubles after each success,
        # like the slow start of Kubernetes' own controllers.
        self.batch_size = _MAX_CONCURRENT_REQUESTS
        self._client = client
        self._store = store
        self._authority = authority
        # The attempt to which `crash_backoff` and `_is_secret_created` apply, or 0 if none is active.
        self._attempt_number = 0
        self._is_secret_created = False
        self._transient_error_count = 0
        self._placeholder_delays = _PLACEHOLDER_BACKOFF.iter_delays()
        self._rate_limiter = TokenBucket(_POD_CREATES_PER_SECOND, _POD_CREATE_BURST, time.monotonic())

    def get_rate_limit_delay(self) -> float:
        """Return the seconds until the rate limit allows more pods, which is 0 if it does now."""
        return self._rate_limiter.consume_tokens(0, time.monotonic())

    def reset_quota_backoff(self) -> bool:
        """Restart a backoff from a full ResourceQuota at its first delay. Return whether there was one."""
        if self.create_backoff and self.create_backoff.cause.reason == "QuotaExceeded":
            self.create_backoff = BackoffState(self.create_backoff.cause, datetime.now(UTC), 1)
            return True
        return False

    async def apply_plan(self, plan: Plan, resources: AttemptResources | None) -> None:
        """Execute the deletes of `plan`, and then its creates. `resources` is None without an active attempt.

        A rejected create sets `create_backoff`. Any other failed request raises KubeApiError.
        """
        attempt_number = resources.attempt.number if resources else 0
        if attempt_number != self._attempt_number:
            self._attempt_number = attempt_number
            self._is_secret_created = False
            self.crash_backoff = self.placeholder_timer = None
        for start_index in range(0, len(plan.deletions), _MAX_CONCURRENT_REQUESTS):
            deletions = plan.deletions[start_index : start_index + _MAX_CONCURRENT_REQUESTS]
            await _run_concurrently(map(self._delete_object, deletions))
        await _run_concurrently(map(self._stop_pod, plan.pods_to_stop))
        # Crashes that one reconcile observes together count as one.
        if plan.crashes:
            self._record_crash(plan.crashes[0])
        if resources and (plan.job or plan.pods):
            await self._create_objects(plan, resources)
        elif not plan.is_backing_off:
            self.create_backoff = None
        await self._apply_placeholder_changes(plan)

    async def _apply_placeholder_changes(self, plan: Plan) -> None:
        """Create the placeholders. They are only advice to an autoscaler, so a rejection fails nothing."""
        # Without a delay, they would take back the quota that they have just yielded.
        needs_delay = any(
            isinstance(target, Pod) and target.role == labels.PLACEHOLDER for target, _ in plan.deletions
        )
        try:
            self._rate_limiter.consume_tokens(len(plan.placeholder_pods), time.monotonic())
            await _run_concurrently(map(self._create_placeholder, plan.placeholder_pods))
        except KubeApiError as error:
            _log.info("Failed to create a placeholder pod: %s", error)
            needs_delay = True
        if needs_delay:
            self.placeholder_timer = Timer(datetime.now(UTC), next(self._placeholder_delays))

    async def _create_placeholder(self, manifest: JsonObject) -> None:
        body = await self._client.create_object(manifest, JsonObject)
        pod = msgspec.convert(body, Pod)
        self._store.put_object(pod)
        if not pod.is_gated and not pod.is_scheduled:
            timestamp = pod.metadata.creation_timestamp.isoformat()
            conditions = [UNSCHEDULABLE_CONDITION | {"lastTransitionTime": timestamp}]
            body["status"] = body.get("status", {}) | {"conditions": conditions}
            path = f"{build_object_path(pod)}/status"
            self._store.put_object(await self._client.send_request("PUT", path, Pod, body))

    def _record_crash(self, cause: Cause) -> None:
        now, earlier_crash_count = datetime.now(UTC), 0
        if self.crash_backoff and not get_crash_expiry_timer(self.crash_backoff).has_expired(now):
            earlier_crash_count = self.crash_backoff.consecutive_failures
        self.crash_backoff = BackoffState(cause, now, earlier_crash_count + 1)

    async def _create_objects(self, plan: Plan, resources: AttemptResources) -> None:
        try:
            if plan.job:
                await self._ensure_secret(resources)
                self._store.put_object(await self._client.create_object(plan.job, DriverJob))
            self._rate_limiter.consume_tokens(len(plan.pods), time.monotonic())
            await _run_concurrently(map(self._create_pod, plan.pods))
        except KubeApiError as error:
            if is_transient_error(error):
                self._transient_error_count += 1
                if self._transient_error_count < _TRANSIENT_ERROR_THRESHOLD:
                    raise
            cause = _diagnose_create_error(labels.DRIVER if plan.job else labels.EXECUTOR, error)
            earlier_failure_count = self.create_backoff.consecutive_failures if self.create_backoff else 0
            self.create_backoff = BackoffState(cause, datetime.now(UTC), earlier_failure_count + 1)
            self.batch_size = 1
        else:
            self.create_backoff = None
            self._transient_error_count = 0
            self.batch_size = min(2 * self.batch_size, _MAX_CONCURRENT_REQUESTS)

    async def _ensure_secret(self, resources: AttemptResources) -> None:
        """Create the attempt's Secret. Secrets are not cached, so after a restart it may already exist."""
        if self._is_secret_created:
            return
        try:
            await self._client.create_object(build_attempt_secret(resources, self._authority), KubeStruct)
        except KubeApiError as error:
            if error.reason != "AlreadyExists":
                raise
        self._is_secret_created = True

    async def _create_pod(self, manifest: JsonObject) -> None:
        self._store.put_object(await self._client.create_object(manifest, Pod))

    async def _stop_pod(self, pod: Pod) -> None:
        """Expire the deadline of `pod`. If that is rejected, a later plan deletes its Job."""
        patch = {"metadata": {"uid": pod.uid}, "spec": {"activeDeadlineSeconds": EXPIRED_DEADLINE_SECONDS}}
        try:
            self._store.put_object(
                await self._client.send_request("PATCH", build_object_path(pod), Pod, patch)
            )
        except KubeApiError as error:
            if is_transient_error(error):
                raise
            _log.warning("Failed to stop pod %s/%s: %s", pod.metadata.namespace, pod.name, error)

    async def _delete_object(self, deletion: Deletion) -> None:
        target, grace_period_seconds = deletion
        try:
            await self._client.delete_object(target, grace_period_seconds)
        except KubeApiError as error:
            if error.code != 404:
                raise
            self._store.remove_object(target.uid)
        else:
            self._store.record_deletion(target, datetime.now(UTC), grace_period_seconds)


def _diagnose_create_error(role: str, error: KubeApiError) -> Cause:
    cause = diagnose_create_rejection(role, str(error))
    # An admission webhook or policy can deny a request with the same codes, but may allow it later.
    if error.code in (400, 413, 422) and "denied" not in str(error) and cause.reason == "PodRefused":
        message = (
            f"The API server rejected the {role} pod as invalid: {error}. "
            f"Check spec.{role}.template and the pod-wide fields, such as spec.volumes, spec.podLabels and "
            "spec.podSecurityContext."
        )
        return Cause("InvalidSpec", message)
    return cause


async def _run_concurrently(requests: Iterable[Coroutine[Any, Any, None]]) -> None:
    """Await all `requests` before raising the first error, so that no request outlives its reconcile."""
    for error in await asyncio.gather(*requests, return_exceptions=True):
        if error is not None:
            raise error
