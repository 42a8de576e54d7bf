"""What admission would do to manifests, with no cluster."""

import copy
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import msgspec

from podsteward.core.documents import Document, Path
from podsteward.core.objects import Json, Object, View, without_nulls
from podsteward.core.patch import apply_patch
from podsteward.core.pod import Named
from podsteward.core.review import Draft, Request
from podsteward.core.text import nearest, quoted
from podsteward.manager.admission import build_pipeline
from podsteward.manager.config import Config
from podsteward.manager.features import FEATURES
from podsteward.manager.near_misses import misplaced
from podsteward.runtime.cluster import Cluster, Selection
from podsteward.runtime.pipeline import Pipeline
from podsteward.runtime.store import Store

T = TypeVar("T")

_TEMPLATE = ("spec", "template")
# By API group and kind: where the pod is, and what kind its controller will be.
_PODS: dict[tuple[str, str], tuple[Path, str]] = {
    ("", "Pod"): ((), ""),
    ("", "PodTemplate"): (("template",), ""),
    ("", "ReplicationController"): (_TEMPLATE, "v1 ReplicationController"),
    ("apps", "Deployment"): (_TEMPLATE, "apps/v1 ReplicaSet"),
    ("apps", "ReplicaSet"): (_TEMPLATE, "apps/v1 ReplicaSet"),
    ("apps", "StatefulSet"): (_TEMPLATE, "apps/v1 StatefulSet"),
    ("apps", "DaemonSet"): (_TEMPLATE, "apps/v1 DaemonSet"),
    ("batch", "Job"): (_TEMPLATE, "batch/v1 Job"),
    ("batch", "CronJob"): (("spec", "jobTemplate", *_TEMPLATE), "batch/v1 Job"),
}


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

    @property
    def title(self) -> str:
        metadata = self.before.get("metadata", {})
        return f"{self.before['kind']}/{metadata.get('name') or metadata.get('generateName', '')}"


@dataclass(frozen=True, slots=True)
class _Item:
    document: Document
    path: Path
    value: Json

    def decode(self, value: Any, view: type[T], *, at: Path = ()) -> T:
        if isinstance(value, dict):
            self._check_text(value.get("metadata"), (*at, "metadata"))
        try:
            return msgspec.json.decode(msgspec.json.encode(value), type=view)
        except msgspec.ValidationError as error:
            cause, _, place = str(error).partition(" - at `$")
            steps = re.findall(r"\.(\w+)|\[(\d+)\]", place)
            path = (*self.path, *at, *(name or int(index) for name, index in steps))
            remedy = "mend this field"
            if view is _Lists:
                remedy = "write a list of items that each have a name, such as [{name: a}]"
            raise self.document.problem(path, f"{cause.replace('`', '')}; {remedy}") from None

    def _check_text(self, metadata: Any, at: Path) -> None:
        for section in ("labels", "annotations") if isinstance(metadata, dict) else ():
            entries = metadata.get(section)
            for key, value in entries.items() if isinstance(entries, dict) else ():
                if not isinstance(value, str):
                    text = quoted(value)
                    remedy = (
                        f'write it in quotes: "{text}"'
                        if isinstance(value, bool)
                        else "put it in quotes"
                    )
                    raise self.document.problem(
                        (*self.path, *at, section, key), f"must be text; {remedy}"
                    )


async def preview(
    documents: Iterable[Document], config: Config, *, namespace: str
) -> list[Previewed]:
    """Admit each manifest. The other objects among them stand in for the cluster's."""
    items = [item for each in documents for item in _flatten(each, (), each.value)]
    pipeline = build_pipeline(config, Cluster(partial(_store, items, namespace)), previewing=True)
    return [await _admit(item, pipeline, namespace, config) for item in items]


def _store(items: list[_Item], namespace: str, selection: Selection[Any]) -> Store[Any]:
    """Build a store from the manifests. One that selects by label or field gets none of them."""
    store: Store[Any] = Store()
    resource = selection.resource
    for item in () if selection.labels or selection.fields else items:
        if (item.value["apiVersion"], item.value["kind"]) == (resource.api_version, resource.kind):
            found = item.decode(item.value, selection.view)
            home = found.namespace or namespace if resource.namespaced else ""
            if selection.namespace in ("", home) and selection.keep(found):
                store.put((home, found.name), found)
    return store


def _flatten(
    document: Document, path: Path, value: Any, inherited: Json | None = None
) -> Iterator[_Item]:
    if isinstance(value, list):
        for n, each in enumerate(value):
            yield from _flatten(document, (*path, n), each, inherited)
        return
    if not isinstance(value, dict):
        raise document.problem(path, f"expected a Kubernetes object, not {quoted(value)}")
    value = (inherited or {}) | value
    for key in ("apiVersion", "kind"):
        if not isinstance(value.get(key), str) or not value[key]:
            raise document.problem(path, f"this object has no {key}; is it a Kubernetes manifest?")
    if value["kind"].endswith("List") and "items" in value:
        # The items of a PodList do not say what they are.
        kind = value["kind"].removesuffix("List")
        header = {"apiVersion": value["apiVersion"], "kind": kind} if kind else None
        yield from _flatten(document, (*path, "items"), value["items"] or [], header)
    else:
        yield _Item(document, path, without_nulls(_with_blanks(value)))


def _with_blanks(value: Any, key: str = "") -> Any:
    """Replace the null values of labels and annotations by empty text.

    A label or an annotation with no value is an empty one, and may be an opt-in that failed.
    """
    if not isinstance(value, dict):
        return value
    if key in ("labels", "annotations"):
        return {name: "" if text is None else text for name, text in value.items()}
    return {name: _with_blanks(each, name) for name, each in value.items()}


async def _admit(item: _Item, pipeline: Pipeline, namespace: str, config: Config) -> Previewed:
    outer = item.decode(item.value, Object)
    result = Previewed(item.value, copy.deepcopy(item.value))
    kind = (item.value["apiVersion"].rpartition("/")[0], item.value["kind"])
    if kind not in _PODS:
        _check_spelling(item, *kind)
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

    item.decode(pod, _Lists, at=at)
    written = item.decode(pod, Object).metadata
    result.warnings += misplaced(written, outer.metadata) if at else ()
    for feature in FEATURES:
        result.warnings += feature.preview_warnings(config.of(feature), written)
    if (namespace := outer.namespace or namespace) in config.exempt:
        result.warnings.append(f"namespace {namespace} is excluded from podsteward")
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


def _check_spelling(item: _Item, group: str, kind: str) -> None:
    """Refuse a kind that is a built-in workload's, misspelt.

    Custom kinds have a dot in their group, and may well be called Job.
    """
    for known_group, known in _PODS if "." not in group else ():
        if nearest(unicodedata.normalize("NFKC", kind), [known], cutoff=0.85):
            version = f"{known_group}/v1".lstrip("/")
            raise item.document.problem(
                (*item.path, "kind"), f"write apiVersion: {version}, kind: {known}"
            )


def _as_created(template: Json, controller: str) -> Json:
    if not controller:
        return template
    api_version, kind = controller.split()
    owner = {"apiVersion": api_version, "kind": kind, "uid": "of-the-owner", "controller": True}
    return template | {"metadata": template.get("metadata", {}) | {"ownerReferences": [owner]}}
