"""What each feature says of pods and groups, for `status` and `explain`."""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any

import msgspec

from podsteward.core.objects import Metadata, Object, Time, View
from podsteward.core.pod import Pod
from podsteward.core.status import FeatureStatus
from podsteward.core.workload import Workload
from podsteward.kube.client import Client
from podsteward.kube.resources import NAMESPACES, PODS
from podsteward.manager.config import Config, inheritance
from podsteward.manager.features import FEATURES
from podsteward.runtime.cluster import ListedCluster
from podsteward.runtime.feature import Explainer, Finding, GroupStatus
from podsteward.runtime.store import Store

_LABEL_LAG = timedelta(seconds=2)  # Times are cut to seconds, and a label takes a moment to count.

SWITCH_ON = "to switch podsteward on, run `helm upgrade` with your values, or `podsteward run`"
SWITCHED_OFF = (
    "podsteward is switched off, so new pods, deletes and evictions are as on stock Kubernetes; "
    + SWITCH_ON
)


class _Labels(View, frozen=True):
    labels: dict[str, View] = msgspec.field(default={}, name="f:labels")


class _Fields(View, frozen=True):
    metadata: _Labels = msgspec.field(default_factory=_Labels, name="f:metadata")


class _Manager(View, frozen=True):
    time: Time | None = None
    fields_v1: _Fields = msgspec.field(default_factory=_Fields)


class _Metadata(Metadata, frozen=True):
    managed_fields: tuple[_Manager, ...] = ()


class _Namespace(Object, frozen=True):
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)

    def labelled_after(self, pod: Pod, label: str) -> bool:
        """Return whether the label may be newer than the pod. Its writer's last write tells."""
        writers = (
            m for m in self.metadata.managed_fields if f"f:{label}" in m.fields_v1.metadata.labels
        )
        return all(each.time is None or pod.created <= each.time + _LABEL_LAG for each in writers)


class StatusReader:
    """StatusReader reads the pods of one namespace, or of all, and asks each feature about them."""

    def __init__(
        self,
        client: Client,
        config: Config,
        namespace: str,
        view: type[Pod] = Pod,
        *,
        switched_off: bool = False,
    ) -> None:
        self.config, self.cluster = config, ListedCluster(client, namespace)
        self.switched_off, self._written = switched_off, self.cluster.store(PODS, view)
        self.pods = self.cluster.inheriting(self._written, inheritance())
        self.explainers = {f.name: f.explainer(config.context(f, self.cluster)) for f in FEATURES}
        self._settings, self._exempt = config.features, config.exempt
        self._namespaces = self.cluster.store(NAMESPACES, _Namespace)
        self._keys = {feature.name: feature.keys for feature in FEATURES}

    async def read(self) -> None:
        """List everything. The other kinds may be forbidden, but the pods are needed."""
        await self.cluster.read()
        if refusal := self.cluster.forbidden.get(PODS.plural):
            raise refusal

    async def read_about(
        self, pods: Sequence[Pod], owners: Sequence[Workload] = (), group: str = ""
    ) -> None:
        """Take these pods, and read only what it takes to explain them, their owners and a group."""
        self._written.swap({pod.key: pod for pod in pods})
        names: dict[Store[Any], Collection[str]] = {self._written: ()}
        members: list[Pod | Workload] = [*pods, *owners]
        for explainer in self.explainers.values():
            groups = {group, *map(explainer.group_name, members)}
            names |= explainer.needs(pods, [name for name in groups if name])
        await self.cluster.read(names)

    @property
    def unread(self) -> list[str]:
        """Return the kinds that this user may not list."""
        return list(self.cluster.forbidden)

    def statuses(self, pod: Pod, now: datetime) -> list[FeatureStatus]:
        return [
            self._in_context(self._by_mode(status, explainer, pod.namespace), explainer, pod)
            for explainer in self.explainers.values()
            if (status := explainer.status(pod, now))
        ]

    async def remarks(self) -> list[Finding]:
        pods = list(self.pods)
        return [found for each in self.explainers.values() for found in await each.remarks(pods)]

    def opts_in(self, pod: Pod, feature: str) -> bool:
        values = ((key.use, getattr(pod, key.section).get(key.name)) for key in self._keys[feature])
        return any(
            value == "true" if use == "switch" else use == "opt-in" and value not in (None, "false")
            for use, value in values
        )

    def enforced_groups(self) -> Iterator[GroupStatus]:
        for name, explainer in self.explainers.items():
            for group in explainer.groups():
                if self._settings[name].mode_in(group.object.namespace) == "enforce":
                    yield group

    def _in_context(self, status: FeatureStatus, explainer: Explainer, pod: Pod) -> FeatureStatus:
        """Replace a status that the off switch makes untrue, or that a namespace's label explains."""
        name = status.feature
        if self.switched_off and status.state in (*explainer.assumed_states, "Missed"):
            return FeatureStatus(
                name, "SwitchedOff", "it opts in, but podsteward is switched off", advice=SWITCH_ON
            )
        written, labels = self._written.get(pod.key) or pod, pod.labels
        inherited = [
            k.name for k in self._keys[name] if k.name in labels and k.name not in written.labels
        ]
        namespace = self._namespaces.get(("", pod.namespace)) or _Namespace()
        if status.state == "Missed" and any(
            namespace.labelled_after(pod, key) for key in inherited
        ):
            summary = "its namespace opts in, but that covers only new pods"
            return FeatureStatus(name, "AwaitsRestart", summary, advice="replace the pod")
        return status

    def _by_mode(
        self, status: FeatureStatus, explainer: Explainer, namespace: str
    ) -> FeatureStatus:
        """Replace a status by the feature's mode, where that says better why it did nothing."""
        name, settings = status.feature, self._settings[status.feature]
        mode, skipped = settings.mode_in(namespace), status.state in explainer.skipped_states
        doubtful = status.state in explainer.assumed_states and mode != "enforce"
        if not (skipped or doubtful or status.state == "Missed"):
            return status
        if namespace in self._exempt:
            return FeatureStatus(
                name, "Exempt", f"podsteward leaves the namespace {namespace} alone"
            )
        if missing := settings.missing():
            return FeatureStatus(name, "Off", missing)
        if mode == "enforce" or (mode == "audit" and skipped):
            return status
        advice = f"set {name}.mode, or {name}.namespaceModes, to enforce"
        summary = f"its mode is {mode} in this namespace"
        return FeatureStatus(name, mode.title(), summary, advice=advice)
