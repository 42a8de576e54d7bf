"""Mesh's labels and annotations, its Events, and the rights that it needs."""

from podsteward.core import probe_relay
from podsteward.core.declarations import MetadataKey, Reason, Right
from podsteward.features.mesh import keys

KEYS = (
    MetadataKey(
        keys.INJECT,
        "annotations",
        '`"true"` adds the proxy',
        "opt-in",
        misspellings="consul[.]hashicorp[.][a-z]{2,3}/con[a-z]{2,5}[-_]?in[a-z]{2,5}$",
    ),
    MetadataKey(
        keys.DIAL,
        "annotations",
        "The Services that it dials by name through the mesh, such as `api:8080, db.data:5432`",
        "setting",
    ),
    MetadataKey(
        keys.INBOUND,
        "annotations",
        "`open` lets callers past the proxy. The default is `closed`",
        "setting",
    ),
    MetadataKey(
        f"{keys.PREFIX}*", "annotations", "The rest of [consul-k8s's](mesh.md) tune the proxy"
    ),
    MetadataKey(
        keys.TRANSPARENT_PROXY,
        "labels",
        "If true, a mesh pod there is refused unless its own annotation says false",
        on="Namespace",
    ),
    MetadataKey(
        keys.SERVICE_IGNORE, "labels", '`"true"` keeps pods from taking its name', on="Service"
    ),
    MetadataKey(keys.STATUS, "annotations", "The pod has its proxy. It is a label too", "record"),
    MetadataKey(
        keys.MANAGED_BY, "labels", "We register the pod, and consul-k8s does not", "record"
    ),
    MetadataKey(keys.REGISTERED, "annotations", "The pod's name and ID in Consul", "record"),
    MetadataKey(
        f"{keys.REGISTERED}-*", "annotations", "The same for each further service", "record"
    ),
    MetadataKey(probe_relay.TOKEN, "annotations", "What lets a probe into a closed pod", "record"),
    MetadataKey(
        keys.FAULT, "annotations", "Why the leader cannot read Consul", "record", on="Lease"
    ),
    MetadataKey(
        keys.VERSION, "annotations", "The version of Consul's servers", "record", on="Lease"
    ),
    MetadataKey(
        keys.NAME_LABEL,
        "labels",
        "It keeps a name, given in the annotation, for a namespace",
        "record",
        on="Lease",
    ),
)

EVENTS = (
    Reason("NotRegistered", "The pod has no name in Consul, and the note says why"),
    Reason("NotRenamed", "The pod keeps the name that its proxy started with"),
    Reason("NotClosed", "The pod asks to be closed, but it started open"),
    Reason("NameTaken", "A name that the pod has or dials is kept for another namespace"),
    Reason("SeveralServices", "More than one Service selects the pod, and one was chosen"),
    Reason("BadConsulAnnotation", "An edit is not valid, so Consul is not updated"),
    Reason("ConsulUnavailable", "Consul did not answer, or with 429 or 5xx; the write is retried"),
    Reason("ConsulRefused", "Consul refused a write for this pod"),
)

_LEASES = "coordination.k8s.io"
RIGHTS = (
    Right("webhook", "", "namespaces", "get list watch", "Reads a namespace's Consul labels"),
    Right(
        "controller",
        "",
        "pods",
        "get list watch patch",
        "Records a pod's name, and holds its drain",
    ),
    Right("controller", "podsteward.io", "drains", "write", "Passes the guard on holds"),
    Right("controller", "", "namespaces services", "list watch", "Names the cluster and the pods"),
    Right(
        "controller",
        _LEASES,
        "leases",
        "list watch create patch",
        "Reports on Consul, and keeps each name for its namespace",
        own_namespace=True,
    ),
    Right("webhook", _LEASES, "leases", "list watch", "Reads Consul's version", own_namespace=True),
    Right("uninstall", "", "pods", "get", "Sees whether an entry's pod is gone"),
    Right("uninstall", "", "namespaces", "get", "Names the cluster", "kube-system"),
)
