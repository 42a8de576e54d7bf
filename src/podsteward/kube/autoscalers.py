"""What node autoscalers keep in the API."""

from contextlib import suppress

from podsteward.core.objects import Object
from podsteward.kube.client import Client
from podsteward.kube.errors import Forbidden
from podsteward.kube.resources import CONFIG_MAPS, Resource

AUTOSCALER_STATUS = ("kube-system", "cluster-autoscaler-status")
_NODE_CLAIMS = Resource("karpenter.sh/v1", "NodeClaim", "nodeclaims", namespaced=False)


async def runs_cluster_autoscaler(client: Client) -> bool:
    with suppress(Forbidden):
        return await client.find(CONFIG_MAPS.at(*AUTOSCALER_STATUS), Object) is not None
    return False


async def read_node_claim(client: Client, node: Object) -> Object | None:
    """Read a node's NodeClaim, if it is Karpenter's and we may."""
    for owner in node.metadata.owner_references:
        if (owner.api_version, owner.kind) == (_NODE_CLAIMS.api_version, _NODE_CLAIMS.kind):
            with suppress(Forbidden):
                return await client.find(_NODE_CLAIMS.at(name=owner.name), Object)
    return None
