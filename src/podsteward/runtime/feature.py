"""A feature as one value. Roles and commands loop over such values, and know no feature by name."""

import re
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Iterable,
    Mapping,
    Sequence,
)
from dataclasses import dataclass, field
from datetime import datetime
from typing import Generic, NamedTuple, TypeAlias, TypeVar

from podsteward.core.declarations import MetadataKey, Reason, Right
from podsteward.core.hooks import Guard, Hook
from podsteward.core.inheritance import Inheritance
from podsteward.core.objects import Json, Metadata, Object
from podsteward.core.pod import Pod
from podsteward.core.settings import FeatureSettings
from podsteward.core.status import FeatureStatus
from podsteward.core.workload import Workload
from podsteward.kube.client import Client
from podsteward.kube.errors import Unreachable
from podsteward.kube.resources import NAMESPACES, Resource
from podsteward.runtime.cluster import Cluster, Names
from podsteward.runtime.events import Recorder
from podsteward.runtime.pipeline import Stage
from podsteward.runtime.store import Store
from podsteward.workloads.risks import Exposure, Risk, Scanned

S = TypeVar("S", bound=FeatureSettings)
P = TypeVar("P", bound=Pod)

# It runs for one term as leader, and is called again for the next, or after a crash.
Controller: TypeAlias = Callable[[Recorder], Awaitable[None]]


@dataclass(frozen=True, slots=True)
class Context(Generic[S]):
    """Context is what a feature is given to build each of its parts."""

    settings: S
    cluster: Cluster
    home: str  # podsteward's own namespace.
    exempt: frozenset[str] = frozenset()  # The namespaces that we leave alone.
    # How long a pod may take to leave traffic. 0 if nothing sees to it.
    withdrawal_seconds: int = 0
    previewing: bool = False  # There is no cluster, so take every part of podsteward to run.
    leads: bool = False  # This process runs the controllers too.
    withdraws_in: Callable[[str], bool] = lambda namespace: True  # For pods that have no gate.
    inheritance: Inheritance = field(default_factory=Inheritance)
    switched_on: bool = True  # False for a command in a cluster whose API server does not call us.

    def inheriting(self, pods: Store[P]) -> Store[P]:
        """Return a store's pods with the opt-ins and settings of their namespaces."""
        return self.cluster.inheriting(pods, self.inheritance)

    def inherited(self) -> "Inherited":
        """Return the same for one pod at a time, as in a review."""
        return Inherited(self.inheritance, self.cluster.store(NAMESPACES, Object))

    @property
    def client(self) -> Client:
        if self.cluster.client is None:
            raise Unreachable("no cluster is configured")
        return self.cluster.client


@dataclass(frozen=True, slots=True)
class Inherited:
    """Inherited gives a pod what it inherits from a namespace. By default that is nothing."""

    inheritance: Inheritance = field(default_factory=Inheritance)
    namespaces: Store[Object] = field(default_factory=Store)

    def __call__(self, pod: P, namespace: str) -> P:
        return self.inheritance.apply(pod, self.namespaces.get(("", namespace)))


class GroupStatus(NamedTuple):
    """GroupStatus is the status of one of a feature's own objects that stands for several pods."""

    resource: Resource
    object: Object
    status: FeatureStatus
    workload: str = ""  # KIND/NAME of what it belongs to, by which its users know it.


class OwnKind(NamedTuple, Generic[S]):
    """OwnKind is how `explain` takes a kind of the feature's that belongs to no namespace.

    `explainer` asks for its stores, and returns what tells of one object by its name. That is
    nothing if there is no such object.
    """

    short_name: str
    explainer: Callable[[Context[S]], Callable[[str, datetime], Sequence[FeatureStatus]]]


class Detail(NamedTuple):
    """Detail is lines of somebody else's text that `explain` shows under a title."""

    title: str
    lines: Sequence[str] = ()


class Explainer:
    """Explainer is a feature's part in `explain` and `status`."""

    # These states say that the feature did nothing. Its mode, if off, is the better reason.
    skipped_states: Sequence[str] = ("NotOptedIn",)
    # These say that it did something, which a pod cannot show. They hold only where it enforces.
    assumed_states: Sequence[str] = ()
    covered_states: Sequence[str] = ()  # These say that the feature looks after the pod.
    uncovered_states: Sequence[
        str
    ] = ()  # These say that it should, and does not. So does "Missed".

    def status(self, pod: Pod, now: datetime) -> FeatureStatus | None:
        return None

    def leaves_uncovered(self, status: FeatureStatus) -> bool:
        return status.state in self.uncovered_states

    def needs(self, pods: Sequence[Pod], groups: Collection[str]) -> Names:
        """Name the only objects that explaining these takes. A store that is left out is read whole."""
        return {}

    async def details(self, pods: Sequence[Pod]) -> list[Detail]:
        """Return what takes requests of its own. Only `explain` asks."""
        return []

    async def remarks(self, pods: Sequence[Pod]) -> "list[Finding]":
        """Return what is amiss beyond any one pod's status. `status` and `explain` ask."""
        return []

    def groups(self) -> Iterable[GroupStatus]:
        return ()

    def group_name(self, member: Pod | Workload) -> str | None:
        """Return the name of the group that a pod, or a workload's pods, belong to."""
        return None


