"""Asks pods whether they want to be last, and has their siblings go first."""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import timedelta
from itertools import starmap

from msgspec.structs import replace

from podsteward.core.details import DetailedWorkload
from podsteward.core.node import Node
from podsteward.core.objects import Json, OwnerReference
from podsteward.core.pod import Pod
from podsteward.core.selector import LabelSelector
from podsteward.core.text import some_of
from podsteward.core.verdict import Deny, Notice
from podsteward.core.workload import Workload
from podsteward.features.drain import check, keys
from podsteward.features.drain.rules.admission.turns import untouched
from podsteward.features.drain.rules.budget import order
from podsteward.features.drain.rules.pod import mark as marks
from podsteward.features.drain.rules.pod.node_end import deletion_due, end_of
from podsteward.features.drain.rules.pod.records import Mark, records_of
from podsteward.features.drain.rules.pod.tuning import Timing, timing
from podsteward.features.drain.settings import DrainSettings
from podsteward.kube.autoscalers import read_node_claim
from podsteward.kube.client import Client
from podsteward.kube.errors import Conflict, Forbidden, NotFound
from podsteward.kube.resources import (
    DISRUPTION_BUDGETS,
    NODES,
    PODS,
    REPLICA_SETS,
    STATEFUL_SETS,
    Resource,
)
from podsteward.runtime import clock
from podsteward.runtime.events import Recorder
from podsteward.runtime.feature import Inherited
from podsteward.workloads.budgets import DisruptionBudget, budgets_of
from podsteward.workloads.kinds import workload_of

# All ReplicaSets share five workers, and one of them waits for our answer.
_ASK_SECONDS = 1
_ANSWER_SECONDS = 2  # For so long the reviews of one scale-down share a pod's answer.
_ASKED_AT_ONCE = 200
_GATHER = timedelta(seconds=1)  # For the evictions of one `kubectl drain` to arrive.
MEMBER_IS_OUT = untouched("another member is being replaced")


