"""Four more things that the chaos test keeps asking for, each with what must hold through every fault."""

import asyncio
import itertools
import re
import time
from collections import Counter
from contextlib import suppress
from datetime import timedelta

from podsteward.core.errors import Problem
from podsteward.core.node import Node
from podsteward.core.pod import Pod
from podsteward.features.gang import keys
from podsteward.features.gang.crds import POD_GROUPS, QUEUES
from podsteward.features.gang.rules.group.api import Admission, PodGroup
from podsteward.kube.errors import ApiError
from podsteward.kube.resources import JOBS, NODES, PODS, STATEFUL_SETS
from podsteward.runtime.informer import Informer
from podsteward.sandbox.lab import idle, template, until
from tests.support.api import DRAINED, budget, evict, hooked, marked
from tests.support.steward import HOME

SEAT, SLOT, CAPABILITY = "example.com/seat", "example.com/slot", 2
STEADY_NODE = {"nodeSelector": {"kubernetes.io/hostname": "node1"}}  # The faults cut node2 off.


def has_room(pod):
    return bool(pod.spec.node_name) and not pod.finished


def was_held(pod):
    """A broken watch may miss the gate. Lifting it raises the generation, but so does a deletion."""
    return bool(pod.spec.scheduling_gates) or (pod.metadata.generation > 1 and not pod.terminating)


def told(group):
    said = (each.message for each in group.status.conditions)
    return " ".join(
        (*(group.annotations.get(k, "") for k in (keys.WORKLOAD, keys.ADMISSION)), *said)
    )


