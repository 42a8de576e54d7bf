"""The containers and volumes that mesh adds. None runs a shell.

All pass PodSecurity `restricted`, but the one that installs packet rules.
"""

from collections.abc import Sequence

from podsteward.core import probe_relay
from podsteward.core.objects import Json
from podsteward.core.pod import Pod
from podsteward.core.quantity import parse_quantity
from podsteward.features.mesh import keys
from podsteward.features.mesh.rules.annotations import Annotations, BadAnnotation
from podsteward.features.mesh.rules.member import Member
from podsteward.features.mesh.rules.proxies import CONSUL, Launch, login_file
from podsteward.features.mesh.settings import MeshSettings, Resources

MOUNT = {"name": keys.VOLUME, "mountPath": keys.FOLDER}

OUR_CONTAINERS = frozenset(
    {keys.COPY_CONTAINER, keys.NETWORK_CONTAINER, probe_relay.CONTAINER}
    | {
        keys.numbered(name, index)
        for name in (keys.INIT_CONTAINER, *keys.PROXY_CONTAINERS.values())
        for index in range(keys.MAX_SERVICES)
    }
)

_OWN_TOKEN = {"serviceAccountToken": {"path": "token", "expirationSeconds": 3600}}
_LOGIN_MOUNT = {"name": keys.LOGIN_VOLUME, "mountPath": keys.LOGIN_FOLDER, "readOnly": True}
_FACTS = [
    {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}
    for name, path in (
        ("POD_NAME", "metadata.name"),
        ("POD_NAMESPACE", "metadata.namespace"),
        ("POD_UID", "metadata.uid"),
        ("NODE_NAME", "spec.nodeName"),
        ("HOST_IP", "status.hostIP"),
    )
]


def literal(text: str) -> str:
    """Escape `$`, as Kubernetes expands $(VAR) in a command, its arguments and its variables."""
    return text.replace("$", "$$")