class Scanner:
    """Scanner is a feature's part in `scan`."""

    def scan(self, workloads: Sequence[Scanned]) -> Iterable[tuple[Scanned, Exposure]]:
        return ()


class Finding(NamedTuple):
    """Finding is one line of `podsteward check`. It has a remedy unless all is well."""

    message: str
    remedy: str = ""


def logs_command(home: str, role: str) -> str:
    return f"`kubectl -n {home} logs -l app.kubernetes.io/component={role}`"


@dataclass(frozen=True, slots=True)
class Sample:
    """Sample is how the dry-run pod of `podsteward check` opts in, and how it shows that this worked."""

    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    container: Json = field(default_factory=dict)
    worked: Callable[[Pod, str], bool] = lambda pod, warnings: True


@dataclass(frozen=True, slots=True)
class CleanupStep:
    """CleanupStep is something that `uninstall` does to one object.

    It is advanced until it is no longer due.
    """

    task: str
    subject: str
    advance: Callable[[], Awaitable[None]]

    def __str__(self) -> str:
        return f"{self.task} {self.subject}"


class Cleanup:
    """Cleanup is a feature's part in `uninstall`, which must work with none of our processes alive."""

    loss = ""  # What a pod that still needs the feature would lose.
    mended_by_rollout = True  # False if the need is in the template, so that a new pod has it too.
    keeps_guards = False  # Whether its guards must stay for as long as such pods do.
    last_step = ""  # What `finish` will do, in words for the plan.

    async def steps(
        self, pods: Sequence[Pod], *, leader_stays: bool, overdue: bool
    ) -> list[CleanupStep]:
        """List what is due. Once `overdue`, no step may wait for anything."""
        return []

    def under_way(self, pods: Sequence[Pod], *, led: bool) -> Iterable[str]:
        """Describe the work that leaving would cut short. Unless `led`, none that `steps` will end."""
        return ()

    def is_needed_by(self, pod: Pod, template: Pod) -> bool:
        return False

    def is_needed_by_template(self, template: Pod) -> bool:
        """Return whether the pods that a workload has yet to make would need the feature."""
        return False

    def undone_by_leader(self, pods: Sequence[Pod]) -> str:
        """Say what a leader that still runs will undo. Empty if nothing."""
        return ""

    async def finish(self) -> str:
        """Clean up outside Kubernetes, and say what was done. Raises Problem if that fails."""
        return ""


@dataclass(frozen=True, kw_only=True)
class Feature(Generic[S]):
    """Feature is all that the rest of podsteward knows of a feature.

    CONTRIBUTING.md walks through one.

    A stage, a controller or an explainer asks `context.cluster` for its stores when it is built, as
    they are filled afterwards. A check has no stores, and reads through `context.client`.
    """

    name: str  # Also its section of the configuration.
    settings: type[S]
    keys: Sequence[MetadataKey] = ()
    events: Sequence[Reason] = ()
    rights: Sequence[Right] = ()
    risks: Sequence[Risk] = ()  # What its scanner may find.
    actions: Sequence[str] = ()  # What it counts in runtime/tally.py, for `status`.
    crds: Callable[[], Sequence[Json]] = tuple
    group_kinds: Mapping[Resource, str] = field(default_factory=dict)  # With their short names.
    own_kinds: Mapping[Resource, OwnKind[S]] = field(default_factory=dict)

    hooks: Callable[[S], Sequence[tuple[Hook, str]]]  # Each with the CEL that selects for it.
    guards: Callable[[S], Sequence[Guard]] = lambda _: ()
    stage: Callable[[Context[S]], Stage]
    controllers: Callable[[Context[S]], Mapping[str, Controller]] = lambda _: {}
    # The agent runs these, and gives them its node's name.
    node_controllers: Callable[[Context[S], str], Mapping[str, Controller]] = lambda *_: {}
    withdrawal_seconds: Callable[[S], int] = lambda _: 0  # See core/traffic.py.

    preview_warnings: Callable[[S, Metadata], Iterable[str]] = lambda settings, pod: ()
    explainer: Callable[[Context[S]], Explainer] = lambda _: Explainer()
    scanner: Callable[[Context[S]], Scanner] = lambda _: Scanner()
    sample: Callable[[S, str], Sample] = lambda settings, namespace: Sample()
    checks: Mapping[str, Callable[[Context[S]], AsyncIterator[Finding]]] = field(
        default_factory=dict
    )
    # A check that creates objects, and so runs only on request. It has so many seconds for a step.
    trial: Callable[[Context[S], float], AsyncIterator[Finding]] | None = None
    cleanup: Callable[[Context[S], bool], Cleanup] = lambda context, force: Cleanup()

    def __post_init__(self) -> None:
        if not re.fullmatch("[a-z]+", self.name):  # Python, YAML and the chart must spell it alike.
            raise ValueError(f"a feature's name is one word in lower case, not {self.name!r}")
