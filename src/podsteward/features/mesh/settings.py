"""Mesh's section of the configuration."""

from typing import Annotated, Literal, TypeAlias
from urllib.parse import urlsplit

from msgspec import Meta

from podsteward.core.objects import Object, View
from podsteward.core.settings import FeatureSettings, NamespaceName, PositiveSeconds, Switch
from podsteward.core.verdict import Mode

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
_Labels = Annotated[dict[str, str], Meta(description="a mapping of labels")]
_Choice = Annotated[bool | None, Meta(description="true or false")]


class ProxyResources(View, frozen=True):
    cpu_request: _Quantity = ""
    cpu_limit: _Quantity = ""
    memory_request: _Quantity = ""
    memory_limit: _Quantity = ""


class InitResources(ProxyResources, frozen=True):
    """InitResources holds the resources of mesh's init containers.

    consul-k8s also limits the CPU to 50m, under which Python would take seconds to start.
    """

    cpu_request: _Quantity = "50m"
    memory_request: _Quantity = "25Mi"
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

    init_image: _Image = "localhost/podsteward:dev"
    consul_image: _Image = "hashicorp/consul:1.7.3"
    envoy_image: _Image = "envoyproxy/envoy:v1.13.1"
    dataplane_image: _Image = "hashicorp/consul-dataplane:1.6"
    init_seconds: PositiveSeconds = 120
    envoy_extra_args: _Text = ""
    init_resources: InitResources = InitResources()
    proxy_resources: ProxyResources = ProxyResources()
    metrics: Metrics = Metrics()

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
