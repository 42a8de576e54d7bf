"""Our own parsers, on valid text, on text with one slip, and on text made of its pieces."""

import json

import msgspec
from hypothesis import strategies as st

from podsteward.core.objects import Object
from podsteward.core.patch import Prepend
from podsteward.core.quantity import BadQuantity, amount, parse_quantity
from podsteward.core.review import Draft
from podsteward.core.verdict import Allow
from podsteward.features.liveness.rules.kubelet import NameValue, expand
from podsteward.features.liveness.rules.probe import (
    BadProbe,
    encode_probes,
    parse_probe,
    stored_probes,
)
from podsteward.features.mesh.rules.annotations import Annotations, BadAnnotation
from podsteward.features.mesh.rules.inject import Injector
from podsteward.features.mesh.rules.sidecar import literal
from podsteward.features.mesh.rules.support import IDLE
from podsteward.features.mesh.rules.upstreams import read_upstreams
from podsteward.features.mesh.settings import MeshSettings
from tests.support.fuzzing import fuzzed
from tests.support.objects import pod

C = "consul.hashicorp.com/"
SPEC = {"containers": [{"name": "app", "ports": [{"name": "http", "containerPort": 80}]}]}


def made_of(pieces, most=12):
    return st.lists(st.sampled_from([*pieces.split(), " ", "\n"]), max_size=most).map("".join)


def one_of(words):
    """One of these words, where `-` is nothing."""
    return st.sampled_from(["" if word == "-" else word for word in words.split()])


def joined(*parts):
    return st.tuples(*parts).map("".join)


def mostly(valid, pieces):
    """Valid text, or that with a piece put in at some place, or pieces alone."""
    slipped = st.builds(
        lambda text, at, piece: text[:at] + piece + text[at:],
        valid,
        st.integers(0, 30),
        made_of(pieces, 2),
    )
    return st.sampled_from([valid, valid, slipped, made_of(pieces)]).flatmap(lambda each: each)


QUANTITIES = joined(
    one_of("- - +"),
    one_of("0 1 25 999999999999999999999 1.5 .001 7. 9223372036854775807"),
    one_of("- n u m k M G E Ki Mi Ei e3 E-2 e+30 e999999999"),
)


@fuzzed(
    mostly(QUANTITIES, "0 1 9 . + - e E i m n u k K M G Ki Ei _ / \u0661 inf nan"),
    reaching={"bounded": 0.3, "capped": 0.05, "refused": 0.1},
)
def test_a_quantity_is_refused_or_bounded(text):
    try:
        exact, whole = parse_quantity(text), amount("memory", text)
    except BadQuantity:
        return "refused"
    assert text.isascii() and text == text.strip()
    assert min(exact, 2**63 - 1) <= whole < min(exact, 2**63 - 1) + 1
    return "bounded capped" if exact > whole else "bounded"


UPSTREAM = joined(
    one_of(
        "db api web-1 cache db.svc api.svc.east.dc db.svc.far.peer db.svc.a.ns prepared_query:q"
    ),
    st.integers(1, 9).map(":{}000".format) | st.just(":http"),
    one_of("- - - - :east :dc=west :localBindAddress=::1"),
)


@fuzzed(
    mostly(
        st.lists(UPSTREAM, min_size=1, max_size=3).map(", ".join),
        "db . svc dc peer ns ap : :1 , 2 http ? = & ; port prepared_query localBindAddress ::1 $ é",
    ),
    st.booleans(),
    reaching={"read": 0.2, "several": 0.05, "refused": 0.1},
)
def test_upstreams_are_refused_or_fit_for_consul(text, enterprise):
    annotations = Annotations(pod(spec=SPEC, annotations={C + "connect-service-upstreams": text}))
    try:
        found = list(read_upstreams(annotations, enterprise=enterprise, taken={}).values())
    except BadAnnotation:
        return "refused"
    assert len(found) == (text.count(",") + 1 if text.strip() else 0)
    assert len({each.local_bind_port for each in found} - {0}) == len(found)
    assert all(each.destination_name[0].isalnum() for each in found)
    return ("empty", "read", "read several")[min(len(found), 2)]


def as_the_kubelet_expands(text, values):
    """One character at a time, from the rules in Kubernetes' manual."""
    out, at = "", 0
    while at < len(text):
        end = text.find(")", at) if text[at : at + 2] == "$(" else -1
        if text[at : at + 2] == "$$":
            out, at = out + "$", at + 2
        elif end > 0:
            out, at = out + values.get(text[at + 2 : end], text[at : end + 1]), end + 1
        else:
            out, at = out + text[at], at + 1
    return out


@fuzzed(made_of("$ $ ( ) $( A B x $(A) $(B)"), reaching={"expanded": 0.2})
def test_variables_expand_as_for_the_kubelet_and_escaped_text_does_not(text):
    values = {"A": "$(B)$$", "B": "b"}
    env = [NameValue(*each) for each in values.items()]
    assert expand(text, env) == as_the_kubelet_expands(text, values)
    assert expand(literal(text), env) == text
    return "kept" if expand(text, env) == text else "expanded"


