"""Opt-ins that are almost right, and so would do nothing in silence."""

import re
from collections.abc import Iterator
from datetime import timedelta
from itertools import filterfalse, islice

from podsteward.core.declarations import MetadataKey
from podsteward.core.hooks import MUTATE, Hook, cel, cel_list
from podsteward.core.objects import Metadata
from podsteward.core.pod import Pod
from podsteward.core.review import Draft, Request
from podsteward.core.text import nearest, quoted
from podsteward.core.verdict import PASS, Allow, Notice, Verdict
from podsteward.kube.resources import NAMESPACES, PODS
from podsteward.manager.config import Config
from podsteward.manager.features import FEATURES
from podsteward.runtime import clock
from podsteward.runtime.events import Recorder
from podsteward.runtime.feature import Inherited
from podsteward.runtime.pipeline import Stage
from podsteward.runtime.store import Store
from podsteward.workloads.risks import WAIVER

MAX_WARNINGS = 10

_NEWS = timedelta(minutes=10)
_PREFIX = "podsteward.io/"
_MAX_REMEMBERED = 4096
_LONGEST_KEY = 317  # That Kubernetes takes.


class _Vocabulary:
    """_Vocabulary holds the keys that the features declare, arranged for telling which was meant."""

    def __init__(self) -> None:
        keys = [key for feature in FEATURES for key in feature.keys]
        self.of_namespaces = {k.name: k for k in keys if "Namespace" in k.on.split(", ")}
        # These go in a pod's template, each in its own section.
        self.placed = {k.name: k for k in keys if k.use in ("switch", "opt-in", "setting")}
        self.others = [
            k.name for k in keys if k.name not in self.placed and "Pod" in k.on.split(", ")
        ]
        self.suggested = [
            *self.placed,
            *(k.name for k in keys if k.name in self.others and k.use != "record"),
        ]
        # A setting does nothing unless one of its feature's switches is there.
        self.switches_of = {
            key.name: [each for each in feature.keys if each.use == "switch"]
            for feature in FEATURES
            for key in feature.keys
            if key.use == "setting"
        }
        # Our prefix with the usual slips, or one of our switches behind a worse slip.
        names = (k.name for k in keys if k.use == "switch" and k.name.startswith(_PREFIX))
        endings = "|".join(re.escape(name.removeprefix(_PREFIX)) for name in names)
        self._slips = f"p[podstewar-]*[a-z]?[podstewar-]*[.][a-z]{{2,3}}/({endings})$"
        self._sure = "|".join(
            ("pods?[-_.]?ste?w", *(k.misspellings for k in keys if k.misspellings))
        )
        self.pattern = f"(?i)^({self._sure}|{self._slips})"  # It reads the same in CEL.
        self._matches = re.compile(self.pattern).match
        self._unlike: set[str] = set()  # Most pods have the same keys, so each is judged once.

    def resembles(self, key: str) -> bool:
        """Return whether a key looks like one of ours.

        Unlike CEL, we can ask how near its prefix is.
        """
        if len(key) > _LONGEST_KEY:
            return False
        if not self._matches(key):
            if len(self._unlike) < _MAX_REMEMBERED and key not in self.placed:
                self._unlike.add(key)
            return False
        stem = key.partition(".")[0]
        return bool(
            re.match(f"(?i){self._sure}", key) or nearest(stem, ["podsteward"], cutoff=0.75)
        )

    def on_pod(self, pod: Metadata) -> Iterator[str]:
        for section, entries in (("labels", pod.labels), ("annotations", pod.annotations)):
            for name in filterfalse(self._unlike.__contains__, entries):
                if key := self.placed.get(name):
                    if key.section != section or key.use == "setting" or entries[name] != "true":
                        yield from self._misuse(key, section, pod)
                elif self.resembles(name) and not self._declared(name):
                    close = nearest(name, self.suggested, cutoff=0.8)
                    hint = f"did you mean {close}?" if close else "see docs/reference.md"
                    yield f"{quoted(name)} means nothing; {hint}"

    def _declared(self, name: str) -> bool:
        """Return whether a key is among the others, where a last `-*` stands for a number."""
        return name in self.others or re.sub(r"-[0-9]\Z", "-*", name) in self.others

    def _misuse(self, key: MetadataKey, section: str, pod: Metadata) -> Iterator[str]:
        name, entries = key.name, getattr(pod, key.section)
        if key.section != section:
            if name not in entries:
                yield f"{name} does nothing in {section}; put it in {key.section}"
        elif key.use == "switch" and entries[name] not in ("true", "false"):
            yield f'{name} is {quoted(entries[name])}; only "true" opts in'
        elif (switches := self.switches_of.get(name)) and not any(
            each.name in pod.labels or each.name in pod.annotations for each in switches
        ):
            first = switches[0]
            yield f'{name} does nothing without the {first.section[:-1]} {first.name}: "true"'

    def on_workload(self, pod: Metadata, workload: Metadata) -> Iterator[str]:
        for name in (*workload.labels, *workload.annotations):
            if key := self.placed.get(name):
                if name not in pod.labels and name not in pod.annotations:
                    place = f"the pod template's {key.section}"
                    yield f"{name} does nothing on the workload; put it in {place}"
            elif self.resembles(name) and (close := nearest(name, self.placed, cutoff=0.9)):
                yield f"{quoted(name)} means nothing; did you mean {close}, in the pod template?"

    def on_namespace(self, namespace: Metadata) -> Iterator[str]:
        for section, entries in (
            ("labels", namespace.labels),
            ("annotations", namespace.annotations),
        ):
            for name in entries:
                if key := self.of_namespaces.get(name):
                    if key.use == "switch" or (key.inherited and key.section != section):
                        yield from self._misuse(key, section, namespace)
                elif name in self.placed and name.startswith(_PREFIX):
                    yield f"{name} does nothing on a namespace; put it in the pod template"
                elif name != WAIVER and self.resembles(name):
                    close = nearest(name, (*self.of_namespaces, WAIVER), cutoff=0.8)
                    hint = f"did you mean {close}?" if close else "see docs/reference.md"
                    yield f"{quoted(name)} means nothing on a namespace; {hint}"

    def first_few(self, pod: Pod) -> tuple[str, ...]:
        return tuple(islice(self.on_pod(pod.metadata), MAX_WARNINGS))

    def selecting(self, section: str) -> str:
        """Write CEL for a pod that is worth a look. One with no key like ours still costs nothing."""
        keys = self.placed.values()
        known = [key.name for key in keys if key.section != section or key.use == "switch"]
        meant = [key.name for key in keys if key.section == section and key.misspellings]
        entries = f"object.metadata.{section}"
        odd = (
            "".join(f"key != {cel(name)} && " for name in meant)
            + f"key.matches({cel(self.pattern)})"
        )
        return (
            f"has({entries}) && {entries}.exists(key, "
            f'(key in {cel_list(known)} || {odd}) && {entries}[key] != "false")'
        )


