"""Gang's labels and annotations, its Events, and the rights that it needs."""

from podsteward.core.declarations import MetadataKey, Reason, Right, Role
from podsteward.features.gang import keys
from podsteward.features.gang.crds import GROUP
from podsteward.scheduling.steering import NODE_LABEL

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
    MetadataKey(
        keys.PREEMPTABLE,
        "annotations",
        '`"false"` keeps its gang from being preempted',
        on="Pod, PodGroup",
    ),
    MetadataKey(
        keys.COOLDOWN,
        "annotations",
        "The same for a time after its start, such as `10m`",
        on="Pod, PodGroup",
    ),
    MetadataKey(
        keys.QUEUE,
        "labels",
        "It uses only this Queue, and its plain pods count too",
        on="Namespace",
    ),
    MetadataKey(
        keys.MAX_RUNTIME,
        "annotations",
        "How long a gang may run, from its admission",
        on="Pod, PodGroup, Queue",
    ),
    MetadataKey(
        keys.MIN_RUNTIME,
        "annotations",
        "How long its gangs run before they may be preempted",
        on="Queue",
    ),
    MetadataKey(keys.STARTS, "annotations", "When it will have its room", "record", on="PodGroup"),
    MetadataKey(keys.USAGE, "labels", "The day whose use it holds", "record", on="ConfigMap"),
    MetadataKey(keys.NODE_GROUP, "labels", "Its group, for a Queue's `affinity`", on="Node"),
    MetadataKey(NODE_LABEL, "labels", "Its UID, by which steering names it", "record", on="Node"),
    MetadataKey(keys.ROOM_FOR, "labels", "The PodGroup for which it asks for room", "record"),
    MetadataKey(keys.POD_SET, "labels", "Which of that group's placeholders are alike", "record"),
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
    "Shrunk": "It gives members beyond its minimum to the gang that the Event names",
    "QueueForbidden": "Its namespace may not use its Queue, or that has children",
    "BadQueueTree": "Its Queue's parents go round in a circle, or one is missing or has too little",
    "ClaimNotReady": "A claim on a device or a volume is missing, unbound or in use",
    "BadSelector": "A device selector has no value for some device",
    "BadTimeLimit": "Its time limit is no number of seconds, or is more than its Queue allows",
    "TimeLimitNear": "It will soon be stopped",
    "TimeLimitExceeded": "It is stopped at its time limit",
    "WaitingForNodes": "An autoscaler has been asked for its room",
    "NodesDidNotCome": "It has given up asking for a while",
}
ON_GROUPS_ALONE = ("Admitted", "Placed", "Completed", "Requeued")  # A workload shows as much.
EVENTS = (
    *(
        Reason(name, meaning, on="PodGroup" if name in ON_GROUPS_ALONE else "PodGroup, Workload")
        for name, meaning in _OF_GROUPS.items()
    ),
    Reason("TemplateEdited", "Waiting pods of an older template are replaced", on="Workload"),
    Reason("RolloutMadeRoom", "Its Queue is full, so an old pod goes first", on="Workload"),
    Reason(
        "NotObeyed", "It has a field or a key of Volcano's that does nothing", on="PodGroup, Queue"
    ),
    Reason("GroupWriteRefused", "A write for the group failed", on="PodGroup, Workload"),
    Reason("GroupNotFound", "The pod waits for a PodGroup that does not exist"),
    Reason("MisplacedMinMember", "The annotation belongs in the template", on="Workload"),
)

HELD = "gangs held"

_READERS: tuple[Role, ...] = ("webhook", "controller")
_ASKERS: tuple[tuple[Role, str, str], ...] = (
    ("controller", "list watch create delete", "Asks for nodes"),
    ("uninstall", "list delete", "Takes back what asks for nodes"),
)
_CRDS = ("apiextensions.k8s.io", "customresourcedefinitions")
RIGHTS = (
    Right(
        "webhook", GROUP, "podgroups", "get list watch", "Sees whether a pod's group is admitted"
    ),
    Right(
        "webhook", GROUP, "queues", "list watch", "Sees which resources a namespace's Queue names"
    ),
    Right("webhook", "", "namespaces", "list watch", "Sees which Queue a namespace uses"),
    Right("controller", "policy", "poddisruptionbudgets", "list watch", "Spares victims"),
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
        "storage.k8s.io",
        "csinodes storageclasses",
        "list watch",
        "Sees where new ones go",
    ),
    Right(
        "controller",
        "resource.k8s.io",
        "deviceclasses resourceclaims resourceclaimtemplates resourceslices",
        "list watch",
        "Counts devices",
    ),
    *(
        Right(
            role, "scheduling.k8s.io", "podgroups", "list watch", "Knows the scheduler's own gangs"
        )
        for role in _READERS
    ),
    Right(
        "controller",
        "",
        "configmaps",
        "list watch",
        "Looks for cluster-autoscaler",
        "cluster-autoscaler-status",
    ),
    Right(
        "controller",
        *_CRDS,
        "list watch",
        "Looks for autoscalers",
        "nodepools.karpenter.sh provisioningrequests.autoscaling.x-k8s.io",
    ),
    Right("controller", "", "nodes", "patch", "Labels them for steering, where Karpenter runs"),
    Right("uninstall", "", "nodes", "list patch", "Takes that label off"),
    *(
        Right(role, group, kind, verbs, why, own_namespace=True)
        for role, verbs, why in _ASKERS
        for group, kind in (
            ("", "pods podtemplates"),
            ("resource.k8s.io", "resourceclaimtemplates"),
            ("autoscaling.x-k8s.io", "provisioningrequests"),
        )
    ),
    Right("controller", "scheduling.k8s.io", "priorityclasses", "list watch", "Orders the groups"),
    Right(
        "controller",
        "apps",
        "daemonsets replicasets statefulsets",
        "patch",
        "Wakes a refused owner, lets an edit reach a waiting gang, and makes room for a rollout",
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
    Right(
        "controller",
        "batch",
        "jobs/status",
        "patch",
        "Fails a Job at its time limit, and stops its clock",
    ),
    Right(
        "controller",
        "",
        "configmaps",
        "list create patch delete",
        "Records each day's use",
        own_namespace=True,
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
