"""What `scan` shows a feature of a workload, and what the feature finds."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from podsteward.core.details import DetailedPod, DetailedWorkload
from podsteward.core.objects import Json
from podsteward.core.pod import Pod

WAIVER = (
    "podsteward.io/scan-ignore"  # On a workload or a namespace: the risks to leave out, or "all".
)


@dataclass(frozen=True, slots=True)
class Risk:
    """Risk is a kind of harm that stock Kubernetes does to a workload."""

    name: str
    rank: int  # The lower, the more often it strikes.
    meaning: str


@dataclass(frozen=True, slots=True)
class Exposure:
    """Exposure is one workload's risk. Each remedy can be pasted, and either may be empty."""

    risk: Risk
    why: str
    remedy: str = ""
    stock_remedy: str = ""


@dataclass(frozen=True, slots=True)
class Scanned:
    """Scanned is a workload under `scan`."""

    kind: str
    object: DetailedWorkload
    template: DetailedPod  # With what it inherits from its namespace.
    replicas: int | None  # None for a DaemonSet in a file.
    pods: Sequence[Pod] = ()  # Those that run now.
    admitted: bool = False  # Whether its pods come from a cluster in which podsteward runs.
    autoscaler: str = ""  # The name of its HorizontalPodAutoscaler.

    @property
    def namespace(self) -> str:
        return self.object.namespace

    @property
    def subject(self) -> str:
        return f"{self.kind.lower()}/{self.object.name}"

    def kubectl(self, *words: str) -> str:
        """Write a command for the workload's namespace. Whatever the words hold stays text."""
        return shlex.join(("kubectl", "-n", self.namespace, *words))

    def patching(self, template: Json) -> str:
        patch = json.dumps({"spec": {"template": template}}, separators=(",", ":"))
        return self.kubectl("patch", self.subject, "-p", patch)

    def opting_in(self, label: str, *aliases: str) -> str:
        """Write the command that gives its pods a label: by the namespace, unless they say otherwise."""
        own = self.object.spec.template.metadata
        if any(
            (own.labels | own.annotations).get(key, "true") != "true" for key in (label, *aliases)
        ):
            return self.patching({"metadata": {"labels": {label: "true"}}})
        return shlex.join(
            ("kubectl", "label", "--overwrite", "namespace", self.namespace, f"{label}=true")
        )
