"""Drain in the admission pipeline."""

import asyncio
from collections.abc import Sequence, Sized
from contextlib import suppress
from dataclasses import replace

from podsteward.core.errors import Problem
from podsteward.core.objects import Object
from podsteward.core.pod import Pod
from podsteward.core.review import Draft, Request
from podsteward.core.verdict import PASS, Allow, Deny, Verdict
from podsteward.features.drain import keys
from podsteward.features.drain.dry_runs import DryRunCache
from podsteward.features.drain.eviction_slots import EvictionSlots
from podsteward.features.drain.hooks import TIMEOUT_SECONDS
from podsteward.features.drain.recently_evicted import RecentlyEvicted
from podsteward.features.drain.rules import endpoints
from podsteward.features.drain.rules.callers import expecting_retry
from podsteward.features.drain.rules.creation import admit_creation
from podsteward.features.drain.rules.mark import delete_options, mark_of, marking, opted_in
from podsteward.features.drain.rules.progress import minimum_time_ends
from podsteward.features.drain.rules.removal import (
    Begin,
    Finish,
    admit_removal,
    awaiting_replacement,
)
from podsteward.features.drain.rules.replacement import Replacement
from podsteward.features.drain.rules.tuning import timing
from podsteward.features.drain.settings import DrainSettings
from podsteward.kube.client import Client
from podsteward.kube.errors import (
    ApiError,
    Conflict,
    Forbidden,
    Invalid,
    NotFound,
    ServerError,
    Unreachable,
)
from podsteward.kube.resources import ENDPOINT_SLICES, ENDPOINTS, NAMESPACES, PODS
from podsteward.runtime import clock
from podsteward.runtime.feature import Inherited
from podsteward.runtime.leader_watch import LeaderWatch
from podsteward.runtime.logs import Log
from podsteward.runtime.pipeline import Stage
from podsteward.runtime.store import Store

log = Log(__name__)


