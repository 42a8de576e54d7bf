"""The one path that every review takes through the features, in the webhook and in `preview`."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Literal, TypeAlias

from prometheus_client import Counter

from podsteward.core.objects import Json
from podsteward.core.patch import MAX_EDITS, Edit, build_patch
from podsteward.core.review import Draft, Request
from podsteward.core.verdict import PASS, Allow, Deny, Mode, Verdict
from podsteward.runtime import metrics
from podsteward.runtime.logs import Log

Phase: TypeAlias = Literal["mutate", "validate"]

# "unproven" may be the API server: its path has just lost the secret, or its address is unchecked.
Caller: TypeAlias = Literal["trusted", "unproven", "untrusted"]

MAX_WARNINGS = 50  # For each stage. The API server shows 4,096 characters of them in all.
MIRROR_ANNOTATION = "kubernetes.io/config.mirror"
# A dry-run ConfigMap of this name is always refused, which proves that the API server reaches us.
CANARY = "podsteward-canary"
CANARY_REFUSAL = "podsteward saw the canary"

log = Log(__name__)


class Wait:
    """Wait is the API server's wait for our answer. This one, as in `preview`, has no time."""

    held = False  # A stage sets it. The review's time then says nothing of our speed.

    @property
    def seconds_left(self) -> float:
        return 0

    @property
    def abandoned(self) -> bool:
        """Return whether nobody waits any longer, as when the user has pressed Ctrl-C."""
        return False


class Stage:
    """Stage is a feature's part in admission.

    It gathers facts for its rules, and knows nothing of modes.
    """

    name: str = ""

    def fails_closed(self, pod: Draft, request: Request) -> bool:
        """Return whether this pod must not be created if `mutate` fails."""
        return False

    async def mutate(self, pod: Draft, request: Request) -> Verdict:
        return PASS

    async def mutate_other(self, other: Draft, request: Request) -> Verdict:
        """Answer for an object that is not a pod. `request.resource` says what it is."""
        return PASS

    async def validate(self, request: Request, wait: Wait, *, act: bool) -> Verdict:
        """Write to the cluster only if `act`, which is false in audit mode and in a dry run."""
        return PASS


@dataclass(slots=True)
class Outcome:
    denial: Deny | None = None
    patch: list[Json] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    audit: dict[str, str] = field(default_factory=dict)


class Pipeline:
    """Pipeline takes a review through each feature's stage, and builds one answer."""

    def __init__(
        self,
        stages: Iterable[tuple[Stage, Mode]],
        *,
        exempt: Collection[str],
        namespace_modes: Mapping[str, Sequence[Mode]] | None = None,
    ) -> None:
        """Take the stages in order, each with its mode.

        `namespace_modes` gives, for a namespace that differs, the mode of each stage.
        """
        stages = list(stages)

        def lineup(modes: Iterable[Mode]) -> list[tuple[Stage, bool]]:
            pairs = zip((stage for stage, _ in stages), modes, strict=True)
            return [(stage, mode == "enforce") for stage, mode in pairs if mode != "off"]

        self._stages = lineup(mode for _, mode in stages)
        self._exceptions = {name: lineup(modes) for name, modes in (namespace_modes or {}).items()}
        self._exempt = frozenset(exempt)

    async def review(
        self,
        phase: Phase,
        request: Request,
        *,
        caller: Caller = "trusted",
        wait: Wait | None = None,
    ) -> Outcome:
        """Run each stage. One that crashes is left out, unless it fails closed or all crash."""
        outcome = Outcome()
        if request.name == CANARY and request.resource.resource == "configmaps":
            return Outcome(Deny("Canary", CANARY_REFUSAL))
        pod = request.new_pod
        other = None if pod or request.is_for_pod else request.object
        answers = (pod or other) if phase == "mutate" else request.is_for_pod
        if not (answers and self._concerns_us(request)):
            return outcome
        edits: list[Edit] = []
        stages, crashes = self._exceptions.get(request.namespace, self._stages), 0
        for stage, enforcing in stages:
            try:
                if phase == "mutate" and pod:
                    verdict = await stage.mutate(pod, request)
                elif other:
                    verdict = await stage.mutate_other(other, request)
                else:
                    verdict = await _validate(
                        stage, request, wait or Wait(), caller, enforcing=enforcing
                    )
            except Exception:
                crashes += 1
                closed = (
                    enforcing and pod and phase == "mutate" and stage.fails_closed(pod, request)
                )
                if closed or crashes == len(stages):
                    raise
                verdict = _after_crash(stage.name, request)
            if verdict is PASS:
                continue
            if isinstance(verdict, Allow) and len(verdict.edits) > MAX_EDITS:
                verdict = _too_large(stage, request)
            _report(stage.name, verdict, request, enforcing=enforcing)
            if isinstance(verdict, Allow):
                outcome.warnings += verdict.warnings[:MAX_WARNINGS]
            if not enforcing:
                _audit(stage.name, verdict, outcome)
            elif isinstance(verdict, Deny):
                outcome.denial = verdict
                return outcome
            else:
                edits += verdict.edits
                pod = verdict.draft or pod
        if request.object and edits:
            outcome.patch = build_patch(request.object, edits)
        return outcome

    def _concerns_us(self, request: Request) -> bool:
        """Return whether the review is of an object that we look after.

        The webhook configurations say the same, but anybody can edit those.
        """
        pod = request.object or request.old_object
        return (
            pod is not None
            and request.namespace not in self._exempt
            and MIRROR_ANNOTATION not in pod.metadata.annotations
        )


