"""Takes podsteward out of a cluster without harm. It needs none of our own pods alive."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from podsteward.core.errors import Problem
from podsteward.core.lease import LEADER_LEASE, Lease
from podsteward.core.objects import Object
from podsteward.core.pod import Pod
from podsteward.kube import own_objects, resources
from podsteward.kube.client import Client
from podsteward.kube.errors import Conflict, Forbidden, Invalid, NotFound, TooManyRequests
from podsteward.kube.resources import CONFIG_MAPS, DEPLOYMENTS, LEASES, Resource
from podsteward.manager import manifests
from podsteward.manager.features import FEATURES
from podsteward.ops.cleanup import Cleanups
from podsteward.ops.dependents import Dependent, list_dependents, roll
from podsteward.ops.installed_config import CHART_CONFIG_MAP, InstalledConfig
from podsteward.runtime import clock
from podsteward.runtime.expectations import NoEffect
from podsteward.runtime.feature import CleanupStep

# On the chart's ConfigMap, as `helm uninstall` takes no values.
FORCE = "podsteward.io/force-uninstall"
_WHILE_OFF = "while-off"  # What `--force` writes there. It counts only while we stay off.
_FORCE_THE_HOOK = "let Helm's hook abandon pods too, while podsteward stays off"
CONTROLLERS = "podsteward-controller"

PATIENCE_SECONDS = 20  # For drains to end in their own time.
_RENEWAL_SECONDS = 10  # A leader that has not renewed for so long has stopped.
_QUIET_SECONDS = 3  # For the API server to forget our webhooks, and for its last pods to land.
_WEBHOOKS = (resources.MUTATING_WEBHOOKS, resources.VALIDATING_WEBHOOKS)
_GUARDS = (resources.POLICY_BINDINGS, resources.POLICIES)


@dataclass(slots=True)
class Report:
    steps: list[str] = field(default_factory=list)  # Planned, or done.
    dependents: list[Dependent] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


def unfinished(work: str) -> str:
    return f"{work}; run this again when it has ended, or cut it short with --force"


async def hook_is_forced(client: Client, home: InstalledConfig) -> bool:
    said = home.record.annotations.get(FORCE) if home.record else None
    if said != _WHILE_OFF:
        return said == "true"
    # Only `--force` takes both away: the off switch and a plain `uninstall` leave the controllers.
    path = resources.MUTATING_WEBHOOKS.at(name=own_objects.MUTATING_NAME)
    lease = await client.find(LEASES.at(home.config.namespace, LEADER_LEASE), Lease)
    return not (await client.find(path, Object) or (lease and lease.holder(clock.now())))


class Uninstall:
    """Uninstall plans and carries out podsteward's removal from a cluster."""

    def __init__(
        self, client: Client, home: InstalledConfig, *, force: bool, say: Callable[[str], None]
    ) -> None:
        self._client, self._config, self._force, self._say = client, home.config, force, say
        self._chart = home.record is not None and home.record.name == CHART_CONFIG_MAP
        self._report = Report()
        self._cleanups = Cleanups(client, home.config, force=force)
        self._each = self._cleanups.by_feature.values()

    async def plan(self, *, rolling: bool) -> Report:
        pods = await self._cleanups.read()
        dependents = await list_dependents(self._client, pods, self._each)
        due = await self._cleanups.steps(pods, leader_stays=False)
        steps = [f"delete {kind.kind} {name}" for kind, name in await self._installed(_WEBHOOKS)]
        steps += [_FORCE_THE_HOOK, "stop the controllers"] if self._chart and self._force else []
        steps += map(str, due)
        steps += [f"roll {each}" for each in dependents if rolling and each.can_roll]
        steps += [each.last_step for each in self._each if each.last_step]
        staying = [each for each in dependents if not (rolling and each.can_roll)]
        steps += [
            f"delete {kind.kind} {name}" for kind, name in await self._needless_guards(staying)
        ]
        return Report(steps, dependents)

    async def wait_for_work(self) -> list[str]:
        """Give the work that is under way now some time to end, and describe what is left of it.

        This comes before any change: once our webhooks are gone, a caller's retry deletes a busy pod.
        """
        if self._force:
            return []
        led = await self._led()
        left = self._under_way(await self._cleanups.read(), led=led)
        with suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                while left:
                    await asyncio.sleep(1)
                    left = self._under_way(await self._cleanups.read(), led=led)
        return left

    def _under_way(self, pods: list[Pod], *, led: bool = True) -> list[str]:
        return [text for each in self._each for text in each.under_way(pods, led=led)]

    async def carry_out(self, *, roll_seconds: float | None, last_word: bool) -> Report:
        """Uninstall, and report what was done.

        `roll_seconds` is how long to wait for rolled pods to go; None rolls nothing. With the
        `last_word`, Helm is about to remove the controllers, and none may close a gate after us.
        """
        report, home = self._report, self._config.namespace
        await self._delete(await self._installed(_WEBHOOKS))
        if self._chart and self._force and not last_word:
            note = {"annotations": {FORCE: _WHILE_OFF}}
            await self._client.patch(CONFIG_MAPS.at(home, CHART_CONFIG_MAP), {"metadata": note})
            self._did(_FORCE_THE_HOOK)
        if self._chart and (last_word or self._force):
            await self._stop_controllers()
        await self._settle(leader_stays=(leader_stays := await self._led()))
        if roll_seconds is not None:
            await self._roll(roll_seconds)
        report.dependents = await list_dependents(
            self._client, pods := await self._cleanups.read(), self._each
        )
        if leader_stays:
            self._name_what_a_leader_undoes(pods)
        for cleanup in self._each:
            try:
                if done := await cleanup.finish():
                    self._did(done)
            except Problem as error:
                report.failures.append(str(error))
        await self._delete(await self._needless_guards(report.dependents))
        return report

    def _name_what_a_leader_undoes(self, pods: list[Pod]) -> None:
        remedy = "stop it and run this again, or run `helm uninstall`, which does both"
        undone = filter(None, (each.undone_by_leader(pods) for each in self._each))
        self._report.failures += [f"{each}; {remedy}" for each in undone]

    def _did(self, step: str) -> None:
        if step not in self._report.steps:
            self._report.steps.append(step)
            self._say(step)

    async def _led(self) -> bool:
        """Return whether a leader is at work.

        A leader that was killed leaves a Lease behind, so only a renewal counts.
        """
        path = LEASES.at(self._config.namespace, LEADER_LEASE)
        first = await self._client.find(path, Lease)
        for _ in range(_RENEWAL_SECONDS * 4):
            lease = await self._client.find(path, Lease)
            if not (lease and lease.holder(clock.now())):
                return False
            if lease != first:
                return True
            await asyncio.sleep(0.25)
        return False

    async def _installed(self, kinds: tuple[Resource, ...]) -> list[tuple[Resource, str]]:
        query = {"labelSelector": ",".join(map("=".join, manifests.LABELS.items()))}
        return [
            (kind, each.name)
            for kind in kinds
            for each in await self._client.list_all(kind.at(), Object, query)
        ]

    async def _needless_guards(self, dependents: list[Dependent]) -> list[tuple[Resource, str]]:
        """List the guards to delete. Some must stay for as long as pods depend on them."""
        losses = {loss for each in dependents for loss in each.would_lose}
        needed = [
            f"podsteward-{guard.name}"
            for feature in FEATURES
            if (cleanup := self._cleanups.by_feature[feature.name]).keeps_guards
            if cleanup.loss in losses and (self._chart or not self._force)
            for guard in feature.guards(self._config.of(feature))
        ]
        # The chart's fence around the agents goes with the agents themselves.
        kept = (*needed, "podsteward-agent")
        return [each for each in await self._installed(_GUARDS) if each[1] not in kept]

    async def _delete(self, objects: list[tuple[Resource, str]]) -> None:
        for kind, name in objects:
            with suppress(NotFound):
                await self._client.delete(kind.at(name=name))
            self._did(f"delete {kind.kind} {name}")

    async def _stop_controllers(self) -> None:
        with suppress(NotFound):
            path = DEPLOYMENTS.at(self._config.namespace, CONTROLLERS, "scale")
            await self._client.patch(path, {"spec": {"replicas": 0}})
            self._did("stop the controllers")
        with suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                while await self._led():
                    await asyncio.sleep(0.5)

    async def _settle(self, *, leader_stays: bool) -> None:
        loop = asyncio.get_running_loop()
        started, late_passes = loop.time(), 0
        refusals: dict[str, str] = {}

        async def advance(step: CleanupStep) -> None:
            try:
                await step.advance()
            except (Conflict, NotFound, TooManyRequests):
                return  # The next pass sees what has become of it.
            except (Forbidden, Invalid, NoEffect) as refusal:
                refusals[str(step)] = f": {refusal}"
            else:
                self._did(str(step))

        while True:
            elapsed = loop.time() - started
            overdue = elapsed > PATIENCE_SECONDS
            pods = await self._cleanups.read()
            due = await self._cleanups.steps(pods, leader_stays=leader_stays, overdue=overdue)
            if not due and elapsed > _QUIET_SECONDS:
                return
            if (late_passes := late_passes + overdue) > 10:
                self._report.failures += [f"cannot {c}{refusals.get(str(c), '')}" for c in due]
                self._report.failures += map(unfinished, self._under_way(pods))
                return
            for step in due:
                await advance(step)
            await asyncio.sleep(0.5)

    async def _roll(self, seconds: float) -> None:
        async def rollable() -> list[Dependent]:
            found = await list_dependents(self._client, await self._cleanups.read(), self._each)
            return [each for each in found if each.can_roll]

        for dependent in await rollable():
            await roll(self._client, dependent)
            self._did(f"roll {dependent}")
        deadline = asyncio.get_running_loop().time() + seconds
        while (left := await rollable()) and asyncio.get_running_loop().time() < deadline:
            await asyncio.sleep(1)
        self._report.failures += [
            f"{each} still has old pods after {seconds:.0f} s; see `kubectl rollout status`"
            for each in left
        ]