FIELDS = (
    "exec command httpGet path port host scheme httpHeaders name value tcpSocket grpc service "
    "periodSeconds successThreshold terminationGracePeriodSeconds livenessProbe"
)
LEAVES = st.sampled_from(
    [None, True, -1, 0, 1, 80, 2**31, 2**70, 1.5, "", "http", "HTTPS", "<&>", "\ud800"]
)
VALUES = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(FIELDS.split()), inner, max_size=2)
    ),
    max_leaves=5,
)
WORDS = one_of("- a /x?y <&> é \u2028 $(A)")
PORTS = st.sampled_from([1, 8080, 65535, "http"])
HANDLERS = st.one_of(
    st.fixed_dictionaries({name: st.fixed_dictionaries(needed, optional=optional)})
    for name, needed, optional in (
        ("exec", {"command": st.lists(WORDS, min_size=1, max_size=3)}, {}),
        ("tcpSocket", {"port": PORTS}, {}),
        ("grpc", {"port": st.just(9090)}, {"service": WORDS | st.none()}),
        (
            "httpGet",
            {"port": PORTS},
            {
                "path": WORDS,
                "scheme": one_of("- HTTP HTTPS"),
                "httpHeaders": st.lists(
                    WORDS.map(lambda v: {"name": "X-A", "value": v}), max_size=2
                ),
            },
        ),
    )
)
TIMING = st.dictionaries(
    one_of("periodSeconds timeoutSeconds failureThreshold initialDelaySeconds"),
    st.sampled_from([0, 1, 30, 2**31 - 1]),
)


@fuzzed(
    HANDLERS,
    TIMING,
    one_of("none none none inside beside cut"),
    st.dictionaries(one_of(FIELDS), VALUES, min_size=1, max_size=1),
    reaching={"same": 0.3, "refused": 0.1},
)
def test_a_stored_probe_is_refused_or_reads_back_the_same(handler, timing, damage, stray):
    if damage == "inside":
        handler = {kind: fields | stray for kind, fields in handler.items()}
    probe = handler | timing | (stray if damage == "beside" else {})
    text = json.dumps([{"name": "a", "livenessProbe": probe}])[: -1 if damage == "cut" else None]

    def read(text):
        key = "apps.kruise.io/container-probe-context"
        return parse_probe(stored_probes(pod(annotations={key: text}))["a"])

    try:
        first = read(text)
    except BadProbe:
        assert damage != "none"
        return "refused"
    assert read(encode_probes({"a": first})) == first
    return "same"


NAMES = (
    "connect-service connect-service-port service-tags service-meta-a service-meta- enable-metrics "
    "sidecar-proxy-cpu-limit sidecar-proxy-cpu-request consul-sidecar-user-volume proxy-config-map "
    "consul-sidecar-user-volume-mount connect-inject-mount-volume sidecar-probe-period-seconds"
)


IN_COMMANDS = (
    "envoy-extra-args prometheus-scrape-path prometheus-ca-file prometheus-cert-file "
    "prometheus-key-file service-metrics-path sidecar-proxy-lifecycle-graceful-shutdown-path"
)
ODD = """true 1 0 2000 1e999 http app / , \\ ' $(A) [ ] { } [{"name":"a"}] {"a":1e999} "\\ud800" """
SWITCHES = {"connect-inject": "true", "enable-metrics": "true", "connect-service-port": "http"}


@fuzzed(
    one_of("builtin envoy envoy dataplane dataplane"),
    st.dictionaries(one_of(IN_COMMANDS), one_of("/$(A) /$$(A) /a$(A)$ /plain"), max_size=2),
    st.dictionaries(st.sampled_from([*NAMES.split(), *IDLE]), made_of(ODD, 3), max_size=2),
    reaching={"injected": 0.2, "escaped": 0.03, "refused": 0.1},
)
def test_no_consul_annotation_crashes_admission_or_reaches_a_command_unescaped(proxy, texts, odd):
    given = {C + name: value for name, value in (odd | texts | SWITCHES).items()}
    verdict = Injector(MeshSettings("c", proxy=proxy)).admit(
        pod(kind=Draft, spec=SPEC, annotations=given), Object()
    )
    if not isinstance(verdict, Allow):
        return "refused"
    values = (v for e in verdict.edits for v in (e.values if isinstance(e, Prepend) else [e.value]))
    added = (msgspec.json.decode(msgspec.json.encode(each)) for each in values)
    arguments = [arg for each in added if isinstance(each, dict) for arg in each.get("args", ())]
    expanded = " ".join(expand(each, [NameValue("A", "secret")]) for each in arguments)
    assert arguments and "secret" not in expanded
    return "injected escaped" if "$(A)" in expanded else "injected"