class Ordering:
    """Ordering refuses the removal of a pod that asks to be last, while another can go first."""

    def __init__(self, settings: DrainSettings, *, client: Client, inherited: Inherited) -> None:
        self._settings, self._client, self._inherited = settings, client, inherited
        self._events = Recorder(client, "webhook")
        self._answers: dict[str, asyncio.Task[str]] = {}  # By UID.
        self._choices: dict[str, asyncio.Task[tuple[Workload | None, list[Pod]]]] = {}
        self._connections = asyncio.Semaphore(_ASKED_AT_ONCE)

    async def replica_sets_turn(self, pod: Pod) -> Deny | None:
        """Steer a ReplicaSet that has chosen a busy pod to idle ones."""
        would_choose_it_again = order.is_chosen(pod, now=clock.now()) or not pod.ready
        if would_choose_it_again or not (order.may_stand_in(pod) and (reference := pod.controller)):
            return None
        if not (why := await self._why_last(pod)):
            return None
        if reference.uid not in self._choices:  # The deletes of one scale-down come all at once.
            task = self._choices[reference.uid] = asyncio.create_task(self._choose(pod, reference))
            task.add_done_callback(lambda _: self._choices.pop(reference.uid))
        owner, chosen = await asyncio.shield(self._choices[reference.uid])
        if not chosen or pod.uid in {each.uid for each in chosen}:
            return None
        if marks.has_drain_cost(pod):
            await self._client.patch(PODS.at(*pod.key), marks.without_turn(pod))
        note = await self._spare(pod, why, chosen, REPLICA_SETS, owner)
        # It takes 404 for no failure, and chooses afresh as soon as it sees those pods change.
        return Deny("Spared", note, code=404)

    async def _choose(
        self, spared: Pod, reference: OwnerReference
    ) -> tuple[Workload | None, list[Pod]]:
        """Make idle pods their ReplicaSet's next choice. Return none if that has been tried in vain."""

        async def write(pod: Pod, patch: Json) -> None:
            with suppress(NotFound, Conflict):  # The ReplicaSet hears of that change as well.
                await self._client.patch(PODS.at(*pod.key), patch)

        try:
            path = REPLICA_SETS.at(spared.namespace, reference.name)
            owner = await self._client.get(path, DetailedWorkload)
        except (Forbidden, NotFound):
            return None, []
        selected = await self._selected(spared, owner.spec.selector)
        pods = [each for each in selected if each.controller == reference]
        last = await self._last_among([each for each in pods if order.may_stand_in(each)])
        chosen, now = order.stand_ins(owner, pods, {spared.uid, *last}), clock.now()
        patches = [(each, p) for each in chosen if (p := order.choosing(each, spared, now=now))]
        await asyncio.gather(*starmap(write, patches))
        is_news = patches or any(order.is_chosen(each, now=now) for each in chosen)
        return owner, chosen if is_news else []

    async def members_turn(
        self, pod: Pod, mark: Mark, owner: Workload, members: Sequence[Pod], *, contested: bool
    ) -> Deny | None:
        """Replace a follower out of turn, if a StatefulSet's update has come to the leader."""
        if order.has_yet_to_record(owner, pod) and await self._why_last(pod):
            return untouched("the StatefulSet has yet to record its update")
        if owner.terminating or not order.outdated_members(owner, [pod]):
            return None
        if order.awaits_a_member(pod, owner, members, led=True, now=clock.now()):
            return MEMBER_IS_OUT
        outdated = order.outdated_members(owner, order.other_members(pod, members))
        if pod.ready and outdated and not outdated[0].ready:
            why, follower = f"{outdated[0].name} is out already", outdated[0]
        elif why := await self._why_last(pod):
            last = await self._last_among(outdated)
            if not (followers := [each for each in outdated if each.uid not in last]):
                return None
            follower = followers[0]
        else:
            return None
        if obstacle := order.why_in_stock_order(owner, contested=contested):
            note = f"{pod.name} goes in its turn although {why}, as {obstacle}"
            await self._tell(
                Notice("StopLastIgnored", note, warning=True), pod, STATEFUL_SETS, owner
            )
            return None
        deadline = mark.started + timedelta(seconds=self._timing(follower).deadline_seconds)
        theirs = replace(mark, uid=follower.uid, deadline=deadline, deletion_cost=None)
        if sparing := order.sparing(pod, owner, members, now=clock.now()):
            await self._client.patch(PODS.at(*pod.key), sparing)
        await self._client.patch(PODS.at(*follower.key), marks.marking(follower, theirs))
        return untouched(await self._spare(pod, why, [follower], STATEFUL_SETS, owner))

    async def evictions_turn(self, pod: Pod) -> Deny | None:
        """Note that this eviction waits. If its pod asks to be last, let the others that wait go first."""
        if not pod.ready:  # It may be what keeps its budget closed to the others.
            return None
        why = await self._why_last(pod)
        turn = order.waiting_turn(pod, last=bool(why), now=clock.now())
        if turn != records_of(pod).turn:
            patch = marks.without_turn(pod)
            patch["metadata"]["annotations"][keys.TURN] = turn.encode()
            await self._client.patch(PODS.at(*pod.key), patch)
        if not (why and (since := turn.since)):
            return None
        node = await self._client.find(NODES.at(name=pod.spec.node_name), Node)
        claim = await read_node_claim(self._client, node) if node else None
        end = end_of(node, claim, noticed=lambda _: since) if node else None
        deadline = since + timedelta(seconds=self._timing(pod).deadline_seconds)
        if clock.now() >= min(deadline, deletion_due(pod, end) if end else deadline):
            return None
        await asyncio.sleep(clock.seconds_until(since + _GATHER))
        if first := order.evicted_first(await self._under_one_budget(pod), now=clock.now()):
            return untouched(await self._spare(pod, why, first))
        return None

    async def _under_one_budget(self, pod: Pod) -> list[Pod]:
        listed = await self._client.list_all(DISRUPTION_BUDGETS.at(pod.namespace), DisruptionBudget)
        if budgets := budgets_of(pod, listed):
            return await self._selected(pod, budgets[0].spec.selector)
        workload = workload_of(pod)  # Its cap stands in for a budget.
        pods = await self._selected(pod, None) if workload else []
        return [each for each in pods if workload_of(each) == workload]

    async def _selected(self, beside: Pod, selector: LabelSelector | None) -> list[Pod]:
        query = {"labelSelector": selector.as_query() if selector else ""}
        return await self._client.list_all(PODS.at(beside.namespace), Pod, query)

    def _timing(self, pod: Pod) -> Timing:
        return timing(self._inherited(pod, pod.namespace), self._settings)

    async def _last_among(self, pods: Collection[Pod]) -> set[str]:
        answers = await asyncio.gather(*map(self._why_last, pods))
        return {pod.uid for pod, why in zip(pods, answers, strict=True) if why}

    async def _why_last(self, pod: Pod) -> str:
        """Say why a pod is to be stopped last. Empty if it has no such wish."""
        times = self._timing(pod)
        if times.stop_last and times.stop_last.matches(pod.labels):
            return f"its labels match {times.stop_last.as_query()}"
        if not (times.stop_last_check and pod.containers_ready):
            return ""
        if pod.uid not in self._answers:
            self._answers[pod.uid] = asyncio.create_task(self._ask(pod, times))
            asyncio.get_running_loop().call_later(_ANSWER_SECONDS, self._answers.pop, pod.uid)
        return await asyncio.shield(self._answers[pod.uid])

    async def _ask(self, pod: Pod, times: Timing) -> str:
        assert times.stop_last_check
        failure = f"does not answer within {_ASK_SECONDS} s"
        with suppress(TimeoutError):
            async with asyncio.timeout(_ASK_SECONDS), self._connections:
                failure = await check.ask(pod, times.stop_last_check)
        if failure and not failure.startswith("answers"):
            note = (
                f"The pod is taken to have no preference, as {times.stop_last_check} {failure}. "
                "A NetworkPolicy must let podsteward's webhook reach that port"
            )
            notice = Notice("StopLastIgnored", note, warning=True, routine=True)
            await self._tell(notice, pod)
        return "" if failure else f"it answers 2xx at {times.stop_last_check}"

    async def _spare(
        self,
        pod: Pod,
        why: str,
        first: Sequence[Pod],
        kind: Resource = PODS,
        owner: Workload | None = None,
    ) -> str:
        note = f"{pod.name} is stopped after {some_of([each.name for each in first])}, as {why}"
        await self._tell(Notice("Spared", note, routine=True), pod, kind, owner)
        return note

    async def _tell(
        self, notice: Notice, pod: Pod, kind: Resource = PODS, owner: Workload | None = None
    ) -> None:
        """Record an Event on the pod, and on its owner, where it outlasts the pod."""
        self._events.record(PODS, pod, notice, once=True)
        if owner:
            self._events.record(kind, owner, notice, field_path=pod.name, once=True)
        await self._events.flush()
