"""Under which name and ID a pod is registered."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import msgspec

from podsteward.core.objects import Object, Record, View
from podsteward.core.pod import Pod
from podsteward.core.verdict import Notice
from podsteward.features.mesh import keys
from podsteward.features.mesh.rules.annotations import NAME, TRUE
from podsteward.features.mesh.rules.entries import Entry, Registrations
from podsteward.features.mesh.rules.member import Member, service_account_of
from podsteward.features.mesh.settings import MeshSettings

PROXY_SUFFIX = "-sidecar-proxy"


class ServicePort(View, frozen=True):
    port: int = 0
    target_port: int | str = 0
    protocol: str = "TCP"


class ServiceSpec(View, frozen=True):
    selector: dict[str, str] = {}
    cluster_ip: str = msgspec.field(default="", name="clusterIP")
    ports: tuple[ServicePort, ...] = ()


class Service(Object, frozen=True):
    spec: ServiceSpec = ServiceSpec()

    def selects(self, pod: Pod) -> bool:
        return bool(self.spec.selector) and self.spec.selector.items() <= pod.labels.items()

    def address_of(self, pod: Pod, port: int) -> tuple[str, int] | None:
        """Return the cluster IP and the port that lead to this port of the pod, if there are any."""
        containers = (*pod.spec.containers, *pod.spec.init_containers)
        names = {p.name for each in containers for p in each.ports if p.container_port == port}
        for each in self.spec.ports if self.spec.cluster_ip not in ("", "None") else ():
            if each.protocol == "TCP" and (each.target_port or each.port) in {port, *names}:
                return self.spec.cluster_ip, each.port
        return None


class Registered(Record, frozen=True):
    """Registered is the record of the name and the ID under which a pod is in Consul.

    A proxy learns its name and its ID once. Under any other, calls to it would fail.
    """

    service: str
    id: str


@dataclass(frozen=True, slots=True)
class Naming:
    name: str = ""  # Empty: the pod has none, and stays out of Consul.
    kubernetes_service: str = ""
    notice: Notice | None = None


@dataclass(frozen=True, slots=True)
class Holder:
    """Holder is the namespace to which a name in Consul belongs."""

    namespace: str
    release: str = ""  # The command that frees the name. Empty if pods alone hold it.
    caller: str = ""  # If no service has the name yet: a pod that dials it in that namespace.


def name_taken(name: str, holder: Holder, *, dialled_as: str = "") -> Notice:
    """Return why a pod cannot have a name, or cannot dial it as that of another namespace."""
    outcome = f"Calls to {dialled_as} fail" if dialled_as else "Not in Consul"
    release = ""
    if holder.caller:
        release = (
            f" The pod {holder.caller} dials it there; if that is a mistake, mend its {keys.DIAL}."
        )
    elif holder.release:
        release = f" To move the name here, remove its pods there and run `{holder.release}`."
    if dialled_as:
        release += " A proxy keeps the listeners that it started with, so then replace this pod."
    note = (
        f"{outcome}: Consul cannot tell namespaces apart, and the name {name} is kept for the "
        f"namespace {holder.namespace}. Give one of the two services another name by "
        f"{keys.PREFIX}connect-service and dial it by that, or list {name} in mesh.sharedNames.{release}"
    )
    return Notice("NameTaken", note, warning=True)


def registered(pod: Pod, index: int = 0) -> Registered | None:
    record = Registered.read(pod, keys.numbered(keys.REGISTERED, index))
    return record if record and NAME.fullmatch(record.service) else None


def proxy_count(pod: Pod) -> int:
    """Return how many services the pod was given a proxy for."""
    return sum(each.name.startswith(keys.INIT_CONTAINER) for each in pod.spec.init_containers) or 1


def registered_names(pod: Pod) -> list[str]:
    records = (registered(pod, index) for index in range(proxy_count(pod)))
    return [each.service for each in records if each]


def _given_name(pod: Pod) -> str:
    """Return the name that the pod's proxy may have learned: connect-init takes the first that it sees."""
    statuses = map(pod.container_status, (keys.INIT_CONTAINER, *keys.PROXY_CONTAINERS.values()))
    record = registered(pod)
    return record.service if record and any(each and each.container_id for each in statuses) else ""


def _none(why: str) -> Naming:
    return Naming(notice=Notice("NotRegistered", f"Not in Consul: {why}", warning=True))


def choose_name(
    pod: Pod, member: Member, services: Iterable[Service], settings: MeshSettings
) -> Naming:
    given = _given_name(pod)
    naming = _asked_name(pod, member, services, settings, given)
    if not naming.name or given in ("", naming.name):
        return naming
    why = f"its proxy runs as {given}; replace the pod to make it {naming.name}"
    if not member.service or settings.auth_method:  # The Service that it stood for has let it go.
        return _none(why)
    return Naming(
        given, naming.kubernetes_service, Notice("NotRenamed", f"Not renamed: {why}", True)
    )


def name_among_several(
    pod: Pod, member: Member, services: Iterable[Service], settings: MeshSettings
) -> Naming:
    """Name one service of a multi-port pod. Its Kubernetes Service is the one of the same name."""
    namesakes = [each for each in services if each.name == member.service]
    # Under ACLs, the right to annotate a pod must not be enough to take any name.
    borrowed = settings.auth_method and member.service != service_account_of(pod)
    member = replace(member, kubernetes_service=member.service if borrowed else "")
    return _asked_name(pod, member, namesakes, settings, "")


def _asked_name(
    pod: Pod, member: Member, services: Iterable[Service], settings: MeshSettings, given: str
) -> Naming:
    selecting = [each for each in services if each.selects(pod)]
    wanted = member.kubernetes_service
    required = member.service or (service_account_of(pod) if settings.auth_method else "")
    candidates = sorted(
        (
            each
            for each in selecting
            if each.labels.get(keys.SERVICE_IGNORE) not in TRUE and wanted in ("", each.name)
        ),
        key=lambda each: (each.name != (required or given), each.created, each.name),
    )
    if not candidates:
        if wanted:
            return _none(f"the Service {wanted} is absent, is ignored or does not select this pod")
        if selecting:
            return _none(f"every Service that selects this pod has the label {keys.SERVICE_IGNORE}")
        if not member.service:
            return _none(
                f"no Service selects this pod; add one, or set {keys.PREFIX}connect-service"
            )
        return Naming(member.service)
    chosen, notice = candidates[0].name, None
    if required not in ("", member.service or chosen):
        return _none(f"under ACLs the Service {chosen} needs a service account of the same name")
    if len(candidates) > 1 and not required:
        note = (
            f"{len(candidates)} Services select this pod, and it is registered as {chosen}; "
            f"choose one with {keys.PREFIX}kubernetes-service"
        )
        notice = Notice("SeveralServices", note)
    return Naming(member.service or chosen, chosen, notice)


def choose_id(pod: Pod, name: str, own: list[Entry], held: Registrations, index: int = 0) -> str:
    """Choose the ID of the pod's entry.

    An ID has no namespace in it, so a pod of the same name on this node may have the usual one.
    """
    usual = f"{pod.name}-{name}"
    unique, record = f"{usual}-{pod.uid[:8]}", registered(pod, index)
    others = {usual, usual + PROXY_SUFFIX} - {each.id for each in own}
    taken = any(each in held.entries for each in others)
    return unique if taken or (record and record.id == unique) else usual
