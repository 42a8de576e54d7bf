"""The command line of each kind of proxy."""

from dataclasses import dataclass, field

from podsteward.core.objects import Json
from podsteward.core.pod import Pod
from podsteward.core.text import quoted
from podsteward.features.mesh import images, keys
from podsteward.features.mesh.rules.annotations import Annotations, BadAnnotation
from podsteward.features.mesh.rules.member import Member, service_account_of
from podsteward.features.mesh.rules.upstreams import KEY, Upstream
from podsteward.features.mesh.settings import MeshSettings

CONSUL = f"{keys.FOLDER}/consul"
BOOTSTRAP = f"{keys.FOLDER}/envoy-bootstrap.yaml"
CA_FILE = f"{keys.FOLDER}/consul-ca.pem"

# Annotation, then the flag of `consul connect envoy` and that of the dataplane, which has one
# flag for a file or a folder of CAs.
_METRICS_TLS = (
    ("prometheus-ca-file", "-prometheus-ca-file", "-telemetry-prom-ca-certs-path"),
    ("prometheus-ca-path", "-prometheus-ca-path", "-telemetry-prom-ca-certs-path"),
    ("prometheus-cert-file", "-prometheus-cert-file", "-telemetry-prom-cert-file"),
    ("prometheus-key-file", "-prometheus-key-file", "-telemetry-prom-key-file"),
)
_NO_METRICS = "Consul's built-in proxy has none"
_LIFECYCLE = "sidecar-proxy-lifecycle-"
_ENVOY_ADMIN_PORT = 19000


@dataclass(slots=True)
class Launch:
    image: str
    command: list[str]
    args: list[str]  # Plain text: the caller escapes it.
    env: list[Json] = field(default_factory=list)
    bootstrap_args: list[str] = field(default_factory=list)  # For `consul connect envoy`.
    scrape_path: str = ""
    warnings: list[str] = field(default_factory=list)


def builtin(member: Member, annotations: Annotations, settings: MeshSettings) -> Launch:
    """Describe how Consul's built-in proxy starts.

    Its service's name may be unknown until the pod is registered, so our launcher adds that.
    """
    which = [f"--index={member.index}"] if member.index else []
    command = ["podsteward", "connect-proxy", *which, "--", CONSUL, "connect", "proxy"]
    launch = Launch(settings.init_image, command, [])
    if annotations.switch("enable-metrics", settings.metrics.enabled):
        launch.warnings.append(f"metrics are not exposed: {_NO_METRICS}")
    if "prometheus-scrape-port" in annotations.values:
        launch.warnings.append(f"{keys.PREFIX}prometheus-scrape-port has no effect: {_NO_METRICS}")
    from_flags = settings.backend == "catalog"  # It can fetch its set-up only from an agent.
    if from_flags:
        launch.args += [f"-listen=:{member.proxy_port}", f"-service-addr=127.0.0.1:{member.port}"]
    if from_flags and member.proxy_config:
        launch.warnings.append(f"{keys.PREFIX}proxy-config-map has no effect without an agent")
    flagged: set[str] = set()  # Its flags hold one upstream of each name, of whatever type.
    for item, upstream in member.listeners.items():
        if not supports_upstream(upstream, settings) or upstream.destination_name in flagged:
            launch.warnings.append(
                f"{KEY}: the built-in proxy cannot reach {quoted(item)}; see docs/mesh.md"
            )
        elif from_flags:
            flagged.add(upstream.destination_name)
            suffix = ".query" if upstream.destination_type == "prepared_query" else ""
            place = f"{upstream.local_bind_address or '127.0.0.1'}:{upstream.local_bind_port}"
            launch.args.append(f"-upstream={upstream.destination_name}{suffix}:{place}")
    return launch


def supports_upstream(upstream: Upstream, settings: MeshSettings) -> bool:
    if settings.proxy != "builtin":
        return True
    if upstream.needs_envoy:
        return False
    return settings.backend == "agent" or not (
        upstream.datacenter
        or upstream.destination_namespace
        or "." in upstream.destination_name
        or ":" in upstream.local_bind_address
    )


def envoy(member: Member, annotations: Annotations, settings: MeshSettings) -> Launch:
    bootstrap = keys.numbered(BOOTSTRAP.removesuffix(".yaml"), member.index) + ".yaml"
    launch = Launch(settings.envoy_image, ["envoy"], ["--config-path", bootstrap])
    if member.index:  # Two Envoys in one pod may share neither their memory nor this port.
        launch.args += ["--base-id", str(member.index)]
        launch.bootstrap_args.append(f"-admin-bind=127.0.0.1:{_ENVOY_ADMIN_PORT + member.index}")
    extra = annotations.words("envoy-extra-args", settings.envoy_extra_args)
    concurrency = _concurrency(annotations)
    if not any(word.startswith("--concurrency") for word in extra):  # Envoy takes it only once.
        launch.args += ["--concurrency", str(concurrency)]
    launch.args += extra
    if member.scrape_port:
        launch.scrape_path = annotations.path(
            "prometheus-scrape-path", settings.metrics.scrape_path
        )
        if launch.scrape_path != "/metrics":  # Older Consuls do not know the flag.
            launch.bootstrap_args.append(f"-prometheus-scrape-path={launch.scrape_path}")
        launch.bootstrap_args += _metrics_tls(annotations, column=1)
        if annotations.switch("enable-metrics-merging", settings.metrics.merging):
            launch.warnings.append("metrics are not merged: that takes mesh.proxy: dataplane")
    return launch


