"""gRPC health probes."""

import asyncio

from grpclib.client import Channel, UnaryUnaryMethod
from grpclib.exceptions import GRPCError

from podsteward.features.liveness.agent.local_faults import is_local_fault
from podsteward.features.liveness.rules.kubelet import Result
from podsteward.kube.grpc_messages import MESSAGES

_CHECK = "/grpc.health.v1.Health/Check"
_STATUSES = {0: "UNKNOWN", 1: "SERVING", 2: "NOT_SERVING", 3: "SERVICE_UNKNOWN"}
_RECONNECT_SECONDS = 0.25


async def check_health(ip: str, port: int, service: str, seconds: float) -> Result:
    """Run one gRPC health probe.

    As in the kubelet, connecting keeps trying until the deadline, and only SERVING passes.
    """
    request, reply = MESSAGES["HealthRequest"], MESSAGES["HealthResponse"]
    channel = Channel(ip, port)
    try:
        async with asyncio.timeout(seconds):
            while True:
                try:
                    answer = await UnaryUnaryMethod(channel, _CHECK, request, reply)(
                        request(service=service)
                    )
                    break
                except ConnectionRefusedError:
                    await asyncio.sleep(_RECONNECT_SECONDS)
    except TimeoutError:
        return Result("failure", f"timeout: no answer from {ip}:{port} within {seconds}s")
    except GRPCError as error:
        return Result("failure", f"health rpc probe failed: {error.status.name}")
    except Exception as error:  # The peer can answer anything, and each layer has its own errors.
        output = f"health rpc probe failed: {type(error).__name__}"
        return Result("error" if is_local_fault(error) else "failure", output)
    finally:
        channel.close()
    if (status := _STATUSES.get(answer.status, str(answer.status))) == "SERVING":
        return Result("success")
    return Result("failure", f'service unhealthy (responded with "{status}")')
