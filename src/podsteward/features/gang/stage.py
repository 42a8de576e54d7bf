"""Gang in the admission pipeline."""

import asyncio

from msgspec.structs import replace

from podsteward.core.errors import Problem
from podsteward.core.hooks import MUTATE
from podsteward.core.objects import Key
from podsteward.core.review import Draft, Request
from podsteward.core.text import is_object_name
from podsteward.core.verdict import PASS, Deny, Verdict
from podsteward.features.gang import keys
from podsteward.features.gang.crds import POD_GROUPS
from podsteward.features.gang.rules.group.api import PodGroup
from podsteward.features.gang.rules.group.hold import (
    admit_member,
    admit_strictly,
    budget_refusal,
    leave_group,
    standing_in,
)
from podsteward.features.gang.rules.group.membership import generated_name, group_of
from podsteward.features.gang.settings import GangSettings
from podsteward.features.gang.tenants import Tenants
from podsteward.features.gang.volcano import VolcanoDetector
from podsteward.kube.client import Client
from podsteward.kube.errors import ApiError, Unreachable
from podsteward.runtime.pipeline import Stage, Wait
from podsteward.runtime.store import Store


class GangStage(Stage):
    """GangStage gates or refuses a new pod while its group is not admitted."""

    name = "gang"

    def __init__(
        self,
        settings: GangSettings,
        *,
        client: Client | None,
        groups: Store[PodGroup],
        volcano: VolcanoDetector | None,
        tenants: Tenants,
    ) -> None:
        """With no `client`, as in `preview`, `groups` is all that there is."""
        self._settings, self._groups, self._volcano = settings, groups, volcano
        self._tenants = tenants
        self._client = client.unthrottled() if client else None

    async def mutate(self, pod: Draft, request: Request) -> Verdict:
        if not (
            self._settings.stand_in_for_volcano
            and pod.spec.scheduler_name == keys.VOLCANO
            and not (self._volcano and self._volcano.volcano_runs)
        ):
            return await self._hold(pod, request)
        if not self._admitter_active:  # Nobody would ever admit its group.
            return standing_in(PASS)
        spec = replace(pod.spec, scheduler_name=keys.DEFAULT_SCHEDULER)
        return standing_in(await self._hold(replace(pod, spec=spec), request))

    @property
    def _admitter_active(self) -> bool:
        return self._volcano.admitter_active if self._volcano else self._settings.admitter != "off"

    async def _hold(self, pod: Draft, request: Request) -> Verdict:
        if self._admitter_active:
            pod = self._tenants.pod(pod, request.namespace)
        name = group_of(pod, self._settings)
        if name is None or self._settings.hold == "strict":
            return PASS
        if pod.metadata.is_debug_copy and pod.spec.scheduler_name != keys.VOLCANO:
            return leave_group(pod)
        if refusal := budget_refusal(pod):
            return refusal
        if name == generated_name(""):  # A pod with no owner has no UID yet either.
            name = generated_name("of-this-pod")
        key = (request.namespace, name)
        active = self._admitter_active
        verdict = admit_member(
            pod, name, self._groups.get(key), self._settings, admitter_active=active
        )
        # A stale refusal would send a woken owner back into its back-off, and a stale Completed
        # would let a rerun's pods pass its new group. A needless gate only opens again.
        if not (isinstance(verdict, Deny) or verdict.reason == "GroupCompleted"):
            return verdict
        try:
            group = await self._read(key)
        except ApiError:
            return verdict
        return admit_member(pod, name, group, self._settings, admitter_active=active)

    async def validate(self, request: Request, wait: Wait, *, act: bool) -> Verdict:
        pod = request.new_pod
        if pod is None or self._settings.hold != "strict":
            return PASS
        if (name := group_of(pod, self._settings)) is None:
            return PASS
        group, failure = None, ""
        try:
            group = await self._read((request.namespace, name))
        except ApiError as error:
            failure = str(error)
        verdict = admit_strictly(
            pod, group, self._settings, subject=request.subject, failure=failure
        )
        return verdict if isinstance(verdict, Deny) else budget_refusal(pod) or verdict

    async def _read(self, key: Key) -> PodGroup | None:
        if self._client is None or not is_object_name(key[1]):
            return self._groups.get(key)
        try:
            async with asyncio.timeout(MUTATE.timeout_seconds - 1):
                return await self._client.find(POD_GROUPS.at(*key), PodGroup)
        except (Problem, TimeoutError) as error:
            raise Unreachable(str(error) or "the API server did not answer in time") from None
