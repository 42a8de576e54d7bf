"""Gang's labels and annotations, its Events, and the rights that it needs."""

from podsteward.core.declarations import MetadataKey, Reason, Right
from podsteward.features.gang import keys
from podsteward.features.gang.crds import GROUP

KEYS = (
    MetadataKey(
        keys.MIN_MEMBER, "annotations", "How many of the owner's pods start together", "opt-in"
    ),
    MetadataKey(keys.GROUP_NAME, "annotations", "The pod belongs to this PodGroup", "opt-in"),
    MetadataKey(keys.VOLCANO_GROUP_NAME, "annotations", "The same, by Volcano's name", "opt-in"),
    MetadataKey(keys.QUEUE_NAME, "annotations", "The Queue of an automatic group"),
    MetadataKey(keys.TASK, "annotations", "The pod's task, for the group's `minTaskMember`"),
    *(
        MetadataKey(name, "annotations", meaning, on="Pod, PodGroup")
        for name, meaning in (
            (keys.TOPOLOGY_REQUIRED, "A node label. The gang must share one value of it"),
            (keys.TOPOLOGY_PREFERRED, "A node label. The gang shares one value of it if it can"),
            (keys.RECOVERY_SECONDS, "How long a Job's gang may be short of members as others wait"),
        )
    ),
    MetadataKey(keys.MIN_AVAILABLE, "annotations", "Volcano's budget. We only validate it"),
    MetadataKey(keys.MAX_UNAVAILABLE, "annotations", "Volcano's budget. We only validate it"),
    MetadataKey(keys.FIT, "annotations", "`capability` skips the check against nodes", on="Queue"),
    MetadataKey(
        keys.ROLL_BACK_BARE_PODS,
        "annotations",
        '`"true"` lets a rollback delete bare pods',
        on="PodGroup",
    ),
    MetadataKey(
        keys.ADMISSION, "annotations", "How far the admission has come", "record", on="PodGroup"
    ),
    MetadataKey(keys.WORKLOAD, "annotations", "Whose gang it is", "record", on="PodGroup"),
    MetadataKey(
        keys.WOKEN, "annotations", "Makes a refused owner try again", "record", on="Workload"
    ),
    MetadataKey(keys.SUSPENDED, "annotations", "We suspended the Job", "record", on="Job"),
    MetadataKey(
        keys.RESUMED,
        "annotations",
        "Somebody resumed it, so we never suspend it",
        "record",
        on="Job",
    ),
    MetadataKey(keys.MANAGED_BY, "labels", "We made the object", "record", on="PodGroup, CRD"),
)

_OF_GROUPS = {
    "Admitted": "All members fit, and their room is reserved",
    "Placed": "`minMember` pods have a node",
    "Completed": "Every member has ended",
    "Requeued": "The group is Pending again",
    "RolledBack": "The members were not placed in time, and give their room back",
    "GaveUpRoom": "It was short of members for too long, and another gang waits",
    "Preempting": "It takes the room of the gangs that the Event names",
    "Preempted": "It gives its room to the gang that the Event names",
    "BackingOff": "The group waits for its next attempt",
    "YieldedQuota": "Its gated pods are given back, until the quota has room for all",
    "NotEnoughTasks": "Fewer than `minMember` members exist",
    "NotEnoughResources": "The nodes have no room for it now",
    "KeptForAnother": "It fits, but the room is kept for another gang or guaranteed to a Queue",
    "QueueFull": "Its Queue has no room now",
    "QuotaExceeded": "A ResourceQuota has no room now",
    "QueueNotFound": "Its Queue does not exist",
    "QueueClosed": "Its Queue is not Open",
    "NeverFits": "It is too large for the empty cluster, its Queue or its quota",
    "CannotReachMinMember": "Its owners never have `minMember` pods at once",
    "NoScheduler": "Its pods ask for the scheduler `volcano`, and none runs",
    "Malformed": "A quantity or our record cannot be read",
    "Unwritable": "It is left out for a while, as our writes to it fail",
    "MembersLost": "A group that has started is short of members",
    "PartialGang": "Some bare pods were placed and others were not",
    "GroupReused": "New pods passed a finished group unchecked",
}
ON_GROUPS_ALONE = ("Admitted", "Placed", "Completed", "Requeued")  # A workload shows as much.
EVENTS = (
    *(
        Reason(name, meaning, on="PodGroup" if name in ON_GROUPS_ALONE else "PodGroup, Workload")
        for name, meaning in _OF_GROUPS.items()
    ),
    Reason("TemplateEdited", "Waiting pods of an older template are replaced", on="Workload"),
    Reason("GroupWriteRefused", "A write for the group failed", on="PodGroup, Workload"),
    Reason("GroupNotFound", "The pod waits for a PodGroup that does not exist"),
    Reason("MisplacedMinMember", "The annotation belongs in the template", on="Workload"),
)

HELD = "gangs held"

_CRDS = ("apiextensions.k8s.io", "customresourcedefinitions")
RIGHTS = (
    Right(
        "webhook", GROUP, "podgroups", "get list watch", "Sees whether a pod's group is admitted"
    ),
    Right("webhook", "apps", "deployments", "list watch", "Looks for Volcano's scheduler"),
    Right("webhook", *_CRDS, "list watch", "Sees whose the CRD is", f"podgroups.{GROUP}"),
    Right(
        "controller", "", "pods", "list watch patch delete", "Releases members, and rolls them back"
    ),
    Right("controller", "", "nodes resourcequotas", "list watch", "Counts the room"),
    Right(
        "controller", "", "pods", "create", "Learns by a dry run what admission adds to a template"
    ),
    Right(
        "controller",
        "",
        "persistentvolumeclaims persistentvolumes",
        "list watch",
        "Sees which nodes a member's volumes reach",
    ),
    Right(
        "controller",
        "resource.k8s.io",
        "deviceclasses",
        "list watch",
        "Sees which resources device claims supply",
    ),
    Right("controller", "scheduling.k8s.io", "priorityclasses", "list watch", "Orders the groups"),
    Right(
        "controller",
        "apps",
        "daemonsets replicasets statefulsets",
        "patch",
        "Wakes a refused owner, and lets an edit reach a waiting gang",
    ),
    Right(
        "controller", "batch", "jobs", "patch", "Wakes a Job, and suspends one that was not placed"
    ),
    Right(
        "controller",
        GROUP,
        "podgroups",
        "list watch create patch delete",
        "Admits groups, and keeps automatic ones",
    ),
    Right("controller", GROUP, "queues", "list watch", "Reads the limits"),
    Right("controller", GROUP, "queues/status", "patch", "Reports their use"),
    Right("controller", *_CRDS, "create", "Creates absent CRDs. It can delete none"),
    Right(
        "controller", *_CRDS, "patch", "Adds new columns, if the CRD is ours", f"podgroups.{GROUP}"
    ),
    Right(
        "controller",
        *_CRDS,
        "get list watch",
        "Sees whose they are",
        f"podgroups.{GROUP} queues.{GROUP}",
    ),
    Right("uninstall", "", "pods", "patch", "Removes scheduling gates"),
    Right("uninstall", "batch", "jobs", "list patch", "Resumes the Jobs that we suspended"),
)
