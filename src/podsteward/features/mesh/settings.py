"""Mesh's section of the configuration."""

from typing import Annotated, Literal, Self, TypeAlias
from urllib.parse import urlsplit

from msgspec import Meta
from msgspec.structs import replace

from podsteward.core.objects import Object, View
from podsteward.core.settings import FeatureSettings, NamespaceName, PositiveSeconds, Switch
from podsteward.core.verdict import Mode
from podsteward.features.mesh import images

Backend: TypeAlias = Literal["catalog", "agent"]
Proxy: TypeAlias = Literal["builtin", "envoy", "dataplane"]

_API_PORTS = {"http": 8500, "https": 8501}

_Address = Annotated[
    Annotated[
        str,
        Meta(
            pattern=r"^(https?://)?([A-Za-z0-9][-.A-Za-z0-9]*|\[[0-9A-Fa-f:.]+\])"
            r"(:([1-5]?[0-9]{1,4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5]))?/?\Z"
        ),
    ]
    | None,
    Meta(description="an address such as http://consul-server.consul:8500"),
]
_Port = Annotated[int, Meta(ge=1, le=65535, description="a port number")]
_HighPort = Annotated[int, Meta(ge=1024, le=65535, description="a port from 1024 to 65535")]
_AgentPort = Annotated[
    Annotated[int, Meta(ge=1, le=65535)] | None, Meta(description="a port number")
]
_Text = Annotated[str, Meta(description="text")]
_Name = Annotated[
    str, Meta(pattern=r"^([A-Za-z0-9][-._A-Za-z0-9]{0,252})?\Z", description="a plain name")
]
_Image = Annotated[
    str, Meta(pattern=r"^[A-Za-z0-9][-._:/@A-Za-z0-9]*\Z", description="an image's name")
]
_MatchedImage = Annotated[  # Empty: one that suits the version that the servers report.
    str, Meta(pattern=r"^([A-Za-z0-9][-._:/@A-Za-z0-9]*)?\Z", description="an image's name")
]
_Domain = Annotated[
    str,
    Meta(
        pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*\Z",
        max_length=120,
        description="a domain such as cluster.local",
    ),
]
_Path = Annotated[
    str, Meta(pattern=r"^/[-._~/A-Za-z0-9]*\Z", description="a path such as /metrics")
]
_Pem = Annotated[
    str,
    Meta(
        pattern=r"^(\s*-----BEGIN CERTIFICATE-----[\s+/=A-Za-z0-9]+-----END CERTIFICATE-----)*\s*\Z",
        description="certificates in PEM form, and not the name of a file",
    ),
]
_Quantity = Annotated[
    Annotated[str, Meta(pattern=r"^([0-9]{1,18}(\.[0-9]{1,9})?([mkMGT]|[KMGT]i)?)?\Z")]
    | Annotated[int, Meta(ge=0, le=2**62)]
    | Annotated[float, Meta(ge=0, le=1e6)],
    Meta(description="a quantity such as 100m or 64Mi"),
]
_Namespaces = Annotated[
    tuple[Annotated[str, Meta(pattern=r"^(\*|[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)\Z")], ...],
    Meta(description='a list of namespace names, or ["*"]'),
]
_Denied = Annotated[tuple[NamespaceName, ...], Meta(description="a list of namespace names")]
_SharedNames = Annotated[
    tuple[Annotated[str, Meta(pattern=r"^(\*|[A-Za-z0-9][-._A-Za-z0-9]{0,252})\Z")], ...],
    Meta(description='a list of names of services, or ["*"]'),
]
_Labels = Annotated[dict[str, str], Meta(description="a mapping of labels")]
_Choice = Annotated[bool | None, Meta(description="true or false")]


class Resources(View, frozen=True):
    cpu_request: _Quantity = ""
    cpu_limit: _Quantity = ""
    memory_request: _Quantity = ""
    memory_limit: _Quantity = ""


# The requests are what `make bench BENCH=injected` measures, rounded up.
class ProxyResources(Resources, frozen=True):
    cpu_request: _Quantity = "10m"
    memory_request: _Quantity = "64Mi"


class RelayResources(Resources, frozen=True):
    cpu_request: _Quantity = "5m"
    memory_request: _Quantity = "20Mi"
    memory_limit: _Quantity = "150Mi"


