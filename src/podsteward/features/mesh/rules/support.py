"""What mesh cannot do. No annotation is dropped in silence."""

from collections.abc import Iterator, Mapping

from podsteward.core.review import Draft
from podsteward.core.text import nearest, quoted
from podsteward.features.mesh import keys
from podsteward.features.mesh.rules.annotations import FALSE, Annotations, Unsupported
from podsteward.features.mesh.settings import MeshSettings

MAX_WARNINGS = 10
PLAINTEXT = (
    "no transparent proxy: Services dialled by name are reached in plaintext, outside the mesh; "
    f'list them in {keys.DIAL}, and set {keys.TRANSPARENT_PROXY}: "false"'
)


def _all(why: str, names: str) -> dict[str, str]:
    return dict.fromkeys(names.split(), why)


# Why an annotation that injection did not read has no effect.
IDLE = {
    **_all("consul-k8s has retired it", "connect-service-protocol connect-sync-period"),
    **_all(
        "there is no transparent proxy",
        "transparent-proxy-exclude-outbound-ports transparent-proxy-exclude-outbound-cidrs "
        "transparent-proxy-exclude-uids transparent-proxy-overwrite-probes",
    ),
    **_all(f"the pod lacks {keys.INBOUND}: closed", "transparent-proxy-exclude-inbound-ports"),
    **_all(
        "podsteward does not support it",
        "use-proxy-health-check sidecar-proxy-liveness-failure-seconds",
    ),
    **_all("the proxy is always a native sidecar", "enable-consul-dataplane-as-sidecar"),
    **_all("the proxy is not Envoy", "envoy-extra-args consul-envoy-proxy-concurrency"),
    **_all(
        "the proxy exposes no metrics",
        "prometheus-scrape-path prometheus-ca-file prometheus-ca-path prometheus-cert-file "
        "prometheus-key-file enable-metrics-merging",
    ),
    **_all(
        "metrics are not merged", "merged-metrics-port service-metrics-port service-metrics-path"
    ),
    **_all(
        "it takes the dataplane, with its lifecycle on",
        "enable-sidecar-proxy-lifecycle enable-sidecar-proxy-lifecycle-shutdown-drain-listeners "
        "sidecar-proxy-lifecycle-shutdown-grace-period-seconds "
        "sidecar-proxy-lifecycle-startup-grace-period-seconds sidecar-proxy-lifecycle-graceful-port "
        "sidecar-proxy-lifecycle-graceful-shutdown-path sidecar-proxy-lifecycle-graceful-startup-path",
    ),
}
_COMMON = (
    "connect-inject connect-service connect-service-port connect-service-upstreams "
    "kubernetes-service service-tags transparent-proxy enable-metrics sidecar-proxy-cpu-request "
    "sidecar-proxy-cpu-limit sidecar-proxy-memory-request sidecar-proxy-memory-limit"
)
_BOOLEANS = (
    "transparent-proxy-overwrite-probes",
    "use-proxy-health-check",
    "enable-metrics-merging",
    "enable-sidecar-proxy-lifecycle",
    "enable-consul-dataplane-as-sidecar",
)


def check_pod(pod: Draft, annotations: Annotations) -> None:
    if pod.spec.windows:
        raise Unsupported(f'the proxy does not run on Windows; set {keys.INJECT}: "false"')
    if pod.spec.host_network:
        raise Unsupported(
            "with hostNetwork, every process on the node could use this pod's upstreams; "
            f'drop it, or set {keys.INJECT}: "false"'
        )
    contexts = [each.security_context for each in (*pod.spec.containers, *pod.spec.init_containers)]
    if any(each.run_as_user == keys.PROXY_USER for each in (pod.spec.security_context, *contexts)):
        raise Unsupported(f"runAsUser {keys.PROXY_USER} is the proxy's; choose another user")
    if annotations.switch("consul-dns", False):
        raise Unsupported(
            f"annotation {keys.PREFIX}consul-dns needs transparent proxy, which is not supported; "
            "remove it, and list the pod's upstreams"
        )
    if annotations.name("consul-namespace") not in ("", "default"):
        raise Unsupported(
            f"annotation {keys.PREFIX}consul-namespace is not supported, and the pod would get "
            "the identity of a service in the default namespace; remove it"
        )


def check_transparency(
    annotations: Annotations, namespace_labels: Mapping[str, str], settings: MeshSettings
) -> list[str]:
    """Refuse a pod that asks for transparent proxy, and warn one that may expect it.

    The pod's word beats its namespace's, and that beats the configuration's.
    """
    own = annotations.switch("transparent-proxy", None)
    label = namespace_labels.get(keys.TRANSPARENT_PROXY)
    if own is not None:
        asker = "the pod's annotation" if own else ""
    elif label is not None:
        asker = "" if label in FALSE else "the namespace's label"
    else:
        asker = "the configuration" if settings.transparent_proxy else ""
    if asker:
        raise Unsupported(
            f"transparent proxy is not supported, and {asker} asks for it; list the Services "
            f'that the pod dials in {keys.DIAL}, and set {keys.TRANSPARENT_PROXY}: "false"'
        )
    knows = False in (own, settings.transparent_proxy) or keys.DIAL in annotations.values
    return [] if knows else [PLAINTEXT]


def unread_warnings(annotations: Annotations) -> Iterator[str]:
    """Yield a warning for each annotation that injection has not read. Call it after all reads."""
    unread = list(annotations.unread)
    for name in unread[:MAX_WARNINGS]:
        if name in _BOOLEANS and annotations.switch(name, None) == name.endswith("as-sidecar"):
            continue  # It asks for what we do anyway.
        if name in IDLE:
            yield f"{keys.PREFIX}{name} has no effect: {IDLE[name]}"
        else:
            close = nearest(name, (*_COMMON.split(), *IDLE), cutoff=0.8)
            hint = f"did you mean {close}?" if close else "podsteward does not know it"
            yield f"{quoted(keys.PREFIX + name, limit=100)} has no effect; {hint}"
    if rest := unread[MAX_WARNINGS:]:
        yield f"{len(rest)} more annotations under {keys.PREFIX} have no effect"
