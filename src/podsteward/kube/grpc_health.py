"""gRPC's health service, asked as the kubelet asks it."""

import asyncio

from grpclib.client import Channel, UnaryUnaryMethod

from podsteward.kube.grpc_messages import MESSAGES

_CHECK = "/grpc.health.v1.Health/Check"
_STATUSES = {0: "UNKNOWN", 1: "SERVING", 2: "NOT_SERVING", 3: "SERVICE_UNKNOWN"}
_RECONNECT_SECONDS = 0.25


async def serving_status(ip: str, port: int, service: str) -> str:
    """Return a service's status. It tries to connect until it is cancelled."""
    request, reply = MESSAGES["HealthRequest"], MESSAGES["HealthResponse"]
    channel = Channel(ip, port)
    try:
        while True:
            try:
                method = UnaryUnaryMethod(channel, _CHECK, request, reply)
                answer = await method(request(service=service))
                return _STATUSES.get(answer.status, str(answer.status))
            except ConnectionRefusedError:
                await asyncio.sleep(_RECONNECT_SECONDS)
    finally:
        channel.close()