class InitResources(Resources, frozen=True):
    """InitResources holds the resources of mesh's init containers.

    consul-k8s also limits the CPU to 50m, under which Python would take seconds to start.
    """

    cpu_request: _Quantity = "50m"
    memory_request: _Quantity = "64Mi"
    memory_limit: _Quantity = "150Mi"


class Metrics(View, frozen=True):
    enabled: Switch = False
    merging: Switch = False
    merged_port: _HighPort = 20100
    scrape_port: _HighPort = 20200
    scrape_path: _Path = "/metrics"


class MeshSettings(FeatureSettings, frozen=True):
    consul_address: _Address = None
    backend: Backend = "catalog"
    proxy: Proxy = "builtin"

    ca_certificate: _Pem = ""
    tls_server_name: _Name = ""
    token_file: _Text = ""
    auth_method: _Name = ""
    agent_port: _AgentPort = None
    grpc_port: _Port = 8502
    agent_labels: _Labels = {}
    cluster_id: _Name = ""
    sweep_seconds: PositiveSeconds = 60

    default_inject: Switch = False
    allow_namespaces: _Namespaces = ("*",)
    deny_namespaces: _Denied = ()
    transparent_proxy: _Choice = None
    enterprise: Switch = False
    inbound: Literal["closed", "open"] = "closed"
    shared_names: _SharedNames = ()

    init_image: _Image = "localhost/podsteward:dev"
    consul_image: _MatchedImage = ""
    envoy_image: _MatchedImage = ""
    dataplane_image: _MatchedImage = ""
    init_seconds: PositiveSeconds = 120
    envoy_extra_args: _Text = ""
    init_resources: InitResources = InitResources()
    relay_resources: RelayResources = RelayResources()
    proxy_resources: ProxyResources = ProxyResources()
    metrics: Metrics = Metrics()
    cluster_domain: _Domain = "cluster.local"

    def for_servers(self, version: str) -> Self:
        """Return these settings with each image that is unset chosen for this version of Consul."""
        chosen = images.suiting(version, self.consul_image)
        return replace(
            self,
            consul_image=self.consul_image or chosen.consul,
            envoy_image=self.envoy_image or chosen.envoy,
            dataplane_image=self.dataplane_image or chosen.dataplane,
        )

    @property
    def needs_version(self) -> bool:
        """Return whether an image that the proxy takes is left to the servers' version."""
        used = {"builtin": [self.consul_image], "envoy": [self.consul_image, self.envoy_image]}
        return not all(used.get(self.proxy, [self.dataplane_image]))

    def conflict(self) -> tuple[str, str] | None:
        if self.proxy == "envoy":
            return images.envoy_conflict(self.consul_image, self.envoy_image, self.backend)
        return (
            images.dataplane_conflict(self.dataplane_image) if self.proxy == "dataplane" else None
        )

    @property
    def outage_effect(self) -> str:
        """Say what an outage of Consul's servers does to calls. Empty if they go on."""
        if (self.proxy, self.backend) != ("builtin", "catalog"):
            return ""
        return "with the built-in proxy and no agents, no new call succeeds while Consul is down"

    def mode_in(self, namespace: str) -> Mode:
        return super().mode_in(namespace) if self.consul_address else "off"

    def missing(self) -> str:
        return "" if self.consul_address else "mesh is off, as no mesh.consulAddress is set"

    def cluster(self, kube_system: Object) -> str:
        """Return the ID that marks this cluster's entries in Consul.

        Kubernetes gives a cluster no name, but kube-system lives exactly as long as it does.
        """
        return self.cluster_id or kube_system.uid

    @property
    def server_url(self) -> str:
        address = (self.consul_address or "").removesuffix("/")
        if "://" not in address:
            address = f"{'https' if self.ca_certificate else 'http'}://{address}"
        url = urlsplit(address)
        return address if url.port else f"{address}:{_API_PORTS[url.scheme]}"

    def agent_url(self, host: str) -> str:
        scheme = self.server_url.partition(":")[0]
        host = f"[{host}]" if ":" in host else host
        return f"{scheme}://{host}:{self.agent_port or _API_PORTS[scheme]}"

    @property
    def agent_selector(self) -> dict[str, str]:
        return self.agent_labels or {"app": "consul", "component": "client", "release": "consul"}
