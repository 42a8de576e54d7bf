"""What `scan` shows a feature of a workload, and what the feature finds."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from podsteward.core.details import DetailedPod, DetailedWorkload
from podsteward.core.objects import Json, Object
from podsteward.core.pod import Pod
from podsteward.workloads.kinds import Kind, custom_kind

# On a workload or a namespace: the risks to leave out, or "all".
WAIVER = "podsteward.io/scan-ignore"


@dataclass(frozen=True, slots=True)
class Risk:
    """Risk is a kind of harm that stock Kubernetes does to a workload."""

    name: str
    rank: int  # The lower, the more often it strikes.
    meaning: str


NOT_SCANNED = Risk("NotScanned", 20, "It makes pods in a way that the scan cannot read")


@dataclass(frozen=True, slots=True)
class Exposure:
    """Exposure is one workload's risk. Each remedy can be pasted, and either may be empty."""

    risk: Risk
    why: str
    remedy: str = ""
    stock_remedy: str = ""
    then: str = ""  # What this one workload needs after a remedy that it shares with others.

    @property
    def whole_remedy(self) -> str:
        return " && ".join(filter(None, (self.remedy, self.then)))


@dataclass(frozen=True, slots=True)
class Scanned:
    """Scanned is a workload under `scan`."""

    kind: Kind
    object: DetailedWorkload
    template: DetailedPod  # With what it inherits from its namespace.
    replicas: int | None  # At the least, under an autoscaler. None for a DaemonSet in a file.
    pods: Sequence[Pod] = ()  # Those that run now.
    admitted: bool = False  # Whether its pods come from a cluster in which podsteward runs.
    autoscaler: str = ""  # KIND/NAME of its HorizontalPodAutoscaler, or of its ScaledObject.

    @classmethod
    def other(cls, api_version: str, kind: str, found: Object) -> "Scanned":
        """Return an object that is no workload, for a finding of its own."""
        row = custom_kind(api_version, kind, has_replica_sets=False)
        return cls(row, DetailedWorkload(found.metadata), DetailedPod(), None)

    @property
    def namespace(self) -> str:
        return self.object.namespace

    @property
    def subject(self) -> str:
        return f"{self.kind.name.lower()}/{self.object.name}"

    def kubectl(self, *words: str) -> str:
        """Write a command for the workload's namespace. Whatever the words hold stays text."""
        return shlex.join(("kubectl", "-n", self.namespace, *words))

    def patching(self, template: Json) -> str:
        patch = json.dumps({"spec": {"template": template}}, separators=(",", ":"))
        if (
            self.kind.custom or self.kind.template[1] != "template"
        ):  # No patch merges its containers.
            return f"{self.kubectl('edit', self.subject)}  # In its pods' template: {json.dumps(template)}"
        return self.kubectl("patch", self.subject, "-p", patch)

    def opting_in(self, label: str, *aliases: str) -> str:
        """Write the command that gives its pods a label: by the namespace, unless they say otherwise."""
        own = self.object.spec.template.metadata
        if any(
            (own.labels | own.annotations).get(key, "true") != "true" for key in (label, *aliases)
        ):
            return self.patching({"metadata": {"labels": {label: "true"}}})
        return labelling(self.namespace, label)


def labelling(namespace: str, label: str) -> str:
    """Write the command that opts a whole namespace in."""
    return shlex.join(("kubectl", "label", "--overwrite", "namespace", namespace, f"{label}=true"))
