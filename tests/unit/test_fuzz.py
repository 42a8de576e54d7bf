"""Our own parsers, on text made of their own pieces. FUZZ=100000 looks harder."""

import json
import os
from contextlib import suppress

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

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
from tests.support.objects import pod

fuzz = settings(max_examples=int(os.environ.get("FUZZ", 300)))
C = "consul.hashicorp.com/"
SPEC = {"containers": [{"name": "app", "ports": [{"name": "http", "containerPort": 80}]}]}


def made_of(pieces, most=12):
    return st.lists(st.sampled_from([*pieces.split(), " ", "\n"]), max_size=most).map("".join)


@fuzz
@given(made_of("0 1 9 999999999999999999999 . + - e E i m n u k K M G Ki Ei _ / \u0661 inf nan"))
def test_a_quantity_is_refused_or_bounded(text):
    with suppress(BadQuantity):
        exact = parse_quantity(text)
        assert text.isascii() and text == text.strip()
        assert min(exact, 2**63 - 1) <= amount("memory", text) < min(exact, 2**63 - 1) + 1


@fuzz
@given(
    made_of(
        "db . svc dc peer ns ap : : :1 , 2 http ? = & ; port prepared_query localBindAddress ::1 $ é"
    ),
    st.booleans(),
)
def test_upstreams_are_refused_or_fit_for_consul(text, enterprise):
    annotations = Annotations(pod(spec=SPEC, annotations={C + "connect-service-upstreams": text}))
    with suppress(BadAnnotation):
        found = list(read_upstreams(annotations, enterprise=enterprise, taken={}).values())
        assert len(found) == (text.count(",") + 1 if text.strip() else 0)
        assert len({each.local_bind_port for each in found} - {0}) == len(found)
        assert all(each.destination_name[0].isalnum() for each in found)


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


@fuzz
@given(made_of("$ $ ( ) $( A B x"))
def test_variables_expand_as_for_the_kubelet_and_escaped_text_does_not(text):
    values = {"A": "$(B)$$", "B": "b"}
    env = [NameValue(*each) for each in values.items()]
    assert expand(text, env) == as_the_kubelet_expands(text, values)
    assert expand(literal(text), env) == text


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
HANDLERS = [{"exec": {"command": ["a"]}}, {"httpGet": {"port": 1}}, {"grpc": {"port": 1}}, {}]


@fuzz
@given(
    st.sampled_from(HANDLERS),
    st.sampled_from(FIELDS.split()),
    VALUES,
    st.booleans(),
    st.integers(0, 3),
)
def test_a_stored_probe_is_refused_or_reads_back_the_same(handler, field, value, inside, cut):
    probe = (
        {k: v | {field: value} for k, v in handler.items()} if inside else handler | {field: value}
    )
    text = json.dumps([{"name": "a", "livenessProbe": probe}])
    key = "apps.kruise.io/container-probe-context"
    try:
        first = parse_probe(
            stored_probes(pod(annotations={key: text[: -1 if cut == 3 else None]}))["a"]
        )
    except BadProbe:
        return
    assert (
        parse_probe(stored_probes(pod(annotations={key: encode_probes({"a": first})}))["a"])
        == first
    )


NAMES = (
    "connect-service connect-service-port service-tags service-meta-a service-meta- enable-metrics "
    "sidecar-proxy-cpu-limit sidecar-proxy-cpu-request consul-sidecar-user-volume proxy-config-map "
    "consul-sidecar-user-volume-mount connect-inject-mount-volume sidecar-probe-period-seconds"
)


@fuzz
@given(
    st.sampled_from(["builtin", "envoy", "dataplane"]),
    st.dictionaries(
        st.sampled_from([*NAMES.split(), *IDLE]),
        made_of(
            """true 1 0 2000 1e999 http app / , \\ ' $(A) [ ] { } [{"name":"a"}] {"a":1e999} "\\ud800" """,
            3,
        ),
        max_size=3,
    ),
)
def test_no_consul_annotation_crashes_admission_or_reaches_a_command_unescaped(proxy, annotations):
    given = {C + k: v for k, v in annotations.items()} | {C + "connect-inject": "true"}
    verdict = Injector(MeshSettings("c", proxy=proxy)).admit(
        pod(kind=Draft, spec=SPEC, annotations=given), {}
    )
    for edit in verdict.edits if isinstance(verdict, Allow) else ():
        value = msgspec.json.decode(msgspec.json.encode(edit.value))
        for argument in value.get("args", ()) if isinstance(value, dict) else ():
            assert "secret" not in expand(argument, [NameValue("A", "secret")])