def near_misses(pod: Metadata, workload: Metadata | None) -> Iterator[str]:
    """Describe each near miss on a pod, and on its workload if one is given."""
    yield from _Vocabulary().on_pod(pod)
    yield from misplaced(pod, workload) if workload else ()


def misplaced(pod: Metadata, workload: Metadata) -> Iterator[str]:
    """Describe each key on a workload that belongs in its pods' template."""
    return _Vocabulary().on_workload(pod, workload)


def hook() -> tuple[Hook, str]:
    return MUTATE, " || ".join(map(_Vocabulary().selecting, ("labels", "annotations")))


def namespace_hook() -> tuple[Hook, str]:
    """Return the hook by which `kubectl label namespace` hears of a near miss."""
    pattern = cel(_Vocabulary().pattern)
    like_ours = (
        f"object.metadata.?{section}.orValue({{}}).exists(key, key.matches({pattern}))"
        for section in ("labels", "annotations")
    )
    return Hook("namespaces", "/mutate", "CREATE UPDATE", "namespaces"), " || ".join(like_ours)


def on_namespace(namespace: Metadata) -> list[str]:
    return list(islice(_Vocabulary().on_namespace(namespace), MAX_WARNINGS))


class NearMissStage(Stage):
    """NearMissStage is the first stage of admission. It only warns."""

    name = "opt-in"

    def __init__(self, inherited: Inherited | None = None) -> None:
        self._vocabulary, self._inherited = _Vocabulary(), inherited or Inherited()

    async def mutate(self, pod: Draft, request: Request) -> Verdict:
        if next(self._vocabulary.on_pod(pod.metadata), None) is None:
            return PASS
        # Its namespace may supply what it lacks.
        warnings = self._vocabulary.first_few(self._inherited(pod, request.namespace))
        return Allow("NearMiss", warnings=warnings) if warnings else PASS

    async def mutate_other(self, other: Draft, request: Request) -> Verdict:
        is_namespace = request.resource.resource == NAMESPACES.plural
        warnings = tuple(on_namespace(other.metadata)) if is_namespace else ()
        return Allow("NearMiss", warnings=warnings) if warnings else PASS


def report_new_pods(config: Config, pods: Store[Pod], events: Recorder) -> None:
    """Record an Event on each new pod that has a near miss.

    A warning goes to whoever creates the pod, and a ReplicaSet shows it to nobody.
    """
    exempt, since, vocabulary = frozenset(config.exempt), clock.now() - _NEWS, _Vocabulary()

    def changed(old: Pod | None, new: Pod | None) -> None:
        is_news = old is None and new and new.created > since and new.namespace not in exempt
        if new and is_news and (warnings := vocabulary.first_few(new)):
            notice = Notice("NearMiss", "; ".join(warnings), warning=True, routine=True)
            events.record(PODS, new, notice)

    pods.subscribe(changed)
