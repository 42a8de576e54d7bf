"""What admission would do to manifests, with no cluster."""

import copy
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import msgspec

from podsteward.core.documents import Document, Path
from podsteward.core.objects import Json, Metadata, Object, View
from podsteward.core.patch import apply_patch
from podsteward.core.pod import Named, Pod
from podsteward.core.review import Draft, GroupResource, Request
from podsteward.core.text import nearest
from podsteward.kube.resources import NAMESPACES
from podsteward.manager.admission import build_pipeline
from podsteward.manager.config import Config, inheritance
from podsteward.manager.features import FEATURES
from podsteward.manager.near_misses import misplaced
from podsteward.ops.files import Item, cluster_of, items_of
from podsteward.runtime.feature import Inherited
from podsteward.runtime.pipeline import Pipeline
from podsteward.workloads.kinds import KINDS, Kind

# By API group and kind: where the pod is, and what kind its controller will be.
_PODS: dict[tuple[str, str], tuple[Path, Kind | None]] = {
    ("", "Pod"): ((), None),
    ("", "PodTemplate"): (("template",), None),
    **{name: (kind.template, kind.makes or kind) for name, kind in KINDS.items()},
}
_READ = (
    *_PODS,
    ("", "Service"),
    ("policy", "PodDisruptionBudget"),
    ("autoscaling", "HorizontalPodAutoscaler"),
)


class _ContainerLists(View, frozen=True):
    env: tuple[Named, ...] = ()
    volume_mounts: tuple[Named, ...] = ()


class _SpecLists(View, frozen=True):
    containers: tuple[_ContainerLists, ...] = ()
    init_containers: tuple[_ContainerLists, ...] = ()
    volumes: tuple[Named, ...] = ()


class _Lists(View, frozen=True):
    """_Lists checks the lists that admission appends to unread, as the API server would have."""

    spec: _SpecLists = _SpecLists()


@dataclass(slots=True)
class Previewed:
    before: Json
    after: Json
    warnings: list[str] = field(default_factory=list)
    held: str = ""  # A refusal that lasts only until the pod's group is admitted.
    refusal: str = ""
    notes: list[str] = field(default_factory=list)

    @property
    def title(self) -> str:
        metadata = self.before.get("metadata", {})
        return f"{self.before['kind']}/{metadata.get('name') or metadata.get('generateName', '')}"


async def preview(
    documents: Iterable[Document], config: Config, *, namespace: str
) -> list[Previewed]:
    """Admit each manifest. The other objects among them stand in for the cluster's."""
    items = items_of(documents)
    cluster = cluster_of(items, namespace)
    pipeline = build_pipeline(config, cluster, previewing=True)
    inherited = Inherited(inheritance(), cluster.store(NAMESPACES, Object))
    return [await _admit(item, pipeline, inherited, namespace, config) for item in items]


async def _admit(
    item: Item, pipeline: Pipeline, inherited: Inherited, namespace: str, config: Config
) -> Previewed:
    outer = item.decode(item.value, Object)
    result = Previewed(item.value, copy.deepcopy(item.value))
    if (kind := item.kind) == ("", NAMESPACES.kind):
        draft, resource = (
            Draft(item.decode(item.value, Draft).metadata),
            GroupResource("", NAMESPACES.plural),
        )
        request = Request("preview", "CREATE", resource, namespace=outer.name, object=draft)
        result.warnings += (await pipeline.review("mutate", request)).warnings
        if outer.name in config.exempt and inheritance().defaults(outer):
            result.warnings.append(f"namespace {outer.name} is excluded from podsteward")
    if kind not in _PODS:
        check_spelling(item)
        match item.value:
            case {"spec": {"template": {"spec": {"containers": _}}}}:
                result.warnings.append("not a built-in workload, so its template is not previewed")
        return result
    at, controller = _PODS[kind]
    pod: Any = result.after
    for step in at:
        pod = pod.get(step) if isinstance(pod, dict) else None
    if not isinstance(pod, dict) or not item.decode(pod, Draft, at=at).spec.containers:
        raise item.document.problem(
            (*item.path, *at, "spec", "containers"), "a pod needs one at least"
        )

    item.decode(
        pod,
        _Lists,
        at=at,
        remedy="write a list of items that each have a name, such as [{name: a}]",
    )
    written = item.decode(pod, Object).metadata
    result.warnings += misplaced(written, outer.metadata) if at else ()
    for feature in FEATURES:
        result.warnings += feature.preview_warnings(config.of(feature), written)
    if (namespace := outer.namespace or namespace) in config.exempt:
        result.warnings.append(f"namespace {namespace} is excluded from podsteward")
    elif not (
        controller and controller.ends
    ):  # A Job's pods are neither drained nor restarted in place.
        labels = sorted(inherited(Pod(written), namespace).labels.keys() - written.labels.keys())
        result.notes += [f"it opts in by its namespace's label {label}" for label in labels]
    for phase in ("mutate", "validate"):
        draft = item.decode(_as_created(pod, controller), Draft, at=at)
        request = Request(
            "preview",
            "CREATE",
            namespace=namespace,
            name=outer.name,
            object=draft,
        )
        outcome = await pipeline.review(phase, request)
        result.warnings += outcome.warnings
        if denial := outcome.denial:
            if denial.until_admitted and controller:
                result.held = denial.message
            else:
                result.refusal = denial.message
            break
        if outcome.patch:
            pod.setdefault("metadata", {})
            apply_patch(pod, outcome.patch)
    return result


def check_spelling(item: Item) -> None:
    """Refuse a kind that is a built-in one that we read, misspelt.

    Custom kinds have a dot in their group, and may well be called Job or Service.
    """
    group, kind = item.kind
    is_custom = "." in group and group != "policy.k8s.io"
    for known_group, known in () if is_custom or item.kind in _READ else _READ:
        if nearest(unicodedata.normalize("NFKC", kind), [known], cutoff=0.85):
            version = f"{known_group}/{'v2' if known_group == 'autoscaling' else 'v1'}".lstrip("/")
            raise item.document.problem(
                (*item.path, "kind"), f"write apiVersion: {version}, kind: {known}"
            )


def _as_created(template: Json, controller: Kind | None) -> Json:
    if not controller:
        return template
    owner = msgspec.to_builtins(controller.reference(Object(Metadata(uid="of-the-owner"))))
    return template | {"metadata": template.get("metadata", {}) | {"ownerReferences": [owner]}}