class Sidecar:
    """Sidecar builds the containers and volumes that injection adds.

    What the configuration alone decides is built once, and not for each pod.
    """

    def __init__(self, settings: MeshSettings) -> None:
        self._settings = settings
        resources = _resources(_amounts(settings.init_resources))
        self._relay_resources = _resources(_amounts(settings.relay_resources))
        self._proxy_amounts = _amounts(settings.proxy_resources)
        self._proxy_security = _security(keys.PROXY_USER)
        if settings.proxy == "dataplane":  # Most versions have it as a file capability.
            self._proxy_security["capabilities"]["add"] = ["NET_BIND_SERVICE"]
        shared = {"resources": resources, "securityContext": _security(keys.INIT_USER)}
        self._own = {
            "image": settings.init_image,
            "terminationMessagePolicy": "FallbackToLogsOnError",
            **shared,
        }
        copy = {
            "name": keys.COPY_CONTAINER,
            "image": settings.consul_image,
            "command": ["cp", "/bin/consul", CONSUL],
            "volumeMounts": [MOUNT],
            **shared,
        }
        self._untuned = self._tuning(Annotations(Pod()))
        self._copy = [] if settings.proxy == "dataplane" else [copy]
        self._login = [_LOGIN_MOUNT] if settings.auth_method else []
        authority = {"name": "CONSUL_CACERT_PEM", "value": settings.ca_certificate}
        self._init_args = _init_args(settings) if settings.consul_address else []
        self._init = {
            "name": keys.INIT_CONTAINER,
            "command": ["podsteward", "connect-init"],
            "args": self._init_args,
            "env": [*_FACTS, authority] if settings.ca_certificate else _FACTS,
            "volumeMounts": [MOUNT, *self._login],
            **self._own,
        }
        # The Consul program lies here too, so in memory it would cost each pod over 100 MiB.
        medium = {"medium": "Memory"} if settings.proxy == "dataplane" else {}
        self._volumes: list[Json] = [{"name": keys.VOLUME, "emptyDir": medium}]

    def volumes(self, annotations: Annotations, members: Sequence[Member] = ()) -> list[Json]:
        volumes = [*self._volumes]
        if self._settings.auth_method:  # A token of our own, so that the app need not have one.
            # A pod has one service account. As in consul-k8s, a Secret holds another's token.
            others = [
                {"secret": {"name": each.service, "items": [{"key": "token", "path": file}]}}
                for each in members
                if (file := login_file(each, annotations.pod)) != "token"
            ]
            sources = [_OWN_TOKEN, *others]
            volumes.append({"name": keys.LOGIN_VOLUME, "projected": {"sources": sources}})
        return [*volumes, *_objects(annotations, "consul-sidecar-user-volume", "name")]

    def containers(
        self, launch: Launch, annotations: Annotations, member: Member | None = None
    ) -> list[Json]:
        """Build the containers of one of the pod's services, by default its first."""
        index = member.index if member else 0
        args = [f"--index={index}"] if index else []
        if member and self._login and (file := login_file(member, annotations.pod)) != "token":
            args.append(f"--bearer-token-file={keys.LOGIN_FOLDER}/{file}")
        args += ["--", *launch.bootstrap_args] if launch.bootstrap_args else []
        name = keys.numbered(keys.INIT_CONTAINER, index)
        init = self._init | {"name": name, "args": self._init_args + args} if args else self._init
        mounts = _objects(annotations, "consul-sidecar-user-volume-mount", "name", "mountPath")
        logs_in = self._settings.proxy == "dataplane"
        tuned = annotations.unread or index
        proxy: Json = {
            "name": keys.numbered(keys.PROXY_CONTAINERS[self._settings.proxy], index),
            "image": launch.image,
            "restartPolicy": "Always",
            **(self._tuning(annotations, index) if tuned else self._untuned),
            "volumeMounts": [MOUNT, *(self._login if logs_in else ()), *mounts],
            "securityContext": self._proxy_security,
        }
        if launch.command:
            proxy["command"] = launch.command
        if launch.args:
            proxy["args"] = [literal(each) for each in launch.args]
        if launch.env:
            proxy["env"] = [*_FACTS, *launch.env]
        return [init, proxy] if index else [*self._copy, init, proxy]

    def network_container(self, args: list[str]) -> Json:
        """Build the container that installs the pod's packet rules, and ends."""
        security = _security(0)  # No other user keeps a capability.
        security["runAsNonRoot"] = False
        security["capabilities"]["add"] = ["NET_ADMIN"]
        return self._own | {
            "name": keys.NETWORK_CONTAINER,
            "command": ["podsteward", "connect-network", *args],
            "env": _FACTS,
            "securityContext": security,
        }

    def relay_container(self, token: str) -> Json:
        listens = {"tcpSocket": {"port": probe_relay.PORT}}
        return self._own | {
            "name": probe_relay.CONTAINER,
            "command": ["podsteward", "connect-probes"],
            "env": [{"name": probe_relay.TOKEN_VARIABLE, "value": token}],
            "restartPolicy": "Always",
            "resources": self._relay_resources,
            "startupProbe": listens | {"periodSeconds": 1, "failureThreshold": 120},
        }

    def _tuning(self, annotations: Annotations, index: int = 0) -> Json:
        # Every proxy of every version listens there, and it asks nothing of Consul's health.
        listens = {"tcpSocket": {"port": keys.PROXY_PORT + index}}
        number = annotations.number
        patience = number("sidecar-proxy-startup-failure-seconds", 0) or 60
        timeout = number("sidecar-probe-check-timeout-seconds", 5, least=1)
        startup = {  # It holds the app back until the proxy listens.
            "initialDelaySeconds": number("sidecar-initial-probe-check-delay-seconds", 0),
            "periodSeconds": number("sidecar-probe-period-seconds", 1, least=1),
            "failureThreshold": number("sidecar-probe-failure-threshold", patience, least=1),
            "timeoutSeconds": timeout,
        }
        readiness = {"periodSeconds": 5, "failureThreshold": 2, "timeoutSeconds": timeout}
        return {
            "startupProbe": listens | startup,
            "readinessProbe": listens | readiness,
            "resources": self._proxy_resources(annotations),
        }

    def _proxy_resources(self, annotations: Annotations) -> Json:
        amounts = {
            name: annotations.quantity(f"sidecar-proxy-{name}", default)
            for name, default in self._proxy_amounts.items()
        }
        for resource in ("cpu", "memory"):
            request, limit = amounts[f"{resource}-request"], amounts[f"{resource}-limit"]
            if request and limit and 0 < parse_quantity(limit) < parse_quantity(request):
                name = f"sidecar-proxy-{resource}-request"
                if name in annotations.values:
                    raise BadAnnotation(name, request, f"no more than the limit of {limit}")
                amounts[f"{resource}-request"] = limit  # The pod's own word wins over a default.
        return _resources(amounts)


def _init_args(settings: MeshSettings) -> list[str]:
    flags = {
        "consul-address": settings.server_url,
        "backend": settings.backend,
        "proxy": settings.proxy,
        "timeout": settings.init_seconds,
        "agent-port": settings.agent_port,
        "grpc-port": settings.proxy == "envoy" and settings.grpc_port,
        "tls-server-name": settings.tls_server_name,
        "auth-method": settings.auth_method,
    }
    return [f"--{name}={value}" for name, value in flags.items() if value]


def _objects(annotations: Annotations, name: str, *required: str) -> list[Json]:
    expected = f"a JSON array of objects, each with a {' and a '.join(required)}"
    found = annotations.json(name, list[Json], expected) or []
    if not all(isinstance(each.get(key), str) for each in found for key in required):
        raise BadAnnotation(name, annotations.values[name], expected)
    return found


def _amounts(resources: Resources) -> dict[str, str]:
    return {
        name.replace("_", "-"): str(getattr(resources, name))
        for name in resources.__struct_fields__
    }


def _resources(amounts: dict[str, str]) -> Json:
    resources: Json = {}
    for name, amount in amounts.items():
        if amount not in ("", "0"):  # consul-k8s reads 0 as unset too.
            resource, _, kind = name.partition("-")
            resources.setdefault(f"{kind}s", {})[resource] = amount
    return resources


def _security(user: int) -> Json:
    return {
        "runAsUser": user,
        "runAsGroup": user,
        "runAsNonRoot": True,
        "readOnlyRootFilesystem": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