def dataplane(member: Member, annotations: Annotations, settings: MeshSettings) -> Launch:
    scheme, _, place = settings.server_url.partition("://")
    args = [
        f"-addresses={place.rpartition(':')[0].strip('[]')}",
        f"-grpc-port={settings.grpc_port}",
        f"-proxy-service-id-path={keys.FOLDER}/{keys.numbered('proxyid', member.index)}",
        "-log-level=info",
        "-log-json=false",
        f"-envoy-concurrency={_concurrency(annotations)}",
    ]
    if scheme == "http":
        args.append("-tls-disabled")
    args += [f"-ca-certs={CA_FILE}"] if settings.ca_certificate else []
    args += [f"-tls-server-name={settings.tls_server_name}"] if settings.tls_server_name else []
    if settings.auth_method:
        args += [
            "-credential-type=login",
            f"-login-auth-method={settings.auth_method}",
            f"-login-bearer-token-path={keys.LOGIN_FOLDER}/{login_file(member, annotations.pod)}",
        ]
    if member.index:
        args.append(f"-envoy-admin-bind-port={_ENVOY_ADMIN_PORT + member.index}")
    args += _lifecycle(member, annotations, settings)
    suffix = "-virtual" if settings.backend == "catalog" else ""
    env = {
        "TMPDIR": keys.FOLDER,
        "DP_SERVICE_NODE_NAME": f"$(NODE_NAME){suffix}",
        "DP_CREDENTIAL_LOGIN_META1": "pod=$(POD_NAMESPACE)/$(POD_NAME)",
        "DP_CREDENTIAL_LOGIN_META2": "pod-uid=$(POD_UID)",
        "DP_CREDENTIAL_LOGIN_META3": f"managed-by={keys.US}",
    }
    launch = Launch(
        settings.dataplane_image, [], args, [{"name": k, "value": v} for k, v in env.items()]
    )
    if member.scrape_port:
        launch.scrape_path = annotations.path(
            "prometheus-scrape-path", settings.metrics.scrape_path
        )
        args.append(f"-telemetry-prom-scrape-path={launch.scrape_path}")
        args += _metrics_tls(annotations, column=2) + _merging(member, annotations, settings)
    if extra := annotations.words("envoy-extra-args", settings.envoy_extra_args):
        args += ["--", *extra]
    return launch


def login_file(member: Member, pod: Pod) -> str:
    """Name the file with the token of the service account that has this service's name."""
    own = member.service in ("", service_account_of(pod))
    return "token" if own else f"token-of-{member.service}"


def _concurrency(annotations: Annotations) -> int:
    return annotations.number("consul-envoy-proxy-concurrency", 2, most=1024)


def _metrics_tls(annotations: Annotations, *, column: int) -> list[str]:
    paths = [annotations.path(row[0]) for row in _METRICS_TLS]
    given = [(row, path) for row, path in zip(_METRICS_TLS, paths, strict=True) if path]
    if given and not (any(paths[:2]) and all(paths[2:])):
        expected = "a CA (prometheus-ca-file or -ca-path), a -cert-file and a -key-file together"
        raise BadAnnotation(given[0][0][0], given[0][1], expected)
    flags = {row[column]: path for row, path in given}
    if len(flags) < len(given):
        raise BadAnnotation(given[0][0][0], given[0][1], "it or prometheus-ca-path, and not both")
    return [f"{flag}={path}" for flag, path in flags.items()]


def _merging(member: Member, annotations: Annotations, settings: MeshSettings) -> list[str]:
    if not annotations.switch("enable-metrics-merging", settings.metrics.merging):
        return []
    merged = annotations.port("merged-metrics-port", settings.metrics.merged_port, least=1024)
    port = annotations.port("service-metrics-port", member.port)
    url = f"http://127.0.0.1:{port}{annotations.path('service-metrics-path', '/metrics')}"
    flags = [f"-telemetry-prom-merge-port={merged}", f"-telemetry-prom-service-metrics-url={url}"]
    return flags if port else []


def _lifecycle(member: Member, annotations: Annotations, settings: MeshSettings) -> list[str]:
    port = annotations.port(f"{_LIFECYCLE}graceful-port", 20600) + member.index
    args = [f"-graceful-port={port}"]
    if not annotations.switch("enable-sidecar-proxy-lifecycle", False):
        return args
    if annotations.switch(f"enable-{_LIFECYCLE}shutdown-drain-listeners", False):
        args.append("-shutdown-drain-listeners")
    version = images.version_of(settings.dataplane_image, "consul-dataplane")
    for end in ("shutdown",) if version and version < (1, 3, 0) else ("shutdown", "startup"):
        seconds = annotations.number(f"{_LIFECYCLE}{end}-grace-period-seconds", 0)
        path = annotations.path(f"{_LIFECYCLE}graceful-{end}-path", f"/graceful_{end}")
        args += [f"-{end}-grace-period-seconds={seconds}", f"-graceful-{end}-path={path}"]
    return args


LAUNCHES = {"builtin": builtin, "envoy": envoy, "dataplane": dataplane}
