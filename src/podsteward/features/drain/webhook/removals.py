"""Answers a DELETE or an eviction: at once, after holding its review open, or by a refusal."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime

from msgspec import structs

from podsteward.core import traffic
from podsteward.core.errors import Problem
from podsteward.core.node import Node
from podsteward.core.pod import Pod
from podsteward.core.review import Request
from podsteward.core.text import is_object_name
from podsteward.core.verdict import PASS, Allow, Deny, Verdict
from podsteward.core.workload import Workload
from podsteward.features.drain import keys
from podsteward.features.drain.hooks import TIMEOUT_SECONDS
from podsteward.features.drain.replacing import is_still_needed
from podsteward.features.drain.rules.admission import callers, removal, turns
from podsteward.features.drain.rules.admission.other_webhooks import (
    WebhookConfiguration,
    is_contested,
    kusionstack_runs,
)
from podsteward.features.drain.rules.admission.removal import Circumstances, Drain, Drained
from podsteward.features.drain.rules.budget import order
from podsteward.features.drain.rules.pod import mark as marks
from podsteward.features.drain.rules.pod import release, retries
from podsteward.features.drain.rules.pod.node_end import is_being_removed
from podsteward.features.drain.rules.pod.progress import minimum_time_ends, progress
from podsteward.features.drain.rules.pod.records import (
    Mark,
    Replacement,
    awaited,
    labelled,
    mark_of,
    records_of,
)
from podsteward.features.drain.rules.pod.sleep import follows_kusionstack
from podsteward.features.drain.rules.pod.tuning import timing
from podsteward.features.drain.settings import DrainSettings
from podsteward.features.drain.webhook.dry_runs import DryRunCache
from podsteward.features.drain.webhook.eviction_slots import BUSY, EvictionSlots
from podsteward.features.drain.webhook.ordering import MEMBER_IS_OUT, Ordering
from podsteward.features.drain.webhook.recently_evicted import RecentlyEvicted
from podsteward.kube.client import Client
from podsteward.kube.errors import (
    ApiError,
    Conflict,
    NotFound,
    ServerError,
    TimedOut,
    TooManyRequests,
)
from podsteward.kube.resources import DISRUPTION_BUDGETS, NODES, PODS, STATEFUL_SETS
from podsteward.runtime import clock
from podsteward.runtime.feature import Inherited
from podsteward.runtime.leader_watch import LeaderWatch
from podsteward.runtime.logs import Log
from podsteward.runtime.pipeline import Wait
from podsteward.runtime.store import Store
from podsteward.workloads import budgets as disruption
from podsteward.workloads.budgets import DisruptionBudget

# For each replica. A held request keeps a seat in the API server's priority and fairness, and
# service accounts, ours among them, share some 245 of those.
MAX_HELD = 32
_MARGIN_SECONDS = 3  # To write what a refusal takes, before the API server gives up on us.
_AT_ONCE = 32  # Evictions that read and write. More would only make each of them late.
_TURN_SECONDS = 5
_BUSY_SECONDS = 60  # For so long one pod's removal may fail, as when a webhook on updates hangs.
_POLL_SECONDS = 0.05
_MEMBER_LABEL = "statefulset.kubernetes.io/pod-name"

_DRAINED, _SLEEPS = Allow("Drained"), Allow("Sleeps")
_CANCELLED = Deny("Cancelled", "the drain was cancelled, and the pod stays", code=429)
_NO_LEADER = Allow(
    "NoLeader", warnings=("the pod was not drained, as no podsteward controller is alive",)
)

log = Log(__name__)


@dataclass(slots=True)
class _Review:
    """_Review is one request on its way to an answer."""

    request: Request
    wait: Wait
    act: bool
    patient: bool  # The caller gives us the time for a drain, and is no built-in controller.
    seat: ExitStack = field(default_factory=ExitStack)

    @property
    def held_seconds(self) -> float:
        """Return how much longer the review stays open."""
        is_open = self.wait.held and not self.wait.abandoned
        return max(0, self.wait.seconds_left - _MARGIN_SECONDS) if is_open else 0


class Removals:
    """Removals gathers the facts for each DELETE and eviction, and makes the writes that it takes."""

    def __init__(
        self,
        settings: DrainSettings,
        *,
        client: Client,
        pods: Sequence[Store[Pod]],
        webhooks: Store[WebhookConfiguration],
        inherited: Inherited,
        leader: LeaderWatch | None,
        home: str,
    ) -> None:
        """The last of the stores in `pods` has every marked pod."""
        self._settings, self._pods, self._webhooks = settings, pods, webhooks
        self._inherited, self._leader = inherited, leader
        # The API server already paces these calls, and a mark that queued would time out.
        self._client = client.unthrottled()
        self._evicted, self._dry_runs = RecentlyEvicted(self._is_drained), DryRunCache()
        self._slots = EvictionSlots(self._client, home=home)
        self._ordering = Ordering(settings, client=self._client, inherited=inherited)
        self._marked = pods[-1].index(lambda pod: pod.namespace if labelled(pod) else None)
        self._evictions, self._held = asyncio.Semaphore(_AT_ONCE), 0
        self._failing: dict[str, float] = {}  # By pod: since when.
        for store in pods:
            store.subscribe(self._evicted.observe)

    async def answer(self, request: Request, wait: Wait, *, act: bool) -> Verdict:
        built_in = callers.is_built_in(request.user_info.username)
        review = _Review(request, wait, act, not built_in and wait.seconds_left > TIMEOUT_SECONDS)
        try:
            with review.seat:
                async with asyncio.timeout(max(1, (wait.seconds_left or TIMEOUT_SECONDS) - 1)):
                    return await (self._evict(review) if request.evicts else self._delete(review))
        except (_Succeeded, NotFound) as end:
            self._expect_repeat(review)
            is_refused = wait.held or isinstance(end, _Succeeded)
            return _gone(request.name) if is_refused else Allow("Gone")
        except (ApiError, Problem, TimeoutError) as error:
            return await self._after_failure(request, error)

    def _expect_repeat(self, review: _Review) -> None:
        """Note that the API server may repeat this held delete for the successor of its pod.

        That takes it milliseconds, so our watch may not even have shown the pod's mark by then.
        """
        if review.wait.held and (pod := review.request.old_object):
            self._evicted.expect_retry(pod, review.request.user_info.username, clock.now())

    async def _after_failure(self, request: Request, error: Exception) -> Verdict:
        """Have the caller retry while the API server is only busy. Else answer as stock would."""
        cause, loop = str(error) or "timed out", asyncio.get_running_loop()
        busy = isinstance(error, TimeoutError | TimedOut | TooManyRequests)
        if busy or (isinstance(error, ServerError) and (request.evicts or _replaced_by(request))):
            if request.subject not in self._failing:
                self._failing[request.subject] = loop.time()
                loop.call_later(2 * _BUSY_SECONDS, self._failing.pop, request.subject)
            lasts = loop.time() > self._failing[request.subject] + _BUSY_SECONDS
            if not lasts and await self._is_leader_expected():
                waits = callers.may_wait(request.old_object or Pod(), request)
                return replace(BUSY, retry_after=int(waits))
        log.warning(
            "cannot mark; allowing", review=request.uid, object=request.subject, error=cause
        )
        warning = "the pod was not drained: podsteward could not mark it"
        return Allow("MarkFailed", warnings=(warning,))

    async def _delete(self, review: _Review) -> Verdict:
        request = review.request
        if (pod := request.old_object) is None:
            return PASS
        if (cached := self._cached(pod.key)) and cached.uid != pod.uid:
            self._evicted.note_end(cached)  # Our watch is behind this review.
        if self._evicted.is_retry_for_predecessor(pod, request):
            return Deny("Successor", f"the pod {pod.name} is gone; this is its successor", code=404)
        if retries.retry_due(pod) and not request.is_dry_run:
            # Retry-After is in whole seconds, so a retry comes a little early.
            times = timing(self._inherited(pod, pod.namespace), self._settings)
            over = minimum_time_ends(pod, times)
            if over and 0 < (left := clock.seconds_until(over)) < 1:
                await asyncio.sleep(left + 0.01)
                pod = await self._afresh(pod)
        verdict = await self._keep_replacement(pod, review) or await self._remove(pod, review)
        if isinstance(verdict, Deny) and verdict.code == 404 and verdict.reason != "Successor":
            # A ReplicaSet does not repeat a 404, so somebody must be there to finish the deletion.
            finishes = self._leader is None or await self._leader.is_alive()
            return verdict if finishes else replace(verdict, code=429)
        return verdict

    async def _keep_replacement(self, pod: Pod, review: _Review) -> Deny | None:
        """Keep a ReplicaSet from deleting the pod that we added, in place of the old one."""
        name = _replaced_by(review.request)
        stays = name and pod.active and not mark_of(pod) and not removal.urgency(pod)
        needed = stays and await is_still_needed(self._client, pod, name)
        if needed and await self._is_leader_expected():
            return Deny("Replacing", f"pod {pod.name} replaces {name}, which goes first", code=404)
        return None

    async def _evict(self, review: _Review) -> Verdict:
        request = review.request
        key = (request.namespace, request.name)
        cached = self._cached(key)
        # A pod that only its namespace opts in is not cached.
        known = self._inherited(cached or Pod(), key[0])
        if not (traffic.opted_in(known) or mark_of(known) or self._evicted.remembers(key)):
            return PASS
        if review.act:
            self._evicted.note_eviction(request)
        try:
            await asyncio.wait_for(self._evictions.acquire(), _TURN_SECONDS)
        except TimeoutError:
            return BUSY if await self._is_leader_expected() else _NO_LEADER
        review.seat.callback(self._evictions.release)
        pod = await self._client.get(PODS.at(*key), Pod)
        by_name = request.delete_options.preconditions.uid is None and not request.is_dry_run
        if by_name and await self._evicted.meant_for_predecessor(pod, cached, self._client):
            message = f"the pod {pod.name} on the cordoned node is gone; this is its successor"
            return Deny("Successor", message, code=404)
        return await self._remove(pod, review)

    async def _remove(self, pod: Pod, review: _Review) -> Verdict:
        while True:
            seen = self._cached(pod.key)
            # The pod under review may be a stale copy, or another replica may have been first.
            with suppress(Conflict):
                if verdict := await self._decide(pod, review):
                    return verdict
                await self._change_of(pod, seen, review)
            before, pod = pod, await self._afresh(pod)
            if not pod.active:
                self._expect_repeat(review)
            # After a failed replacement it is we who unmark, and the eviction takes its usual way.
            is_unmarked = mark_of(before) and not (mark_of(pod) or records_of(pod).replacement)
            if review.wait.held and pod.active and is_unmarked:
                return _CANCELLED  # Else this review would begin the drain again.

    async def _decide(self, written: Pod, review: _Review) -> Verdict | None:
        """Return the answer, or None if the review stays open."""
        request, pod = review.request, self._inherited(written, written.namespace)
        namespace = self._inherited.namespaces.get(("", pod.namespace))
        facts = Circumstances(
            namespace_terminating=namespace is not None and namespace.terminating,
            kusionstack_runs=follows_kusionstack(pod) and kusionstack_runs(self._webhooks),
            contested=is_contested(written, request, namespace, self._webhooks),
        )
        decision = removal.admit_removal(pod, request, self._settings, facts, now=clock.now())
        if isinstance(decision, Allow | Deny):
            return decision
        if isinstance(decision, Drained):
            return await self._finish(pod, decision.mark, review, facts) if review.act else _DRAINED
        has_leader = await self._is_leader_expected()
        is_first = decision.takes_turn and review.act
        if is_first and not has_leader and (refusal := await self._members_wait(pod, request)):
            return refusal
        if decision.sleeps and not (has_leader and review.act):
            return _SLEEPS
        if not has_leader:
            return _NO_LEADER
        if not review.act:
            return Allow("Draining", change=f"take pod {pod.name} out of traffic first")
        return await self._drain(pod, decision, review, facts)

    async def _drain(
        self, pod: Pod, drain: Drain, review: _Review, facts: Circumstances
    ) -> Verdict | None:
        request, records = review.request, {}
        if drain.takes_turn:
            turn = await self._take_turn(pod, drain, review, facts)
            if isinstance(turn, Replacement):
                records = {keys.REPLACEMENT: turn.encode()}
            elif turn or drain.sleeps:
                return turn or _SLEEPS
        self._hold(pod, review)
        held_seconds, now = review.held_seconds, clock.now()
        mark, patch = removal.recording(
            pod,
            drain,
            request,
            self._settings,
            contested=facts.contested,
            held_seconds=held_seconds,
            abandoned=review.wait.held and review.wait.abandoned,
            records=records,
            now=now,
        )
        if patch:
            await self._client.patch(PODS.at(*pod.key), patch)
        if held_seconds:
            return None
        if patch and not callers.is_built_in(request.user_info.username):
            # The caller's next request is judged by the cache.
            await self._cache_shows(pod, lambda each: each.preconditions != pod.preconditions)
        if mark.by_owner and not mark.tentative and callers.is_replica_set(pod, request):
            # The controller takes milliseconds, and the ReplicaSet may then hear 404.
            pod = await self._cache_shows(pod, release.is_doomed)
        replacing = bool(records or awaited(pod))
        return removal.refusal(pod, mark, request, self._settings, replacing=replacing, now=now)

    async def _take_turn(
        self, pod: Pod, drain: Drain, review: _Review, facts: Circumstances
    ) -> Verdict | Replacement | None:
        """Return the answer to a request that cannot begin its drain, or the replacement to await."""
        request = review.request
        if refusal := await self._refusal_of_turn(pod, drain.mark, request, facts):
            return refusal
        options = marks.delete_options(pod, drain.mark)
        if not drain.sleeps:
            # If a policy refuses a dry run, or its options are bad, we fail to mark and step aside.
            await self._dry_runs.dry_run(self._client, pod, options)
        asked = timing(pod, self._settings).replace_first
        if request.evicts:
            return await self._slots.reserve(pod, replace_first=asked, sleeps=drain.sleeps)
        return await self._slots.before_delete(pod, replace_first=asked) if review.patient else None

    async def _refusal_of_turn(
        self, pod: Pod, mark: Mark, request: Request, facts: Circumstances
    ) -> Deny | None:
        """Refuse a request, with its pod untouched, if another pod has to go first."""
        has_order = timing(pod, self._settings).has_order
        marked = list(self._marked[pod.namespace])
        if request.evicts:
            # Our note on the pod would make such a precondition fail.
            may_note = has_order and request.delete_options.preconditions.resource_version is None
            return (
                (await self._ordering.evictions_turn(pod) if may_note else None)
                or turns.replacements_turn(pod, marked)
                or await self._evictors_turn(pod, request)
            )
        if callers.is_replica_set(pod, request):
            return await self._ordering.replica_sets_turn(pod) if has_order else None
        if not callers.is_stateful_set(pod, request):
            return turns.operators_turn(pod, request, marked, now=clock.now())
        owner, members = await self._stateful_set(pod)
        refusal = turns.members_turn(pod, owner, members, now=clock.now()) if owner else None
        if refusal or not (owner and has_order):
            return refusal
        return await self._ordering.members_turn(
            pod, mark, owner, members, contested=facts.contested
        )

    async def _members_wait(self, pod: Pod, request: Request) -> Deny | None:
        """With no controller alive, still wait for a member that we have replaced out of turn."""
        if not (callers.is_stateful_set(pod, request) and timing(pod, self._settings).has_order):
            return None
        owner, members = await self._stateful_set(pod)
        waits = owner and order.awaits_a_member(pod, owner, members, led=False, now=clock.now())
        return MEMBER_IS_OUT if waits else None

    async def _stateful_set(self, pod: Pod) -> tuple[Workload | None, list[Pod]]:
        assert pod.controller
        return await asyncio.gather(
            self._client.find(STATEFUL_SETS.at(pod.namespace, pod.controller.name), Workload),
            self._client.list_all(PODS.at(pod.namespace), Pod, {"labelSelector": _MEMBER_LABEL}),
        )

    async def _evictors_turn(self, pod: Pod, request: Request) -> Deny | None:
        if self._evicted.retries(request):
            return None
        refusal = turns.evictors_turn(pod, request, self._all_marked(), now=clock.now())
        node = await self._client.find(NODES.at(name=pod.spec.node_name), Node) if refusal else None
        return None if node and is_being_removed(node) else refusal  # All its pods must go anyway.

    def _hold(self, pod: Pod, review: _Review) -> None:
        """Hold the review open from now, if it may be and there is room."""
        if review.wait.held or self._held >= MAX_HELD:
            return
        now = clock.now()
        # After our write the API server may send the same request again, with less time left.
        patient = review.patient or retries.is_held(pod, now=now)
        if patient and removal.may_be_held(pod, review.request, now=now):
            review.seat.close()  # An eviction gives its turn to the next.
            review.seat.callback(self._leave_seat)
            review.wait.held, self._held = True, self._held + 1

    def _leave_seat(self) -> None:
        self._held -= 1

    async def _finish(
        self, pod: Pod, mark: Mark, review: _Review, facts: Circumstances
    ) -> Verdict | None:
        """Let the request through, unless it is an eviction that its budget no longer allows."""
        request, path, budgets = review.request, PODS.at(*pod.key), []
        if request.evicts:
            listed = await self._client.list_all(
                DISRUPTION_BUDGETS.at(pod.namespace), DisruptionBudget
            )
            budgets = disruption.budgets_of(pod, listed)
        if refusal := disruption.second_look(pod, budgets):
            if mark.verb == "evict" and release.can_return(pod):
                await self._client.patch(path, marks.unmarking(pod))
            return refusal
        if not pod.ready and any(map(disruption.takes_only_ready_pods, budgets)):
            again = Drain(structs.replace(mark, ready_again=True))
            return await self._drain(pod, again, review, facts)
        may_fail = facts.contested and mark.tentative and retries.asked_for(mark, request)
        if may_fail and (records := retries.allowing(pod, now=clock.now())):
            await self._client.patch(path, marks.marking(pod, mark, records))
        for budget in budgets:
            if patch := disruption.handing_over(pod, budget):
                await self._client.patch(DISRUPTION_BUDGETS.at(*budget.key, "status"), patch)
        return _DRAINED

    async def _change_of(self, pod: Pod, seen: Pod | None, review: _Review) -> None:
        """Return when the cache shows another version of the pod, or time alone may have mattered."""
        state = progress(self._inherited(pod, pod.namespace), self._settings, now=clock.now())
        seconds = min(1, clock.seconds_until(state.changes_at) + 0.005) if state.changes_at else 1
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._cached(pod.key) is seen and review.held_seconds:
                    await asyncio.sleep(_POLL_SECONDS)

    async def _cache_shows(self, pod: Pod, wanted: Callable[[Pod], bool]) -> Pod:
        """Return the cached pod as soon as it is as wanted, or the given one after a second."""
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                while True:
                    cached = self._pods[-1].get(pod.key)
                    if cached and cached.uid == pod.uid and wanted(cached):
                        return cached
                    await asyncio.sleep(_POLL_SECONDS / 5)
        return pod

    async def _afresh(self, pod: Pod) -> Pod:
        fresh = await self._client.get(PODS.at(*pod.key), Pod)
        if fresh.uid != pod.uid:
            raise _Succeeded
        return fresh

    def _is_drained(self, pod: Pod, now: datetime) -> bool:
        return progress(self._inherited(pod, pod.namespace), self._settings, now=now).drained

    def _cached(self, key: tuple[str, str]) -> Pod | None:
        return next((pod for store in self._pods if (pod := store.get(key))), None)

    def _all_marked(self) -> Iterator[Pod]:
        return (pod for namespace in self._marked for pod in self._marked[namespace])

    async def _is_leader_expected(self) -> bool:
        return self._leader is None or await self._leader.is_expected()


class _Succeeded(Exception):
    """_Succeeded means that a new pod has the name of the one under review."""


def _replaced_by(request: Request) -> str:
    """Return the name of the old pod, if this is a ReplicaSet's delete of a replacement."""
    pod = request.old_object or Pod()
    name = pod.annotations.get(keys.REPLACES, "")
    return name if is_object_name(name) and callers.is_replica_set(pod, request) else ""


def _gone(name: str) -> Deny:
    """Return the answer that keeps a request by name from reaching a pod's successor."""
    return Deny(
        "Successor", f"pod {name} is gone already, and any of its name is its successor", 404
    )