class DrainStage(Stage):
    """DrainStage adds the gate to new pods, answers deletes and evictions, and rewrites endpoints."""

    name = "drain"

    def __init__(
        self,
        settings: DrainSettings,
        *,
        client: Client | None,
        pods: Sequence[Store[Pod]],
        namespaces: Store[Object],
        kusionstack: Sized,
        home: str = "podsteward-system",
        leader: LeaderWatch | None = None,
        inherited: Inherited | None = None,
    ) -> None:
        """With no `leader` to ask, as in `preview` and `run`, a controller is taken to run."""
        self._settings, self._pods = settings, pods
        self._namespaces, self._kusionstack = namespaces, kusionstack
        # The API server already paces these calls, and a mark that queued would time out.
        self._client = client.unthrottled() if client else None
        self._evicted, self._dry_runs = RecentlyEvicted(), DryRunCache()
        self._slots = EvictionSlots(self._client, home=home) if self._client else None
        self._leader, self._inherited = leader, inherited or Inherited()
        for store in pods:
            store.subscribe(self._evicted.observe)

    @property
    def _api(self) -> Client:
        if self._client is None:
            raise Unreachable("no cluster is configured")
        return self._client

    async def mutate(self, pod: Draft, request: Request) -> Verdict:
        alive = self._leader is None or not opted_in(pod) or await self._leader.is_alive()
        return admit_creation(
            pod, self._settings, kusionstack_runs=len(self._kusionstack) > 0, leader_alive=alive
        )

    async def mutate_other(self, other: Draft, request: Request) -> Verdict:
        if request.resource.resource == NAMESPACES.plural:
            faults = timing(other, self._settings).faults
            warnings = tuple(f"{fault}. Until then the default applies" for fault in faults)
            return Allow("BadDrainAnnotation", warnings=warnings) if warnings else PASS
        if request.resource.resource not in (ENDPOINT_SLICES.plural, ENDPOINTS.plural):
            return PASS
        return endpoints.rewrite(other, now=clock.now())

    async def validate(self, request: Request, *, act: bool) -> Verdict:
        try:
            if request.operation == "DELETE" and request.old_object:
                async with asyncio.timeout(TIMEOUT_SECONDS - 1):
                    return await self._delete(request.old_object, request, act=act)
            if request.evicts and self._settings.evictions:
                async with asyncio.timeout(TIMEOUT_SECONDS - 1):
                    return await self._evict(request, act=act)
        except NotFound:
            return Allow("Gone")
        except (ApiError, Problem, TimeoutError) as error:
            # Stock behaviour is the worst that our failure may cause.
            cause = str(error) or "timed out"
            log.warning(
                "cannot mark; allowing", review=request.uid, object=request.subject, error=cause
            )
            return Allow(
                "MarkFailed", warnings=("the pod was not drained: podsteward could not mark it",)
            )
        return PASS

    async def _delete(self, pod: Pod, request: Request, *, act: bool) -> Verdict:
        if self._evicted.is_retry_for_predecessor(pod, request):
            return Deny("Successor", f"the pod {pod.name} is gone; this is its successor", code=404)
        if keys.RETRY in pod.annotations and not request.is_dry_run:
            # Retry-After is in whole seconds, so a retry comes a little early.
            over = minimum_time_ends(
                pod, timing(self._inherited(pod, pod.namespace), self._settings)
            )
            if over and 0 < (left := clock.seconds_until(over)) < 1:
                await asyncio.sleep(left + 0.01)
                fresh = await self._api.get(PODS.at(*pod.key), Pod)
                pod = fresh if fresh.uid == pod.uid else pod
        verdict = await self._remove(pod, request, act=act)
        if not (isinstance(verdict, Deny) and (verdict.reason, verdict.code) == ("Draining", 404)):
            return verdict
        # A ReplicaSet does not repeat a 404, so somebody must be there to finish the deletion.
        finishes = self._leader is None or await self._leader.is_alive()
        return verdict if finishes else replace(verdict, code=429)

    async def _evict(self, request: Request, *, act: bool) -> Verdict:
        key = (request.namespace, request.name)
        cached = next((pod for store in self._pods if (pod := store.get(key))), None)
        # A pod that only its namespace opts in is not cached.
        known = self._inherited(cached or Pod(), key[0])
        if not (opted_in(known) or mark_of(known) or self._evicted.remembers(key)):
            return PASS
        pod = await self._api.get(PODS.at(*key), Pod)
        by_name = request.delete_options.preconditions.uid is None and not request.is_dry_run
        if by_name and await self._evicted.meant_for_predecessor(pod, cached, self._api):
            message = f"the pod {pod.name} on the cordoned node is gone; this is its successor"
            return Deny("Successor", message, code=404)
        return await self._remove(pod, request, act=act)

    async def _remove(self, pod: Pod, request: Request, *, act: bool) -> Verdict:
        while True:
            namespace = self._namespaces.get(("", pod.namespace))
            pod = self._inherited(pod, pod.namespace)
            decision = admit_removal(
                pod,
                request,
                self._settings,
                namespace_terminating=namespace is not None and namespace.terminating,
                kusionstack_runs=len(self._kusionstack) > 0,
                now=clock.now(),
            )
            waits = isinstance(decision, Begin | Deny)
            if waits and self._leader and not await self._leader.is_expected():
                warning = f"pod {pod.name} was not drained, as no podsteward controller is alive"
                return Allow("NoLeader", warnings=(warning,))
            if isinstance(decision, Deny) and act:
                await self._expect_retry(pod, decision)
            if not isinstance(decision, Begin | Finish):
                return decision
            if not act:
                return Allow("Draining", change=f"take pod {pod.name} out of traffic first")
            with suppress(Conflict):
                return await self._carry_out(decision, pod, request)
            # The pod under review may be a stale copy, or another replica may have been first.
            fresh = await self._api.get(PODS.at(*pod.key), Pod)
            if fresh.uid != pod.uid:
                return Deny("Successor", f"pod {pod.name} is gone already", code=404)
            pod = fresh

    async def _carry_out(self, decision: Begin | Finish, pod: Pod, request: Request) -> Verdict:
        path, options = PODS.at(*pod.key), delete_options(pod, decision.mark)
        if isinstance(decision, Finish):
            await self._api.delete(path, options)
            return Allow("Drained")
        # Other webhooks and policies judge this request beside us, and we do not hear their word.
        # If they refuse a dry run, or its options are bad, we fail to mark and so step aside.
        await self._dry_runs.dry_run(self._api, pod, options)
        refusal, slot = decision.refusal, None
        records = expecting_retry(pod, refusal.retry_after, now=clock.now())
        if request.evicts and self._slots:
            asked = timing(pod, self._settings).replace_first
            slot = await self._slots.reserve(pod, replace_first=asked)
        if isinstance(slot, Replacement):
            refusal = awaiting_replacement(pod, decision.mark)
            records = {keys.REPLACEMENT: slot.encode()}
        elif slot:
            return slot
        await self._api.patch(path, marking(pod, decision.mark, records))
        return refusal

    async def _expect_retry(self, pod: Pod, refusal: Deny) -> None:
        if records := expecting_retry(pod, refusal.retry_after, now=clock.now()):
            with suppress(
                Conflict, Forbidden, Invalid, ServerError
            ):  # The drain goes on without it.
                patch = {"metadata": {"uid": pod.uid, "annotations": records}}
                await self._api.patch(PODS.at(*pod.key), patch)
