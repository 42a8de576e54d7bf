"""What is done to pods and Jobs after a pass, besides what each group's decision says."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass

from podsteward.core.pod import Pod
from podsteward.core.workload import Workload
from podsteward.features.gang import keys
from podsteward.features.gang.rules.group.gang import Gang
from podsteward.features.gang.rules.group.lifecycle import GroupDecision
from podsteward.features.gang.rules.group.membership import group_of, named_group
from podsteward.features.gang.rules.group.owner import Owner
from podsteward.features.gang.settings import GangSettings


@dataclass(frozen=True, slots=True)
class JobActions:
    suspend: list[Workload]
    resume: list[Workload]
    note_resumed: list[Workload]  # Somebody else has resumed these.
    # The Job controller would hold its old start against its deadline when it is resumed.
    clear_start: list[Workload]


def job_actions(
    decisions: Iterable[GroupDecision],
    stored: Iterable[GroupDecision],
    suspended: Sequence[Workload],
) -> JobActions:
    """Decide on Jobs. Only a decision whose record is `stored` suspends one, and any keeps it so."""
    keep = {job.workload.uid for each in decisions for job in each.suspend}
    timed = [
        j
        for j in suspended
        if j.spec.suspend and j.spec.active_deadline_seconds and j.status.start_time
    ]
    keep |= {job.uid for job in timed}
    return JobActions(
        [job.workload for each in stored for job in each.suspend if not job.workload.spec.suspend],
        [job for job in suspended if job.spec.suspend and job.uid not in keep],
        [job for job in suspended if not job.spec.suspend],
        timed,
    )


def needless_gates(
    gangs: Iterable[Gang],
    groupless: Iterable[Pod],
    settings: GangSettings,
    *,
    exempt: Container[str],
    active: bool,
) -> list[Pod]:
    """List the gated pods that wait for nothing.

    Somebody else has admitted their group, or the feature is off, or nobody will make the group.
    """
    others = (gang for gang in gangs if gang.record is None or not active)
    return [pod for gang in others if not gang.group.waiting for pod in gang.held] + [
        pod
        for pod in groupless
        if group_of(pod, settings) is None
        or pod.namespace in exempt
        or not (active or named_group(pod.metadata, settings))
    ]


def refused_owners(gang: Gang, settings: GangSettings, *, volcano_runs: bool) -> list[Owner]:
    """List the owners that we may have sent into back-off, and that may now create their pods."""
    if not gang.lacking or gang.group.waiting:
        return []
    stands_in, record = settings.stand_in_for_volcano and not volcano_runs, gang.record
    refuses = (
        settings.hold != "gate"
        or (keys.VOLCANO in gang.schedulers and not stands_in)
        or (record is not None and record.phase == "Inqueue" and not record.released)
    )
    return [owner for owner, _ in gang.lacking] if refuses else []