async def _validate(
    stage: Stage, request: Request, wait: Wait, caller: Caller, *, enforcing: bool
) -> Verdict:
    """Ask a stage for its verdict.

    Anybody may hear a verdict. Only the API server's review makes a stage write.
    """
    act = enforcing and not request.is_dry_run
    verdict = await stage.validate(request, wait, act=act and caller == "trusted")
    if caller == "trusted" or not (act and isinstance(verdict, Allow) and verdict.change):
        return verdict
    if caller == "unproven":
        message = "podsteward cannot tell yet that this review comes from the API server; retry"
        return Deny("UnprovenCaller", message, code=429, retry_after=1)
    warning = (
        f"podsteward did not {verdict.change}: this review lacks the secret in the webhook's "
        "path, or comes from a pod's address; see docs/security.md"
    )
    return Allow("UntrustedCaller", warnings=(warning,))


def _after_crash(feature: str, request: Request) -> Allow:
    log.fault("a stage crashed", feature=feature, review=request.uid, object=request.subject)
    warning = f"{feature} failed and was skipped; the log of podsteward's webhook says why"
    return Allow("Crashed", warnings=(warning,))


def _too_large(stage: Stage, request: Request) -> Verdict:
    message = (
        f"{stage.name} would make more than {MAX_EDITS:,} changes to this pod; "
        "give it fewer containers, or ask less for each"
    )
    if request.new_pod and stage.fails_closed(request.new_pod, request):
        return Deny("PatchTooLarge", message)
    return Allow("PatchTooLarge", warnings=(f"{message}. It was skipped",))


def _audit(feature: str, verdict: Verdict, outcome: Outcome) -> None:
    would = f"refuse: {verdict.message}" if isinstance(verdict, Deny) else verdict.change
    if would:
        outcome.warnings.append(f"audit: {feature} would {would}")
        outcome.audit[feature] = f"would {would}"


@cache
def _counter(feature: str, decision: str, reason: str) -> Counter:
    return metrics.DECISIONS.labels(feature, decision, reason)


def _report(feature: str, verdict: Verdict, request: Request, *, enforcing: bool) -> None:
    decision = "deny" if isinstance(verdict, Deny) else "mutate" if verdict.edits else "allow"
    # Refusals are rare and worth a line. Mutations come with every pod.
    write = log.info if decision == "deny" else log.debug if log.debugging else None
    if not enforcing and decision != "allow":
        decision = f"would-{decision}"
    metrics.BATCH.add(_counter(feature, decision, verdict.reason).inc, 1)
    if write:
        facts = {"object": request.subject, "feature": feature, "reason": verdict.reason}
        write(decision, review=request.uid, **facts)