class Promises:
    """`done` counts the rounds that came far enough to put a promise to the test."""

    def __init__(self, lab, history):
        self.lab, self.history, self.done, self._reserved = lab, history, Counter(), []
        self._node_lost = []  # When the node with the slots was seen with a taint.
        self._groups = []  # When each PodGroup changed, and to what, for a failure's message.

    async def prepare(self):
        lab, member = self.lab, template(hooked(), labels=DRAINED, **STEADY_NODE)
        await lab.deploy("db", member, STATEFUL_SETS, replicas=3)
        await lab.set_gpus("node1", 2 * CAPABILITY, SEAT)
        await lab.set_gpus("node1", 2, SLOT)
        capped = QUEUES.manifest({"name": "capped"}, spec={"capability": {SEAT: CAPABILITY}})
        await lab.client.create(QUEUES.at(), capped)
        await lab.ready("db", 3)
        await budget(lab, "db", 1, maxUnavailable=1)
        await self.history.restart(ready=3)

    async def run(self):
        async def repeat(step):
            for number in itertools.count():
                with suppress(ApiError, Problem):  # A fault has cut the round short.
                    await step(number)
                    self.done[step.__name__] += 1
                await asyncio.sleep(10)

        steps = (self.quorum, self.capability, self.reservation, self.placeholders)
        groups = Informer(self.lab.client, POD_GROUPS, PodGroup)
        groups.subscribe(lambda _, new: new and self._groups.append((time.time(), told(new))))
        (nodes := Informer(self.lab.client, NODES, Node)).subscribe(self._note_if_lost)
        await asyncio.gather(groups.run(), nodes.run(), *map(repeat, steps))

    def _note_if_lost(self, _, node):
        if node and node.name == "node1" and node.spec.taints:
            self._node_lost.append(time.time())

    async def quorum(self, _):
        """Evict the lowest member, and update the set while that one is on its way out."""
        # A fault may have cut the last round short. An eviction at the very moment at which an update
        # takes a member gets past the budget on stock Kubernetes, and so whenever we are down.
        await until("the last update", self._is_updated)
        old = await self.lab.ready("db", 3)
        with suppress(ApiError):
            await evict(self.lab.client, old[0])
        await self.history.reaches(old[0], lambda pod: not pod.ready or pod.terminating)
        await self.lab.roll("db", STATEFUL_SETS)
        await self.lab.ready("db", 3, none_of={pod.uid for pod in old})

    async def capability(self, number):
        """Run a Job that would take twice what its queue may hold."""
        brief = idle(command=["sleep", "3"], resources={"limits": {SEAT: "1"}})
        await self._job(f"capped-{number}", brief, 2, 2 * CAPABILITY, {keys.QUEUE_NAME: "capped"})
        await self._ended(f"capped-{number}")

    async def reservation(self, number):
        """While one of two slots is held for 20 s, ask for both, and then for the idle one."""
        first, both, late = (f"{name}-{number}" for name in ("first", "both", "late"))
        one = {"resources": {"limits": {SLOT: "1"}}}
        await self._job(first, idle(**one), 1, 1, {keys.MAX_RUNTIME: "20"})
        await self.lab.ready(first, 1)
        await self._job(both, idle(command=["sleep", "3"], **one), 2, 2)
        await until("the reservation", lambda: self._is_reserved(both), 30)
        self._reserved.append((both, late, time.time()))
        await self._job(late, idle(command=["true"], **one), 1, 1)
        await self._ended(late)
        self._check_reservations()  # Now too, so that a long run fails early.

    async def placeholders(self, number):
        """Ask for what no node has, and take the Job back once nodes have been asked for."""
        await self._job(
            name := f"huge-{number}", idle(resources={"limits": {"a.b/none": "1"}}), 2, 2
        )
        try:
            await until("placeholders", self._placeholders, 60)
        finally:
            await self._delete(JOBS.at(self.lab.namespace, name))

    async def check(self):
        """Call this when the faults are over."""
        await self._delete(JOBS.at(self.lab.namespace))

        async def none_is_left():
            return not await self._placeholders()

        await until("the placeholders to go", none_is_left)
        await self.lab.ready("db", 3)
        history = self.history
        # A pod whose review a fault cuts off is neither drained nor held, and goes as on stock.
        drained, is_up = (
            history.ever(marked),
            self._of("db", lambda p: p.active and p.containers_ready),
        )
        up = [{pod.uid for pod in pods if is_up(pod)} for _, pods in history.moments]
        for number, (before, after) in enumerate(itertools.pairwise(up), 1):
            assert len(after) >= 2 or not (before - after) & drained, self._story("db", number)
        assert set().union(*up) & drained
        held = history.ever(was_held)
        seated = history.counts(self._of("capped", lambda pod: pod.uid in held and has_room(pod)))
        assert max(seated) == CAPABILITY, self._story("capped", seated.index(max(seated)))
        self._check_reservations()

    def _check_reservations(self):
        history = self.history
        held = history.ever(was_held)
        for both, late, since in self._reserved:
            if history.ever(self._of(both, bool)) - held:
                continue  # A member has run alone, so the gang never takes both slots.
            started = history.counts(self._of(both, lambda pod: pod.spec.node_name))
            # A broken watch may miss the gang's whole run, so a pass counts only while it waits.
            waiting = history.counts(self._of(both, lambda p: p.active and not p.spec.node_name))
            running = history.counts(self._of(late, lambda p: p.uid in held and has_room(p)))
            passed = list(map(min, waiting, running))
            if any(passed[: started.index(2) if 2 in started else None]):
                when = history.moments[passed.index(1)][0]
                if any(since < at < when for at in self._node_lost):
                    continue  # Outages in a row can make any node NotReady. That ends a reservation.
                apps = (both.replace("both", "first"), both, late)
                stories = [self._story(app, passed.index(1)) for app in apps]
                stories += [f"{at:.1f} {said}" for at, said in self._groups if -15 < at - when < 1]
                raise AssertionError("\n".join(stories))

    def check_what_was_missed(self, api_server_log):
        """Only a review that failed open, by the API server's own word, excuses a pod with no gate."""
        history = self.history
        failures = re.findall(r"^W(\d+ [\d:]+)\S* .*failing open pods", api_server_log, re.M)
        members = history.ever(lambda p: p.labels["app"].startswith(("capped-", "both-", "late-")))
        missed = members - history.ever(was_held)
        for pod in {
            p.uid: p for _, pods in history.moments for p in pods if p.uid in missed
        }.values():
            around = (pod.created.astimezone() - timedelta(seconds=n) for n in range(-1, 15))
            assert any(f"{each:%m%d %H:%M:%S}" in failures for each in around), pod.name
        stopped = history.ever(self._of("db", lambda pod: pod.terminating))
        undrained = stopped - history.ever(marked)
        print(
            f"{len(missed)} of {len(members)} gang members were not held, and "
            f"{len(undrained)} of {len(stopped)} members of the StatefulSet were not drained; "
            f"the steady node was seen tainted {len(self._node_lost)} times"
        )

    def _story(self, app, last):
        """Tell how an app's pods came to that moment, for a failure's message."""

        def state(pod):
            flags = {
                "gated": pod.spec.scheduling_gates,
                "placed": has_room(pod),
                "up": pod.containers_ready,
                "ready": pod.ready,
                "marked": marked(pod),
                "ending": pod.terminating,
            }
            return f"{pod.name}/{pod.uid[:4]}:{'+'.join(each for each in flags if flags[each])}"

        states = {
            " ".join(sorted(map(state, filter(self._of(app, bool), pods)))): at
            for at, pods in self.history.moments[: last + 1]
        }
        return "\n".join(f"{at:.1f} {each}" for each, at in list(states.items())[-20:])

    def _of(self, app, matches):
        return lambda pod: f"{pod.labels['app']}-".startswith(f"{app}-") and matches(pod)

    async def _job(self, name, container, least, size, annotations=()):
        notes = {keys.MIN_MEMBER: str(least), **dict(annotations)}
        pod = template(container, annotations=notes, restartPolicy="Never")
        await self.lab.deploy(
            name, pod, JOBS, parallelism=size, completions=size, ttlSecondsAfterFinished=0
        )

    async def _ended(self, name):
        async def is_gone():
            return not await self.lab.client.find(JOBS.at(self.lab.namespace, name), dict)

        await until(f"{name} to end", is_gone)

    async def _delete(self, path):
        await self.lab.client.delete(path, {"propagationPolicy": "Background"})

    async def _is_updated(self):
        found = await self.lab.client.get(STATEFUL_SETS.at(self.lab.namespace, "db"), dict)
        status = found["status"]
        is_current = status["observedGeneration"] == found["metadata"]["generation"]
        return is_current and status.get("updatedReplicas") == 3

    async def _is_reserved(self, job):
        groups = await self.lab.client.list_all(POD_GROUPS.at(self.lab.namespace), PodGroup)
        own = (each for each in groups if each.annotations.get(keys.WORKLOAD) == f"job/{job}")
        return any((record := Admission.read(e, keys.ADMISSION)) and record.reserved for e in own)

    def _placeholders(self):
        return self.lab.client.list_all(PODS.at(HOME), Pod, {"labelSelector": keys.ROOM_FOR})
