"""The AdmissionReview that the API server sends."""

from collections.abc import Iterator
from typing import Literal

import msgspec
from msgspec.structs import force_setattr

from podsteward.core.copies import ManagedMetadata
from podsteward.core.objects import View, without_nulls
from podsteward.core.pod import Container, Lifecycle, Named, Pod, SpecWithOwnVolumes, StopHook

ABSENT = msgspec.Raw()


_NAMES = msgspec.json.Decoder(list[Named] | None)
_LIFECYCLE = msgspec.json.Decoder(Lifecycle | None)


def names_in(items: msgspec.Raw) -> set[str]:
    """Read the names in a raw list.

    Long lists stay unread until a rule asks, as most reviews have no use for them.
    """
    try:
        return {each.name for each in _NAMES.decode(items) or ()} if items else set()
    except msgspec.DecodeError:  # The API server sends no such list, but a file may hold one.
        return {""}


class SecurityContext(View, frozen=True):
    run_as_user: int | None = None


class Sysctl(View, frozen=True):
    name: str = ""
    value: str = ""


class PodSecurityContext(SecurityContext, frozen=True):
    sysctls: tuple[Sysctl, ...] = ()


NO_SECURITY_CONTEXT = PodSecurityContext()  # This very object, where a pod has none.


class HostAlias(View, frozen=True):
    ip: str = ""
    hostnames: tuple[str, ...] = ()


class DraftContainer(Container, frozen=True):
    liveness_probe: msgspec.Raw = ABSENT  # Raw, so that its rule sees fields that we do not know.
    restart_policy_rules: tuple[View, ...] = ()
    env: msgspec.Raw = ABSENT
    volume_mounts: msgspec.Raw = ABSENT
    security_context: SecurityContext = SecurityContext()
    command: msgspec.Raw = ABSENT
    readiness_probe: msgspec.Raw = ABSENT
    startup_probe: msgspec.Raw = ABSENT
    lifecycle: msgspec.Raw = ABSENT  # type: ignore[assignment]

    @property
    def pre_stop(self) -> StopHook | None:
        try:
            hooks = _LIFECYCLE.decode(self.lifecycle) if self.lifecycle else None
        except msgspec.DecodeError:  # Only a file can hold such a hook, and it is its author's.
            return StopHook()
        return hooks.pre_stop if hooks else None


class DraftSpec(SpecWithOwnVolumes, frozen=True):
    containers: tuple[DraftContainer, ...] = ()
    init_containers: tuple[DraftContainer, ...] = ()
    os: Named = Named()
    volumes: msgspec.Raw = ABSENT
    host_network: bool = False
    security_context: PodSecurityContext = NO_SECURITY_CONTEXT
    host_aliases: tuple[HostAlias, ...] = ()

    def placed_containers(self) -> Iterator[tuple[str, int, DraftContainer]]:
        """Yield each container with the field and the index that a patch names it by."""
        for index, container in enumerate(self.containers):
            yield "containers", index, container
        for index, container in enumerate(self.init_containers):
            yield "initContainers", index, container

    @property
    def windows(self) -> bool:
        return "windows" in (self.os.name, (self.node_selector or {}).get("kubernetes.io/os"))


class Preconditions(View, frozen=True):
    uid: str | None = None
    resource_version: str | None = None


class DeleteOptions(View, frozen=True):
    grace_period_seconds: int | None = None
    propagation_policy: str | None = None
    orphan_dependents: bool | None = None
    preconditions: Preconditions = Preconditions()
    dry_run: tuple[str, ...] = ()


class Draft(Pod, frozen=True):
    """Draft is a pod under admission. Never cache one: its raw fields keep the whole request alive."""

    metadata: ManagedMetadata = msgspec.field(default_factory=ManagedMetadata)
    spec: DraftSpec = DraftSpec()
    # Other kinds arrive in the same place. Giving each its one field here spares a second parse.
    delete_options: DeleteOptions = DeleteOptions()  # Eviction
    endpoints: msgspec.Raw = ABSENT  # EndpointSlice
    subsets: msgspec.Raw = ABSENT  # Endpoints


class _KeptContainer(DraftContainer, frozen=True):
    def __post_init__(self) -> None:
        _copy_raw_fields(self, "env", "volume_mounts", "command", "lifecycle")
        _copy_raw_fields(self, "liveness_probe", "readiness_probe", "startup_probe")


class _KeptSpec(DraftSpec, frozen=True):
    containers: tuple[_KeptContainer, ...] = ()
    init_containers: tuple[_KeptContainer, ...] = ()

    def __post_init__(self) -> None:
        _copy_raw_fields(self, "volumes")


def _copy_raw_fields(holder: View, *names: str) -> None:
    for name in names:
        force_setattr(holder, name, getattr(holder, name).copy())


class KeptDraft(Draft, frozen=True):
    """KeptDraft is a Draft that may be kept, as its raw fields are copies."""

    spec: _KeptSpec = _KeptSpec()


class UserInfo(View, frozen=True):
    username: str = ""
    groups: tuple[str, ...] = ()


class GroupResource(View, frozen=True):
    group: str = ""
    resource: str = "pods"


class Request(View, frozen=True):
    uid: str
    operation: str = ""
    resource: GroupResource = GroupResource()
    sub_resource: str = ""
    namespace: str = ""
    name: str = ""
    user_info: UserInfo = UserInfo()
    object: Draft | None = None
    old_object: Pod | None = None
    options: DeleteOptions | None = None
    dry_run: bool = False

    @property
    def is_for_pod(self) -> bool:
        return self.resource.resource == "pods" and not self.resource.group

    @property
    def new_pod(self) -> Draft | None:
        created = self.operation == "CREATE" and not self.sub_resource
        return self.object if created and self.is_for_pod else None

    @property
    def evicts(self) -> bool:
        return self.operation == "CREATE" and self.sub_resource == "eviction"

    @property
    def delete_options(self) -> DeleteOptions:
        if self.evicts and self.object:
            return self.object.delete_options
        return self.options or DeleteOptions()

    @property
    def is_dry_run(self) -> bool:
        """Return whether this is a dry run.

        `kubectl drain --dry-run=server` says so only inside the Eviction.
        """
        return self.dry_run or bool(self.delete_options.dry_run)

    @property
    def subject(self) -> str:
        """Return the pod's name for a message.

        It may have none yet, and a collection delete gives none.
        """
        pod = self.object or self.old_object or Pod()
        return f"{self.namespace}/{self.name or pod.name or pod.metadata.generate_name}"


class Review(View, frozen=True):
    api_version: Literal["admission.k8s.io/v1", "admission.k8s.io/v1beta1"]
    kind: Literal["AdmissionReview"]
    request: Request


_DECODER = msgspec.json.Decoder(Review)
_MAX_SLOW_VALUES = 50_000  # A 113 KB review has about a tenth of that.


def decode_review(body: bytes | bytearray) -> Review:
    """Decode an AdmissionReview. Raises ValueError for anything else."""
    try:
        try:
            return _DECODER.decode(body)
        except msgspec.ValidationError as error:
            if "got `null`" not in str(error) or body.count(b",") > _MAX_SLOW_VALUES:
                raise
            # The API server leaves empty fields out. Other callers may take the slow way.
            return _DECODER.decode(msgspec.json.encode(without_nulls(msgspec.json.decode(body))))
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from None
